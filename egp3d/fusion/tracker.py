"""Frame-to-keyframe tracking, with keyframe selection and relocalization."""

from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.errors import InputError
from egp3d.fusion.features import Features, detect_features, estimate_pose
from egp3d.fusion.keyframe_cache import KeyframeCache, KeyframeView
from egp3d.fusion.keyframe_store import LOST, UNCONSTRAINED, Keyframe, KeyframeStore
from egp3d.fusion.registration import MIN_SAMPLE_COUNT, Registration, register, register_from_features
from egp3d.fusion.segmentation import Subject, find_subject, propagate_mask
from egp3d.fusion.view import NORMAL, View
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.utils.arrays import Array, subsample_indices

MAX_KEYFRAME_COUNT = 1000
_OBJECT_KEYFRAME_SPACING, _SCENE_KEYFRAME_SPACING = 0.07, 0.07  # see `compute_view_distances`
_SEARCH_ANGLES = np.radians([15, -15, 30, -30])  # about the support's normal
_FEATURE_SEARCH_COUNT, _DENSE_SEARCH_COUNT = 32, 8  # keyframes tried for each lost frame
_MIN_RELOCALIZATION_OVERLAP, _MIN_RELOCALIZATION_CORRELATION = 0.5, 0.65
_MAX_INITIAL_LOST_COUNT = 10
_DEFAULT_FPS = 30


class TrackingState(StrEnum):
    SEARCHING = "searching"  # there is no keyframe yet
    TRACKING = "tracking"
    UNCONSTRAINED = "unconstrained"  # the frame matches, but in more than one pose
    LOST = "lost"
    FULL = "full"  # the frame would be a keyframe beyond MAX_KEYFRAME_COUNT


class TrackedFrame(NamedTuple):
    state: TrackingState
    world_from_camera: Array | None = None
    keyframe_view: KeyframeView | None = None  # if the frame became a keyframe


class _Match(NamedTuple):
    keyframe_index: int
    registration: Registration
    used_surroundings: bool = False


class _Query(View):
    """The frame being tracked."""

    @cached_property
    def features(self) -> Features:
        return detect_features(self, self.colored_mask)


def compute_view_distances(world_from_camera: Array, store: KeyframeStore, poses: Array | None = None) -> Array:
    """Return how much each keyframe's view differs from that of `world_from_camera`, in about radians.

    For an object this is the change of viewpoint relative to its distance. In a scene, rotation counts too.
    `poses` replaces the keyframes' own.
    """
    if poses is None:
        poses = store.get_poses()
    depths_m = np.array([keyframe.depth_m for keyframe in store.keyframes])
    translations = np.linalg.norm(poses[:, :3, 3] - world_from_camera[:3, 3], axis=1) / depths_m
    rotations = np.linalg.norm(poses[:, :3, :3] - world_from_camera[:3, :3], axis=(1, 2)) / np.sqrt(2)
    return np.asarray(np.maximum(translations, rotations * (1 if store.is_scene else 0.4)))


class Tracker:
    """Estimates each frame's pose, and writes it and any new keyframe to `store`."""

    def __init__(self, store: KeyframeStore) -> None:
        self.store, self.cache = store, KeyframeCache(store)
        self.frame_count = 0
        self._failure_count = 0  # consecutive frames without a pose
        self._world_from_camera = store.keyframes[-1].world_from_camera if len(store) else np.eye(4)
        self._velocity = np.eye(4)  # previous_from_current

    def track(self, frame: Frame) -> TrackedFrame:
        time_s = self.frame_count / _DEFAULT_FPS if frame.depth_time_s is None else frame.depth_time_s
        self.frame_count += 1
        query = _Query(frame)
        if len(self.store) == 1 and self._failure_count >= _MAX_INITIAL_LOST_COUNT:
            return self._start(frame, query, time_s)  # the first frame was of something else
        if not len(self.store):
            return self._start(frame, query, time_s)
        if query.camera != self.cache.get_view(len(self.store) - 1).view.camera:
            raise InputError("The depth camera's mode or calibration changed during the scan. Start a new scan.")
        match = self._find_match(query) if np.isfinite(query.depth).sum() > MIN_SAMPLE_COUNT else None
        if match is None or not match.registration.is_reliable:
            self._velocity = np.eye(4)
            self._failure_count += match is None
            self.store.append_frame_record(time_s, LOST if match is None else UNCONSTRAINED, np.eye(4))
            return TrackedFrame(TrackingState.LOST if match is None else TrackingState.UNCONSTRAINED)

        keyframe_from_camera = np.linalg.inv(match.registration.target_from_source)
        world_from_camera = self.store.keyframes[match.keyframe_index].world_from_camera @ keyframe_from_camera
        if not self._failure_count:
            self._velocity = np.linalg.inv(self._world_from_camera) @ world_from_camera
        self._world_from_camera, self._failure_count = world_from_camera, 0
        spacing = _SCENE_KEYFRAME_SPACING if self.store.is_scene else _OBJECT_KEYFRAME_SPACING
        state = TrackingState.TRACKING
        if compute_view_distances(world_from_camera, self.store).min() > spacing:
            if len(self.store) == MAX_KEYFRAME_COUNT:
                state = TrackingState.FULL
            elif keyframe_view := self._extend(frame, query, match, time_s):
                return TrackedFrame(state, world_from_camera, keyframe_view)
        self.store.append_frame_record(time_s, match.keyframe_index, keyframe_from_camera)
        return TrackedFrame(state, world_from_camera)

    def truncate(self, keyframe_count: int) -> None:
        """Keep only the first `keyframe_count` keyframes. The next frame is relocalized if need be."""
        self.store.truncate(keyframe_count)
        self._velocity = np.eye(4)

    def _start(self, frame: Frame, query: _Query, time_s: float) -> TrackedFrame:
        mask, subject = np.isfinite(query.depth), None
        if not self.store.is_scene:
            subject, mask = find_subject(query) or (None, np.zeros_like(mask))
        if not _has_enough_samples(query, mask):
            self.store.append_frame_record(time_s, LOST, np.eye(4))
            return TrackedFrame(TrackingState.LOST if len(self.store) else TrackingState.SEARCHING)
        self.truncate(0)
        self._world_from_camera, self._failure_count = np.eye(4), 0
        keyframe = Keyframe(np.eye(4), None, time_s, float(np.median(query.depth[mask])), False, subject)
        return TrackedFrame(TrackingState.TRACKING, np.eye(4), self._add(keyframe, frame, query, mask))

    def _extend(self, frame: Frame, query: _Query, match: _Match, time_s: float) -> KeyframeView | None:
        parent = self.cache.get_view(match.keyframe_index)
        mask, subject = np.isfinite(query.depth), parent.keyframe.subject
        if subject is not None:
            seed_points = apply_transform(match.registration.target_from_source, parent.samples.subject_points)
            mask = propagate_mask(query, subject.transformed(np.linalg.inv(self._world_from_camera)), seed_points)
        if not _has_enough_samples(query, mask):
            return None
        depth_m = float(np.median(query.depth[mask]))
        keyframe = Keyframe(
            self._world_from_camera, match.keyframe_index, time_s, depth_m, match.used_surroundings, subject
        )
        return self._add(keyframe, frame, query, mask)

    def _add(self, keyframe: Keyframe, frame: Frame, query: _Query, mask: Array) -> KeyframeView:
        self.store.add_keyframe(keyframe, frame, mask)
        self.store.append_frame_record(keyframe.time_s, len(self.store) - 1, np.eye(4))
        keyframe_view = KeyframeView(keyframe, query, mask)
        self.cache.put_view(keyframe_view, query.features if self.store.is_scene else detect_features(query, mask))
        return keyframe_view

    def _find_match(self, query: _Query) -> _Match | None:
        """Return a reliable match if there is one, or else a consistent one near the predicted pose."""
        predicted = self._world_from_camera @ self._velocity
        ranking = np.argsort(compute_view_distances(predicted, self.store)).tolist()
        index = ranking[0]
        reference = self.cache.get_view(index)
        candidates = []
        for registration in self._register_hypotheses(query, index, predicted):
            if registration.is_reliable and _is_unambiguous(registration):
                return _Match(index, registration)
            if registration.is_consistent:
                candidates.append(registration)
                if not registration.is_constrained:
                    break
        best = max(candidates, key=_score, default=None)
        if best is not None and best.is_constrained and not self._failure_count:
            return _Match(index, best)
        if best is None or best.is_constrained:
            return self._relocalize(query, ranking)
        if not self.store.is_scene:
            initial = np.linalg.inv(predicted) @ reference.keyframe.world_from_camera
            registration = register(reference.samples_with_surroundings, query, initial)
            if registration.is_reliable:
                return _Match(index, registration, used_surroundings=True)
        return self._relocalize(query, ranking) or _Match(index, best)

    def _register_hypotheses(self, query: _Query, index: int, predicted: Array) -> Iterator[Registration]:
        """Yield registrations to a keyframe from several initial poses, the cheapest and most likely first."""
        keyframe, samples = self.store.keyframes[index], self.cache.get_view(index).samples
        extrapolated = np.linalg.inv(predicted) @ keyframe.world_from_camera
        if keyframe.subject is not None:
            yield register(samples, query, extrapolated)
        if feature_pose := estimate_pose(self.cache.get_features(index), query.features):
            yield register_from_features(samples, query, feature_pose[0])
        if keyframe.subject is None:
            yield register(samples, query, extrapolated)
        camera_from_world = np.linalg.inv(self._world_from_camera)
        if not np.allclose(predicted, self._world_from_camera):
            yield register(samples, query, camera_from_world @ keyframe.world_from_camera)
        if keyframe.subject is not None and keyframe.subject.support_plane is not None:
            center, plane = keyframe.subject.center, keyframe.subject.support_plane
            for angle in _SEARCH_ANGLES:
                rotation = make_transform(center, angle * plane[:3]) @ make_transform(-center)
                yield register(samples, query, camera_from_world @ rotation @ keyframe.world_from_camera)

    def _relocalize(self, query: _Query, ranking: list[int]) -> _Match | None:
        """Search the keyframes by features, then by shape. Successive frames try different keyframes."""

        def select(count: int) -> list[int]:
            return sorted(((subsample_indices(len(self.store), count) + self.frame_count) % len(self.store)).tolist())

        proposals = []
        for index in {*ranking[:4], *select(_FEATURE_SEARCH_COUNT)}:
            if feature_pose := estimate_pose(self.cache.get_features(index), query.features):
                proposals.append((index, *feature_pose))
        proposals.sort(key=lambda proposal: -proposal[2])
        matches = [
            _Match(index, register_from_features(self.cache.get_view(index).samples, query, initial))
            for index, initial, _ in proposals[:3]
        ]
        if not self.store.is_scene and (detection := find_subject(query)):
            for index in [ranking[0], *select(_DENSE_SEARCH_COUNT)]:
                reference = self.cache.get_view(index)
                initial = _align_subjects(reference, detection[0])
                matches.append(_Match(index, register(reference.samples, query, initial)))
        matches = [match for match in matches if match.registration.is_reliable and _is_unambiguous(match.registration)]
        return max(matches, key=lambda match: _score(match.registration), default=None)


def _has_enough_samples(view: View, mask: Array) -> bool:
    return bool(np.isfinite(view.maps[..., NORMAL][mask]).sum() >= 2 * MIN_SAMPLE_COUNT)


def _is_unambiguous(registration: Registration) -> bool:
    """Whether the match is good enough to be accepted with no other hypothesis tried."""
    return registration.features_agree or (
        registration.overlap > _MIN_RELOCALIZATION_OVERLAP
        and not registration.correlation < _MIN_RELOCALIZATION_CORRELATION
    )


def _score(registration: Registration) -> float:
    return registration.overlap + 2 * float(np.nan_to_num(registration.correlation)) + registration.features_agree


def _align_subjects(reference: KeyframeView, subject: Subject) -> Array:
    """Return the camera_from_keyframe that superimposes the object's centroids, and the supports' normals."""
    assert reference.keyframe.subject is not None
    plane = reference.keyframe.subject.transformed(np.linalg.inv(reference.keyframe.world_from_camera)).support_plane
    rotation_vector = np.zeros(3)
    if plane is not None and subject.support_plane is not None:
        rotation_vector = np.cross(plane[:3], subject.support_plane[:3])
    return make_transform(subject.center, rotation_vector) @ make_transform(-reference.samples.subject_points.mean(0))
