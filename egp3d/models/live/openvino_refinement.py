"""Refinement on a CPU: the counterpart of the end of `GridNetwork.forward`, for only as many points as need it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.openvino_compile import compile_stage
from egp3d.models.live.refinement import (
    BLOCK_SIZE,
    CERTAIN_LOGIT,
    POINT_FEATURE_COUNT,
    REFINE_THRESHOLD,
    SAMPLE_COUNT,
    SENSOR_SAMPLE_COUNT,
    RefinerInput,
    RefinerOutput,
    apply_refinement,
    decode_refiner_output,
    get_sample_offsets,
)
from egp3d.models.live.tiling import Region
from egp3d.models.live.weights import NetworkWeights
from egp3d.utils import jit
from egp3d.utils.arrays import Array

_CHUNK_SIZE = 1024  # points that the refiner takes at once, so that they stay in the cache


def compile_refiner(weights: NetworkWeights, allow_half: bool, thread_count: int) -> Any:
    widths = SAMPLE_COUNT, SAMPLE_COUNT, SAMPLE_COUNT, POINT_FEATURE_COUNT
    shapes = {name: (_CHUNK_SIZE, width) for name, width in zip(RefinerInput._fields, widths, strict=True)}
    return compile_stage(weights, "refiner", shapes, allow_half, thread_count)


class PointRefiner:
    def __init__(
        self, config: NetworkConfig, request: Any, depth: Array, guide: Array, outputs: Mapping[str, Array]
    ) -> None:
        """The arrays are one tile's buffers: its inputs, and the `outputs` of the coarse stages by name."""
        self._config = config
        self._request = request
        self._depth = outputs["depth"].ravel()
        self._certainty = outputs["certainty"][0, 0]
        names = "log_depth", "confidence_logit", "alternative", "selection_margin"
        planes = outputs["base"].ravel(), depth.ravel(), guide.reshape(3, -1), *(outputs[n].ravel() for n in names)
        addresses = compute_sample_addresses(config.scale, *depth.shape[-2:])
        self._gather: Callable[..., None] = partial(cast(Any, gather_inputs), config.scale, *addresses, *planes)
        self._hot_planes = planes[2:5]

    def refine(self, region: Region, max_count: int) -> None:
        """Correct the tile's depth and certainty in place, at up to `max_count` points in `region`."""
        is_uncertain = np.zeros(self._certainty.shape, bool)
        np.less(self._certainty[region], REFINE_THRESHOLD, out=is_uncertain[region])
        points = np.flatnonzero(is_uncertain)
        if len(points) > max_count:
            certainty = self._certainty.ravel()[points]
            points = points[certainty < np.partition(certainty, max_count)[max_count]]
        width = self._certainty.shape[1]
        y, x = np.divmod(points.astype(np.int32), width)
        blocks = y // BLOCK_SIZE * (width // BLOCK_SIZE) + x // BLOCK_SIZE

        def get_block_maximum(values: Array) -> Array:
            maxima = np.full(len(self._depth) // BLOCK_SIZE**2, -np.inf, np.float32)
            np.maximum.at(maxima, blocks, values)
            return np.asarray(maxima[blocks])

        log_depth, output = self._run_refiner(points)
        offset, is_kept, certainty = apply_refinement(output, self._config.min_confidence_logit, get_block_maximum)
        self._depth[points] = np.exp(log_depth + offset) * is_kept
        self._certainty.ravel()[points] = certainty

    def _run_refiner(self, points: Array) -> tuple[Array, RefinerOutput]:
        """Return the points' coarse log depth, and the refiner's output for them."""
        inputs = RefinerInput._make(tensor.data for tensor in self._request.input_tensors)
        chunk_outputs = self._request.output_tensors[0].data
        count = len(points)
        log_depth = np.empty(count, np.float32)
        features = np.empty((POINT_FEATURE_COUNT, count + _CHUNK_SIZE), np.float32).T
        outputs = np.empty((chunk_outputs.shape[1], count + _CHUNK_SIZE), np.float32).T
        for plane in self._hot_planes:  # one sequential pass fills the cache sooner than scattered reads do
            plane.max()
        for start in range(0, count, _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            self._gather(points[rows], log_depth[rows], *inputs)
            self._request.infer(share_outputs=True)
            features[rows] = inputs.point_features
            outputs[rows] = chunk_outputs
        return log_depth, decode_refiner_output(outputs[:count], features[:count])


def compute_sample_addresses(scale: int, height: int, width: int) -> tuple[Array, Array]:
    """Return what each row and each column of the enlarged grid adds to its samples' indices in (s, s, H, W) planes."""
    row_offsets, column_offsets = np.array(get_sample_offsets(scale)).T
    y = (np.arange(height * scale)[:, None] + row_offsets).clip(0, height * scale - 1)
    x = (np.arange(width * scale)[:, None] + column_offsets).clip(0, width * scale - 1)
    return (
        ((y % scale * scale * height + y // scale) * width).astype(np.uint32),
        (x % scale * height * width + x // scale).astype(np.uint32),
    )


@jit.jit_compile
def gather_inputs(
    scale: int, row_addresses: Array, column_addresses: Array, base: Array, depth: Array, guide: Array,
    log_depth: Array, confidence: Array, alternative: Array, margin: Array, points: Array, point_log_depth: Array,
    depth_differences: Array, confidence_logits: Array, color_distances: Array, point_features: Array,
) -> None:  # fmt: skip
    """Fill `point_log_depth`, and the rows of a `RefinerInput`, for `points`. All planes are flat."""
    cell_count, width = np.uint32(len(base)), np.uint32(len(column_addresses))
    for index in range(np.uint64(len(points))):
        y, x = np.uint32(points[index]) // width, np.uint32(points[index]) % width
        center = row_addresses[y, 0] + column_addresses[x, 0]
        center_depth = log_depth[center]
        plane_start = center - center % cell_count
        for sample in range(SENSOR_SAMPLE_COUNT):
            cell = row_addresses[y, sample] + column_addresses[x, sample] - plane_start
            cell = cell if cell < cell_count else (cell + plane_start) % cell_count  # at the border, in another plane
            depth_differences[index, sample] = base[cell] - center_depth
            confidence_logits[index, sample] = CERTAIN_LOGIT if depth[cell] > 0 else -CERTAIN_LOGIT
        for sample in range(SENSOR_SAMPLE_COUNT, SAMPLE_COUNT):
            address = row_addresses[y, sample] + column_addresses[x, sample]
            depth_differences[index, sample] = log_depth[address] - center_depth
            confidence_logits[index, sample] = confidence[address]
        red, green, blue = np.int64(guide[0, center]), np.int64(guide[1, center]), np.int64(guide[2, center])
        for sample in range(SAMPLE_COUNT):
            address = row_addresses[y, sample] + column_addresses[x, sample]
            color_distances[index, sample] = (
                abs(guide[0, address] - red) + abs(guide[1, address] - green) + abs(guide[2, address] - blue)
            )
        point_log_depth[index] = center_depth
        point_features[index, 0] = alternative[center] - center_depth
        point_features[index, 1] = margin[center]
        point_features[index, 2] = confidence[center]
        point_features[index, 3] = (y % scale + 0.5) / scale
        point_features[index, 4] = (x % scale + 0.5) / scale
