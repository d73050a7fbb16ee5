"""Scoring any model on single objects, captured or simulated."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.datasets.dataset import DatasetEntry
from egp3d.datasets.sample import Sample
from egp3d.evaluation.baselines import InterpolationBaseline, interpolate_depth
from egp3d.evaluation.point_metrics import PointMetrics, compute_point_metrics
from egp3d.geometry.morphology import dilate
from egp3d.models.base import Upsampler
from egp3d.models.live.config import SCALES
from egp3d.models.masked_upsampling import upsample_object
from egp3d.processing.segmentation import get_bounding_box
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from egp3d.drivers.demo import DemoCamera

_MAX_RELATIVE_ERROR = 0.018  # a pixel farther from the truth is a mixed pixel, which segmentation would exclude
_MAX_SMOOTH_DEPTH_RATIO = 1.03  # within a 3x3 neighborhood
_CONTEXT_PX = 16  # the margin around an object that a model receives
_MAX_TEST_SAMPLES = 200

ResultRow = dict[str, object]


class ObjectCase(NamedTuple):
    labels: ResultRow
    frame: Frame
    mask: Array  # (H, W), the object's depth pixels
    rate: int
    true_points: Array  # (N, 3), meters, in the depth camera's frame
    has_truth: Callable[[Array], Array] | None = None  # maps (M, 3) points to a mask of those that can be scored


def generate_simulated_objects(
    names: Iterable[str], rates: Sequence[int], camera: "DemoCamera | None" = None
) -> Iterator[ObjectCase]:
    """Yield each named object on the demo's table, at the sensor's resolution, with its exact surface and mask."""
    from egp3d.drivers.demo import DemoCamera  # deferred: a bare GPU server cannot import the drivers

    camera = camera or DemoCamera(1)
    for name in names:
        camera.show_object(name, 1)
        frame = camera.read()
        true_depth = camera.truth(frame)
        is_unmixed = np.abs(frame.depth / true_depth - 1) < _MAX_RELATIVE_ERROR
        mask = (true_depth < camera.truth(frame, empty=True)) & is_unmixed
        for rate in rates:
            scale = SCALES[rate]
            fine_depth = camera.truth(frame, scale)
            fine_mask = fine_depth < camera.truth(frame, scale, empty=True)
            true_points = frame.rig.depth.upscale(scale).unproject(fine_depth)[fine_mask]
            yield ObjectCase({"sample": name, "category": "simulated"}, frame, mask, rate, true_points)


def load_captured_objects(
    entries: Iterable[DatasetEntry], rates: Sequence[int], native: bool = False
) -> Iterator[ObjectCase]:
    """Yield each sample's binned frame, with its reference as truth.

    If `native`, the frame keeps its resolution, and the reference is interpolated instead. A sample from a scan
    needs neither, at the rates that its fine reference covers.
    """
    for entry in entries:
        sample = entry.load()
        labels: ResultRow = {"sample": entry.id, "object": entry.object, "view": entry.view, "category": entry.category}
        camera = sample.frame.rig.depth
        reference = np.where(sample.trusted & sample.mask, sample.reference, np.nan)
        # Interpolating the reference is valid only inside a smooth surface.
        valid_mask = _find_smooth_pixels(reference) if native else sample.trusted
        has_truth = partial(_look_up_mask, valid_mask, camera)
        for rate in rates:
            scale = SCALES[rate]
            if (fine_depth := sample.get_fine_reference(scale)) is not None:
                yield _create_scanned_case(labels, sample, rate, fine_depth)
                continue
            if native:
                frame = sample.frame
                mask = sample.mask
                point_image = camera.upscale(scale).unproject(interpolate_depth(reference, scale))
            else:
                frame = sample.frame.binned(scale)
                mask_image = sample.mask.astype(np.uint8) * 255
                mask = cv2.resize(mask_image, frame.depth.shape[::-1], interpolation=cv2.INTER_AREA) > 127
                point_image = camera.unproject(reference)
            true_points = point_image[np.isfinite(point_image[..., 0])]
            yield ObjectCase(labels, frame, mask, rate, true_points[has_truth(true_points)], has_truth)


def _create_scanned_case(labels: ResultRow, sample: Sample, rate: int, fine_depth: Array) -> ObjectCase:
    scale = SCALES[rate]
    camera = sample.frame.rig.depth.upscale(scale)
    object_depth = np.where(sample.mask, sample.frame.depth, np.nan).repeat(scale, 0).repeat(scale, 1)
    true_points = camera.unproject(fine_depth)[np.abs(fine_depth / object_depth - 1) < _MAX_RELATIVE_ERROR]
    has_truth = partial(_look_up_mask, np.isfinite(fine_depth + object_depth), camera)
    return ObjectCase(labels, sample.frame, sample.mask, rate, true_points, has_truth)


def _find_smooth_pixels(depth: Array) -> Array:
    """Return a mask of the pixels whose 3x3 neighborhood has no hole and no depth step."""
    max_depth = dilate(np.nan_to_num(depth, nan=1e3), 1)
    max_inverse_depth = dilate(np.nan_to_num(1 / depth, nan=1e3), 1)
    return np.asarray(max_depth * max_inverse_depth < _MAX_SMOOTH_DEPTH_RATIO)


def _look_up_mask(mask: Array, camera: Intrinsics, points: Array) -> Array:
    """Return the value of (H, W) `mask` at the projection of each of (M, 3) `points`."""
    height, width = mask.shape
    columns, rows = np.nan_to_num(camera.project(points)).round().clip(0, (width - 1, height - 1)).astype(int).T
    return np.asarray(mask[rows, columns])


def score_objects(models: Mapping[str, Upsampler], cases: Iterable[ObjectCase]) -> list[ResultRow]:
    """Return a row of `PointMetrics`, in millimeters, for each case and model."""
    rows = []
    for case in cases:
        box = get_bounding_box(case.mask, _CONTEXT_PX, 64)
        for name, model in models.items():
            points = upsample_object(model, case.frame.crop(*box), case.mask[box], case.rate).points
            if case.has_truth:
                points = points[case.has_truth(points)]
            metrics = compute_point_metrics(points, case.true_points)
            rows.append({**case.labels, "rate": case.rate, "method": name, **metrics._asdict()})
    return rows


def summarize_rows(rows: Sequence[ResultRow], by_category: bool = True) -> list[ResultRow]:
    """Return the means for each rate and method: for each category if `by_category`, and over all categories."""
    if len({row["category"] for row in rows}) <= 1:
        return _average_rows(rows)
    category_means = _average_rows(rows) if by_category else []
    return category_means + _average_rows([row | {"category": "(all)"} for row in rows])


def _average_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    groups: dict[tuple[object, ...], list[ResultRow]] = {}
    for row in rows:
        groups.setdefault((row["category"], row["rate"], row["method"]), []).append(row)
    return [
        {"category": category, "samples": len(group), "rate": rate, "method": method}
        | {name: float(np.ma.masked_invalid([row[name] for row in group]).mean()) for name in PointMetrics._fields}
        for (category, rate, method), group in groups.items()
    ]


def evaluate_test_split(
    entries: Sequence[DatasetEntry],
    before: Upsampler,
    after: Upsampler,
    progress: ProgressCallback = ignore_progress,
) -> list[ResultRow]:
    """Return the means of interpolation, `before` and `after` on the test split, from the native size to 4x."""
    test_entries = [entry for entry in entries if entry.split == "test"]
    test_entries = test_entries[:: 1 + len(test_entries) // _MAX_TEST_SAMPLES]
    models: dict[str, Upsampler] = {"interpolation": InterpolationBaseline(), "before": before, "after": after}
    rows = []
    for finished_count, case in enumerate(load_captured_objects(test_entries, [4], native=True), 1):
        rows += score_objects(models, [case])
        progress(finished_count, len(test_entries))
    return summarize_rows(rows, by_category=False)
