"""The MLP that refines uncertain points one by one, and its inputs in torch.

A backbone knows depth only as steps between neighbors. The refiner sees how far each neighbor is from the very depth
that the point was given, which separates a correct point from one that is a few millimetres out.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.refinement import (
    BLOCK_SIZE,
    CERTAIN_LOGIT,
    MAX_SAMPLE_OFFSET,
    POINT_FEATURE_COUNT,
    SAMPLE_COUNT,
    SENSOR_SAMPLE_COUNT,
    RefinerInput,
    get_sample_offsets,
)

_LAYER_COUNT = 4


class Refiner(nn.Module):
    sample_offsets: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.refiner_width
        input_counts = [4 * SAMPLE_COUNT + POINT_FEATURE_COUNT + 1, *[width] * (_LAYER_COUNT - 1)]
        self.layers = nn.ModuleList(nn.Linear(input_count, width) for input_count in input_counts)
        self.head = nn.Linear(width, 8)
        self.head.weight.data *= 0.1
        self.register_buffer("sample_offsets", torch.tensor(get_sample_offsets(config.scale)), persistent=False)

    def forward(
        self, depth_differences: Tensor, confidence_logits: Tensor, color_distances: Tensor, point_features: Tensor
    ) -> Tensor:
        """Map a `RefinerInput` to the (N, 8) values that `decode_refiner_output` takes."""
        weights = (confidence_logits - 1).sigmoid()
        similarity = 25 / (25 + color_distances)
        samples = [F.softsign(depth_differences * gain) * weights for gain in (150.0, 15.0)]
        samples += [similarity, weights * similarity / (1 + (depth_differences * 120) ** 2)]
        gaps = [F.softsign(point_features[:, :1] * gain) for gain in (100.0, 10.0)]
        x = torch.cat([*samples, *gaps, point_features[:, 1:3].clamp(-9, 9) / 3, point_features[:, 3:] * 4 - 2], 1)
        for layer in self.layers:
            x = layer(x).relu()
        outputs: Tensor = self.head(x)
        return outputs

    def gather_inputs(self, planes: Tensor, base: Tensor, depth: Tensor, guide: Tensor, points: Tensor) -> RefinerInput:
        """Collect the inputs of `points`, which index a flattened (B, sH, sW) image.

        `planes` is from `CoarsePrediction.stack_refiner_planes`, and `base` is the log of `depth` with holes filled.
        """
        scale = planes.shape[-1] // base.shape[-1]
        height, width = planes.shape[-2:]
        sensor = torch.cat([base, torch.where(depth > 0, CERTAIN_LOGIT, -CERTAIN_LOGIT)], 1)
        sensor = F.interpolate(sensor, scale_factor=float(scale))
        sensor_samples = gather_neighbors(sensor, points, self.sample_offsets[:SENSOR_SAMPLE_COUNT])
        output_samples = gather_neighbors(planes[:, :2], points, self.sample_offsets[SENSOR_SAMPLE_COUNT:])
        samples = torch.cat([sensor_samples, output_samples], 1)
        colors = gather_neighbors(F.pixel_shuffle(guide, scale).float(), points, self.sample_offsets)
        log_depth, confidence, alternative, margin = planes.transpose(0, 1).flatten(1)[:, points]
        phases = [(index % scale + 0.5) / scale for index in (points // width % height, points)]
        point_features = torch.stack([alternative - log_depth, margin, confidence, *phases], 1)
        red, green, blue = (colors - colors[:, :1]).abs().unbind(2)
        return RefinerInput(samples[..., 0] - log_depth[:, None], samples[..., 1], red + green + blue, point_features)


def gather_neighbors(planes: Tensor, points: Tensor, offsets: Tensor) -> Tensor:
    """Return (N, K, C) values of (B, C, H, W) `planes` at (K, 2) `offsets` from `points`, with replicated borders."""
    height, width = planes.shape[-2:]
    table = F.pad(planes, (MAX_SAMPLE_OFFSET,) * 4, "replicate").permute(0, 2, 3, 1).flatten(0, 2)
    row = points // width
    stride = width + 2 * MAX_SAMPLE_OFFSET
    starts = (row + (2 * (row // height) + 1) * MAX_SAMPLE_OFFSET) * stride + points % width + MAX_SAMPLE_OFFSET
    return F.embedding(starts[:, None] + (offsets[:, 0] * stride + offsets[:, 1]), table)


def get_block_maximum(values: Tensor, points: Tensor, shape: torch.Size) -> Tensor:
    """Return, for each of `points` in an image of `shape`, the greatest of `values` in its block."""
    image = values.new_full((shape.numel(),), -torch.inf).scatter(0, points, values).view(shape)
    return F.interpolate(F.max_pool2d(image, BLOCK_SIZE), scale_factor=float(BLOCK_SIZE)).ravel()[points]
