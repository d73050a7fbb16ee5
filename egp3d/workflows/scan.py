"""Scanning: tracking a source's frames, and fusing its keyframes into a mesh."""

import itertools
import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from egp3d.core.frame import Frame
from egp3d.drivers.camera import Camera
from egp3d.drivers.playback import Playback
from egp3d.drivers.source import open_camera
from egp3d.errors import InputError
from egp3d.fusion import reconstruction
from egp3d.fusion.dependency import import_open3d
from egp3d.fusion.diagnostics import TEXTURE_HINT, get_tracking_warnings
from egp3d.fusion.errors import ScanError
from egp3d.fusion.keyframe_cache import KeyframeCache
from egp3d.fusion.keyframe_store import KeyframeStore, is_scan_directory
from egp3d.fusion.pose_graph import refine_poses
from egp3d.fusion.reconstruction import DepthMap, PosedKeyframes
from egp3d.fusion.result import ScanResult
from egp3d.fusion.tracker import Tracker, TrackingState
from egp3d.fusion.trajectory import SkewCompensator, Trajectory
from egp3d.fusion.vertex_colors import compute_vertex_colors
from egp3d.models.base import Upsampler
from egp3d.models.registry import load_grid_model, select_default_model
from egp3d.utils.progress import ProgressCallback, ignore_progress
from egp3d.workflows.scan_demo import start_demo_scan

logger = logging.getLogger(__name__)

STATE_MESSAGES = {
    TrackingState.SEARCHING: "Nothing to track is in view. Aim at an object that stands clear of its surroundings.",
    TrackingState.TRACKING: "Tracking.",
    TrackingState.UNCONSTRAINED: f"Tracking is ambiguous, so nothing is fused. {TEXTURE_HINT}",
    TrackingState.LOST: "Tracking is lost, so nothing is fused. Return to a view that was scanned.",
    TrackingState.FULL: "The scan has reached its keyframe limit. Finish it.",
}
_UPSAMPLING_RATE = 4
_VOXEL_SIZE_RANGE_M = 0.0002, 0.1
_PASS_COUNT = 4  # over the keyframes: poses, allocation, fusion and color


def scan(
    source: str | PathLike[str] | Iterable[Frame],
    *,
    scene: bool = False,
    model: str | PathLike[str] | None = None,
    device: str | None = None,
    voxel_size_m: float | None = None,
    directory: str | PathLike[str] | None = None,
    max_frames: int | None = None,
    stop: threading.Event | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ScanResult:
    """Track the frames of `source` and fuse them into a mesh.

    `source` is whatever `open_camera` opens, an open camera, any frames, or the `directory` of an earlier scan, which
    is then finished. Tracking ends with the frames, after `max_frames`, or when `stop` is set. `scene` keeps everything
    in view instead of one object. `model="sensor"` fuses the sensor's own depth. The keyframes go to `directory`, or
    to a temporary one. `progress` counts the frames, then restarts for the fusion; it may raise to cancel.
    """
    check_voxel_size(voxel_size_m)
    import_open3d()
    upsampler = load_scan_model(model, device)
    if isinstance(source, str | PathLike) and is_scan_directory(Path(source)):
        store = KeyframeStore(Path(source))
    else:
        store = record_keyframes(source, directory, scene, max_frames, stop, progress)
    result = finish_scan(store, upsampler, voxel_size_m, progress)
    for warning in result.warnings:
        logger.warning(warning)
    return result


def load_scan_model(model: str | PathLike[str] | None, device: str | None) -> Upsampler | None:
    """Return the grid model of that name or file, the device's default for None, and None for "sensor"."""
    return None if model == "sensor" else load_grid_model(model or select_default_model(device), device)


def check_voxel_size(voxel_size_m: float | None) -> None:
    low, high = _VOXEL_SIZE_RANGE_M
    if voxel_size_m is not None and not low <= voxel_size_m <= high:
        raise InputError(f"The voxel size is {voxel_size_m:g} m; expected {low:g} to {high:g} m.")


def record_keyframes(
    source: str | PathLike[str] | Iterable[Frame], directory: str | PathLike[str] | None, scene: bool,
    max_frames: int | None = None, stop: threading.Event | None = None, progress: ProgressCallback = ignore_progress,
) -> KeyframeStore:  # fmt: skip
    """Track `source` into a new `directory`. Without one, a temporary directory lasts as long as the result."""
    with ExitStack() as stack:
        frames = stack.enter_context(open_camera(source)) if isinstance(source, str | PathLike) else source
        name, simulated, frame_count = "frames", False, None
        if isinstance(frames, Camera):
            name, simulated = frames.name, frames.simulated
            frame_count = len(frames) - frames.position if isinstance(frames, Playback) else start_demo_scan(frames)
        if max_frames is not None:
            frame_count = min(max_frames, frame_count) if isinstance(frames, Playback) and frame_count else max_frames
        path = Path(directory or tempfile.mkdtemp(prefix="egp3d-scan-"))
        store = KeyframeStore.create(path, scene, name, simulated)
        if directory is None:
            weakref.finalize(store, shutil.rmtree, path, ignore_errors=True)
        tracker, previous_state = Tracker(store), TrackingState.TRACKING
        for frame in itertools.islice(frames, frame_count):
            state = tracker.track(frame).state
            if state != previous_state:
                logger.warning("Frame %d: %s", tracker.frame_count, STATE_MESSAGES[state])
            previous_state = state
            progress(tracker.frame_count, frame_count or 0)
            if stop is not None and stop.is_set():
                break
    return store


def finish_scan(
    store: KeyframeStore, model: Upsampler | None, voxel_size_m: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ScanResult:  # fmt: skip
    """Refine the poses of the keyframes in `store`, and fuse their depth, super-resolved by `model`."""
    if not len(store):
        raise ScanError(
            "Tracking never started: no frame has valid depth. Check the camera's range."
            if store.is_scene
            else "Tracking never started: no object stands clear of its surroundings. To scan everything, use --scene."
        )
    step = count_steps(progress, _PASS_COUNT * len(store))
    poses, relative_noise = refine_poses(KeyframeCache(store, SkewCompensator(store).read_frame), step)
    keyframes = PosedKeyframes(store, poses, step)
    volume = reconstruction.allocate_volume(keyframes, voxel_size_m, relative_noise=relative_noise)
    get_depth = reconstruction.get_sensor_depth if model is None else partial(_upsample_depth, model)
    surface, voxel_size_m = reconstruction.fuse_surface(keyframes, volume, get_depth), volume.voxel_size_m
    del volume
    surface, support_plane = reconstruction.extract_subject(surface, keyframes, voxel_size_m)
    if not len(surface.faces):
        raise ScanError("The keyframes agree on no surface. Move closer, or use a smaller voxel size.")
    records = store.read_frame_records()
    return ScanResult(
        vertices=surface.vertices,
        faces=surface.faces,
        colors=compute_vertex_colors(surface.vertices, surface.compute_normals(), keyframes.iterate_views()),
        filled=np.zeros(len(surface.vertices), bool),
        trajectory=Trajectory.from_records(records, poses),
        warnings=get_tracking_warnings(store),
        frame_count=len(records),
        voxel_size_m=voxel_size_m,
        support_plane=support_plane,
        store=store,
        keyframe_poses=poses,
    )


def count_steps(progress: ProgressCallback, total: int) -> Callable[[], None]:
    """Return a function that reports one more of `total` steps to `progress`."""
    counter = itertools.count(1)
    return lambda: progress(next(counter), total)


def _upsample_depth(model: Upsampler, frame: Frame) -> DepthMap:
    cloud = model.upsample(frame, _UPSAMPLING_RATE)
    assert cloud.mask is not None
    confidence = None
    if cloud.confidence is not None:
        confidence = np.zeros(cloud.mask.shape, np.float32)
        confidence[cloud.mask] = cloud.confidence
    depth = cloud.to_depth_image()
    if cloud.filled is not None:  # other views measure what this one's model could only infer
        depth[cloud.mask] = np.where(cloud.filled, np.nan, cloud.points[:, 2])
    return DepthMap(depth, frame.rig.depth.resize(*depth.shape[::-1]), confidence)
