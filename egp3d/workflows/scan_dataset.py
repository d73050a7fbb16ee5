"""Adding a scan's keyframes to a dataset, with references from the other keyframes."""

from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np

from egp3d.core.depth_encoding import choose_depth_unit
from egp3d.core.frame import Frame
from egp3d.datasets.dataset import Dataset, DatasetEntry, normalize_name
from egp3d.datasets.sample import Sample, extract_object_clouds
from egp3d.errors import InputError
from egp3d.fusion.errors import ScanError
from egp3d.fusion.reconstruction import PosedKeyframes
from egp3d.fusion.reference import METHOD_DESCRIPTION, MIN_VIEW_COUNT, ReferenceRenderer
from egp3d.fusion.result import ScanResult
from egp3d.fusion.trajectory import SkewCompensator
from egp3d.geometry.morphology import dilate
from egp3d.processing.burst_average import CaptureRejectedError
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress
from egp3d.workflows.scan import count_steps

REFERENCE_SCALE = 4  # reference pixels along each side of a depth pixel
DEFAULT_VIEW_COUNT = 12
_MAX_FULL_SCALE_PIXEL_COUNT = 500_000
_FOLD_COUNT = 2
_MIN_KEYFRAME_COUNT = 3 * MIN_VIEW_COUNT
_MAX_DEPTH_ERROR = 0.02


def add_scan_to_dataset(
    result: ScanResult, dataset: Dataset, name: str, category: str | None = None, *,
    view_count: int = DEFAULT_VIEW_COUNT, progress: ProgressCallback = ignore_progress,
) -> list[DatasetEntry]:  # fmt: skip
    """Add up to `view_count` evenly spaced keyframes of `result` as views of the object `name`.

    `progress` may raise to cancel; no sample is added until all have been rendered.
    """
    normalize_name(name)
    if view_count < 1:
        raise InputError(f"view_count is {view_count}; expected at least 1.")
    keyframe_count = len(result.keyframe_poses)
    if keyframe_count < _MIN_KEYFRAME_COUNT:
        raise ScanError(
            f"The scan has {keyframe_count} keyframes; references need at least {_MIN_KEYFRAME_COUNT}. Scan further."
        )
    view_count = min(view_count, keyframe_count // 3)
    indices = ((np.arange(view_count) + 0.5) * keyframe_count / view_count).astype(int)
    samples = list(_render_samples(result, indices, progress))
    if not samples:
        raise ScanError("No keyframe has enough pixels that other views confirm. Scan from closer, or more slowly.")
    return [dataset.add(sample, name, category) for sample in samples]


def _render_samples(result: ScanResult, indices: Array, progress: ProgressCallback) -> Iterator[Sample]:
    """Each fold's keyframes are left out of the fusion, so that no reference shares noise with its frame."""
    store, poses = result.store, result.keyframe_poses
    folds = [indices[start::_FOLD_COUNT] for start in range(min(_FOLD_COUNT, len(indices)))]
    fused_count = len(folds) * len(poses) - len(indices)
    step = count_steps(progress, ReferenceRenderer.PASS_COUNT * fused_count + len(indices))
    read_frame = SkewCompensator(store).read_frame
    for held_out in folds:
        fused_indices = np.setdiff1d(np.arange(len(poses)), held_out).tolist()
        renderer = ReferenceRenderer(PosedKeyframes(store, poses, step, fused_indices), result.voxel_size_m)
        for index in held_out:
            with suppress(CaptureRejectedError):  # too little of this view is confirmed
                yield _create_sample(result, index, read_frame(index), renderer, len(fused_indices))
            step()


def _create_sample(
    result: ScanResult, index: int, frame: Frame, renderer: ReferenceRenderer, fused_count: int
) -> Sample:
    camera, world_from_camera = frame.rig.depth, result.keyframe_poses[index]
    scale = REFERENCE_SCALE if frame.depth.size <= _MAX_FULL_SCALE_PIXEL_COUNT else 2
    coarse = renderer.render(camera, world_from_camera)
    fine = renderer.render(camera.upscale(scale), world_from_camera)
    # A ray through a gap in the surface meets something that this frame does not see.
    bounds = -dilate(-np.nan_to_num(frame.depth, nan=np.inf), 1), dilate(np.nan_to_num(frame.depth), 1)
    trusted_masks = []
    for depth, trusted in coarse, fine:
        low, high = (cv2.resize(bound, depth.shape[::-1], interpolation=cv2.INTER_NEAREST) for bound in bounds)
        trusted_masks.append(trusted & (depth > low * (1 - _MAX_DEPTH_ERROR)) & (depth < high * (1 + _MAX_DEPTH_ERROR)))
    mask_image = result.store.read_mask(index).astype(np.uint8)
    mask = cv2.resize(mask_image, frame.depth.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    sparse, dense = extract_object_clouds(frame, mask, coarse.depth, trusted_masks[0])
    metadata = {
        "camera": result.store.metadata["source"],
        "simulated": result.store.metadata["simulated"],
        "points": len(sparse),
        "flags": [],
        "reference": {
            "source": "scan",
            "method": METHOD_DESCRIPTION,
            "frames": fused_count,
            "scale": scale,
            "voxel_size_m": result.voxel_size_m,
            "unit_m": choose_depth_unit(np.array([np.nanmax(coarse.depth), np.nanmax(fine.depth)]), 5e-5),
            "trusted_share": float(trusted_masks[0][mask].mean()),
            "world_from_camera": world_from_camera.tolist(),
        },
    }
    return Sample(frame, mask, coarse.depth, trusted_masks[0], sparse, dense, metadata, fine.depth, trusted_masks[1])
