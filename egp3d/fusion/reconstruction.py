"""From a scan's keyframes to a colored surface."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.errors import InputError
from egp3d.fusion.keyframe_store import KeyframeStore
from egp3d.fusion.surface import Surface, find_plate, remove_support
from egp3d.fusion.trajectory import SkewCompensator
from egp3d.fusion.tsdf import TsdfVolume, deduplicate, get_block_coordinates
from egp3d.fusion.view import View
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.geometry.morphology import dilate
from egp3d.geometry.transforms import apply_transform
from egp3d.utils.arrays import Array

MAX_BLOCK_COUNT = 120_000
_DEFAULT_BLOCK_COUNT = 40_000  # the default voxel size grows until the surface fits
_VOXEL_NOISE_RATIO = 0.8  # noise wider than the truncation band would be carved away as transient surface
_MAX_SCENE_DEPTH_RATIO = 3.0  # to the keyframes' median depth
_MAX_MARGIN_RADIUS_RATIO = 3.5  # to the object's radius
_MIN_OBJECT_COMPONENT_FRACTION, _MIN_SCENE_COMPONENT_FACE_COUNT = 0.02, 100
_MAX_TURNTABLE_WOBBLE = 0.005  # deviation of the camera's height, relative to depth


class DepthMap(NamedTuple):
    depth: Array
    camera: Intrinsics
    confidence: Array | None = None


def get_sensor_depth(frame: Frame) -> DepthMap:
    return DepthMap(np.where(find_flying_pixels(frame.depth), np.nan, frame.depth), frame.rig.depth)


class PosedKeyframes:
    """The keyframes of `store` at their refined `poses`. Each pass over them reads the disk, and calls `step`."""

    def __init__(
        self, store: KeyframeStore, poses: Array, step: Callable[[], None], indices: Sequence[int] | None = None
    ) -> None:
        self.indices = range(len(poses)) if indices is None else indices
        self.store, self.poses, self._step = store, poses, step
        self.read_frame = SkewCompensator(store).read_frame
        self.depth_m = float(np.median([keyframe.depth_m for keyframe in store.keyframes]))

    def iterate_frames(self) -> Iterator[tuple[Frame, Array]]:
        for index in self.indices:
            yield self.read_frame(index), self.poses[index]
            self._step()

    def iterate_views(self) -> Iterator[tuple[View, Array]]:
        return ((View(frame), world_from_camera) for frame, world_from_camera in self.iterate_frames())


def allocate_volume(
    keyframes: PosedKeyframes, voxel_size_m: float | None, margin_px: int = 0, relative_noise: float = 0.0
) -> TsdfVolume:
    """Return an empty volume around the subject, plus `margin_px`. By default, pixel size and noise set the voxel."""
    store = keyframes.store
    subject = store.keyframes[0].subject
    relative_size = 1 / View(store.read_frame(0)).camera.fx / (1 if store.is_scene else 2)
    size_m = voxel_size_m or keyframes.depth_m * max(relative_size, _VOXEL_NOISE_RATIO * relative_noise)
    blocks, block_limit = np.empty((0, 3), np.int32), MAX_BLOCK_COUNT if voxel_size_m else _DEFAULT_BLOCK_COUNT
    for index, (view, world_from_camera) in zip(keyframes.indices, keyframes.iterate_views(), strict=True):
        mask = dilate(store.read_mask(index).astype(np.uint8), margin_px) > 0
        if subject is not None and margin_px:
            distances = np.linalg.norm(apply_transform(world_from_camera, view.points) - subject.center, axis=-1)
            mask &= distances < _MAX_MARGIN_RADIUS_RATIO * subject.radius_m
        mask &= view.depth < _MAX_SCENE_DEPTH_RATIO * keyframes.depth_m
        points = apply_transform(world_from_camera, view.points[mask])
        if subject is not None and subject.support_plane is not None:
            points = np.vstack([points, _project_to_support(points, subject.support_plane, 0.02 * keyframes.depth_m)])
        blocks = deduplicate(np.vstack([blocks, get_block_coordinates(points, size_m)]))
        while len(blocks) > block_limit:
            if voxel_size_m:
                raise InputError(f"At a voxel size of {1000 * size_m:g} mm the surface is too large. Use a larger one.")
            blocks, size_m = deduplicate(blocks // 2), 2 * size_m
    return TsdfVolume(blocks, size_m, keyframes.depth_m)


def _project_to_support(points: Array, plane: Array, max_height_m: float) -> Array:
    """The masks stop above the support's noise. These points extend the object down to it."""
    heights = points @ plane[:3] + plane[3]
    is_low = heights < max_height_m
    return np.asarray(points[is_low] - heights[is_low, None] * plane[:3])


def fuse_surface(keyframes: PosedKeyframes, volume: TsdfVolume, get_depth: Callable[[Frame], DepthMap]) -> Surface:
    for frame, world_from_camera in keyframes.iterate_frames():
        depth, camera, confidence = get_depth(frame)
        volume.integrate(depth, confidence, camera, world_from_camera)
    return Surface(*volume.extract_mesh(min_view_count=1 if len(keyframes.poses) < 4 else 2))


def extract_subject(surface: Surface, keyframes: PosedKeyframes, voxel_size_m: float) -> tuple[Surface, Array | None]:
    """Return `surface` without its support and stray pieces, and the support's plane."""
    subject = keyframes.store.keyframes[0].subject
    if subject is None:
        return surface.remove_small_components(0, _MIN_SCENE_COMPONENT_FACE_COUNT), None
    plane = subject.support_plane
    if plane is not None:
        surface, plane = remove_support(surface, plane, voxel_size_m)
        camera_heights = keyframes.poses[:, :3, 3] @ plane[:3]
        if len(surface.faces) and camera_heights.std() < _MAX_TURNTABLE_WOBBLE * keyframes.depth_m:
            plate = find_plate(surface, plane, voxel_size_m)
            if plate is not None:
                surface, plane = remove_support(surface, plate, voxel_size_m)
    return surface.remove_small_components(_MIN_OBJECT_COMPONENT_FRACTION), plane
