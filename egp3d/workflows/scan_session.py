"""An interactive scan: tracking with undo, and a preview of the growing model."""

import shutil
import threading
from collections import deque
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.fusion.coverage import Coverage, compute_coverage, get_up_direction
from egp3d.fusion.keyframe_cache import KeyframeView
from egp3d.fusion.keyframe_store import KeyframeStore
from egp3d.fusion.segmentation import Subject
from egp3d.fusion.tracker import Tracker, TrackingState
from egp3d.fusion.tsdf import hash_coordinates
from egp3d.geometry.transforms import apply_transform
from egp3d.io.calibration_store import get_calibration_directory
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import get_unique_path

UNDO_KEYFRAME_COUNT = 5
_OBJECT_SPACING_PX, _SCENE_SPACING_PX = 1.2, 4  # of the preview's points, in depth pixels
_MAX_PATH_LENGTH = 5000


class ScanPreview(NamedTuple):
    """Positions are in the first depth camera's frame."""

    state: TrackingState
    keyframe_count: int
    points: Array
    colors: Array
    spacing_m: float
    camera_path: Array  # (N, 3), ending with the latest tracked position
    up_direction: Array
    subject: Subject | None
    coverage: Coverage | None


def get_scans_directory() -> Path:
    """Return where the window keeps keyframes: beside the calibrations, in the user's data directory."""
    return get_calibration_directory().with_name("scans")


class ScanSession:
    """Its methods may be called from any thread."""

    def __init__(self, is_scene: bool, source_name: str, simulated: bool) -> None:
        directory = get_unique_path(get_scans_directory() / f"{datetime.now():%Y%m%d-%H%M%S}")
        self.store = KeyframeStore.create(directory, is_scene, source_name, simulated)
        self._tracker = Tracker(self.store)
        self._lock = threading.Lock()
        self._is_closed = False
        self._state = TrackingState.SEARCHING
        self._spacing_m = 0.0
        self._patches: list[tuple[Array, Array, Array]] = []  # for each keyframe: its new cells' keys, points, colors
        self._path: deque[tuple[int, Array]] = deque(maxlen=_MAX_PATH_LENGTH)  # keyframe count and position

    def add_frame(self, frame: Frame) -> ScanPreview | None:
        """Track `frame`. After `discard`, return None."""
        with self._lock:
            if self._is_closed:
                return None
            self._state, world_from_camera, keyframe_view = self._tracker.track(frame)
            if keyframe_view is not None:
                self._truncate_preview(len(self.store) - 1)  # the tracker may have restarted
                self._add_patch(keyframe_view)
            if world_from_camera is not None:
                self._path.append((len(self.store), world_from_camera[:3, 3]))
            return self._create_preview()

    def undo(self) -> ScanPreview:
        """Delete the last `UNDO_KEYFRAME_COUNT` keyframes."""
        with self._lock:
            self._tracker.truncate(max(len(self.store) - UNDO_KEYFRAME_COUNT, 0))
            self._truncate_preview(len(self.store))
            return self._create_preview()

    def read_store(self) -> KeyframeStore:
        """Return the keyframes so far, once any frame in progress has been tracked."""
        with self._lock:
            return KeyframeStore(self.store.directory)

    def discard(self) -> None:
        """Delete the keyframes, and accept no more frames."""
        with self._lock:
            self._is_closed = True
            shutil.rmtree(self.store.directory)

    def _truncate_preview(self, keyframe_count: int) -> None:
        del self._patches[keyframe_count:]
        while self._path and self._path[-1][0] > keyframe_count:
            self._path.pop()

    def _add_patch(self, keyframe_view: KeyframeView) -> None:
        view, keyframe = keyframe_view.view, keyframe_view.keyframe
        if not self._patches:
            spacing_px = _SCENE_SPACING_PX if self.store.is_scene else _OBJECT_SPACING_PX
            self._spacing_m = spacing_px * keyframe.depth_m / view.camera.fx
        mask = keyframe_view.mask & view.colored_mask & (view.depth < 3 * keyframe.depth_m)
        points = apply_transform(keyframe.world_from_camera, view.points[mask])
        keys, indices = np.unique(hash_coordinates(np.floor(points / self._spacing_m)), return_index=True)
        is_new = ~np.isin(keys, np.concatenate([keys[:0], *(patch[0] for patch in self._patches)]))
        indices = indices[is_new]
        self._patches.append((keys[is_new], points[indices].astype(np.float32), view.color[mask][indices]))

    def _create_preview(self) -> ScanPreview:
        subject = self.store.keyframes[0].subject if len(self.store) else None
        return ScanPreview(
            self._state,
            len(self.store),
            np.vstack([np.empty((0, 3), np.float32), *(patch[1] for patch in self._patches)]),
            np.vstack([np.empty((0, 3), np.uint8), *(patch[2] for patch in self._patches)]),
            self._spacing_m,
            np.reshape([position for _, position in self._path], (-1, 3)),
            get_up_direction(subject),
            subject,
            subject and compute_coverage(self.store.get_poses()[:, :3, 3], subject),
        )
