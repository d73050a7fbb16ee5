"""What the operator must know about a scan's tracking."""

import numpy as np

from egp3d.fusion.coverage import compute_coverage
from egp3d.fusion.keyframe_store import LOST, UNCONSTRAINED, KeyframeStore
from egp3d.fusion.tracker import MAX_KEYFRAME_COUNT

_MIN_KEYFRAME_COUNT = 3
_MAX_UNSEEN_DEGREES = 45
TEXTURE_HINT = "Put something textured or irregular in view."


def get_tracking_warnings(store: KeyframeStore) -> list[str]:
    """Return one message for each reason to distrust the mesh, or to expect gaps in it."""
    states, warnings = store.read_frame_records()["keyframe"], []
    if lost_count := np.count_nonzero(states == LOST):
        warnings.append(f"Tracking was lost in {lost_count:,} of {len(states):,} frames, which were not fused.")
    if unconstrained_count := np.count_nonzero(states == UNCONSTRAINED):
        warnings.append(
            f"Tracking was ambiguous in {unconstrained_count:,} of {len(states):,} frames, which were not fused: "
            f"shape and texture do not determine the pose. {TEXTURE_HINT}"
        )
    if any(keyframe.used_surroundings for keyframe in store.keyframes):
        warnings.append(
            "Tracking relied on the surroundings, because the object has too few features. "
            "The mesh is wrong if the object moved relative to them."
        )
    subject = store.keyframes[0].subject
    if len(store) < _MIN_KEYFRAME_COUNT:
        warnings.append(
            "Tracking found almost no motion, so the mesh shows one side only. "
            "The rotation of a featureless, symmetric object cannot be tracked."
        )
    elif subject is not None:
        unseen_degrees = compute_coverage(store.get_poses()[:, :3, 3], subject).unseen_degrees
        if unseen_degrees > _MAX_UNSEEN_DEGREES:
            warnings.append(f"Tracking did not go around the object: about {unseen_degrees} degrees are unseen.")
    if len(store) == MAX_KEYFRAME_COUNT:
        warnings.append(f"The scan reached the limit of {MAX_KEYFRAME_COUNT:,} keyframes. Later views were not fused.")
    return warnings
