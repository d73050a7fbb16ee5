"""The inputs of `large`. Depth enters only through differences of its logarithm, so units and range do not matter."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import blur, dilate, get_replicated_neighbors
from egp3d.models.live.color_features import ColorEncoder, compute_tanh
from egp3d.models.live.config import SCALES
from egp3d.models.live.prediction import to_image

DEPTH_FEATURE_COUNT = 32
GUIDE_FEATURE_COUNT = 8
LAYER_FEATURE_COUNT = 16
CANDIDATE_COUNT = 7  # the pixel itself, then the minimum and maximum within each of _EXTREMA_RADII
_BOX_RADII = (1, 3, 7, 15)
_EXTREMA_RADII = (1, 3, 6)
_INVALID = 100.0  # beyond any log depth


def _compress_range(difference: Tensor, unit: float) -> Tensor:
    """Linear below `unit` and logarithmic above it."""
    return difference.sign() * (difference.abs() * (1 / unit) + 1).log() * 0.5


def _compute_derivatives(image: Tensor) -> Tensor:
    """Return the first differences in x and y, then the second differences in x and y, as channels."""
    _, up, _, left, _, right, _, down, _ = get_replicated_neighbors(image)
    return torch.cat([right - image, down - image, left + right - 2 * image, up + down - 2 * image], 1)


class LargeFeatureExtractor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.color_encoder = ColorEncoder()

    def forward(self, depth: Tensor, guide: Tensor) -> dict[str, Tensor]:
        """`depth` is (B, 1, H, W) metres with 0 in holes, and `guide` is (B, 3 * rate, H, W) from 0 to 255."""
        valid = (depth > 0).float()
        log_depth = depth.clamp(min=1e-6).log() * valid
        sums = [blur(torch.cat([log_depth, valid], 1), radius) for radius in _BOX_RADII]
        blend = torch.stack([pair * 0.03**index for index, pair in enumerate(sums)]).sum(0)
        base = log_depth + (1 - valid) * blend[:, :1] / blend[:, 1:].clamp(min=1e-12)

        penalty = (valid - 1) * _INVALID
        extrema = []
        for radius in _EXTREMA_RADII:
            pair = torch.cat([-dilate(penalty - log_depth, radius), dilate(penalty + log_depth, radius)], 1)
            extrema.append(torch.where(pair.abs() < _INVALID / 2, pair - base, 0))
        # Deep inside a hole `base` is 0, whatever the range, so features there are masked.
        context_mask = (sums[2][:, 1:] > 1e-4).float()
        residuals = [(pair[:, :1] - base * pair[:, 1:]) / (pair[:, 1:] + 1e-6) for pair in sums]
        fine = torch.cat([_compute_derivatives(base), *residuals], 1) * context_mask
        foregrounds = [pair[:, 1:] / ((pair[:, 1:] - pair[:, :1]).abs() + 2e-3) for pair in extrema]
        foreground = torch.cat(foregrounds, 1).clamp(-0.5, 1.5)
        features = [
            _compress_range(fine, 0.001),
            compute_tanh(fine, 40.0),
            _compress_range(torch.cat(extrema, 1), 0.004),
            compute_tanh(fine[:, :2], 5.0),
            foreground - 0.5,
            torch.cat([valid, *(pair[:, 1:] for pair in sums)], 1) - 0.5,
        ]
        return {
            "features": torch.cat(features, 1),
            "base": base,
            "valid": valid,
            "context_mask": context_mask,
            "candidates": torch.cat([base * 0, *extrema], 1),
            "guide_features": self._encode_guide(guide, valid, foreground[:, 1:2]),
        }

    def _encode_guide(self, guide: Tensor, valid: Tensor, foreground: Tensor) -> Tensor:
        """Return (B, 8, sH, sW): the image, its normalized local contrast, and its likeness to each side of an edge."""
        scale = SCALES[int(guide.shape[1]) // 3]
        color = F.pixel_shuffle(guide.float(), scale) * (1 / 255)
        moments = F.avg_pool2d(torch.cat([color, (color * color).mean(1, keepdim=True)], 1), scale)
        moments = blur(F.pad(moments, (3, 3, 3, 3), "replicate"), 3)[..., 3:-3, 3:-3]
        mean = moments[:, :3]
        variance = (moments[:, 3:] - (mean * mean).mean(1, keepdim=True)).clamp(min=0)
        statistics = torch.cat([mean, (variance + 4e-4).rsqrt()], 1)
        statistics = F.interpolate(statistics, scale_factor=float(scale), mode="bilinear")
        contrast = (color - statistics[:, :3]) * statistics[:, 3:]
        sides = self.color_encoder(guide, valid, foreground)
        return torch.cat([color * 4 - 2, contrast, to_image(sides.side), to_image(sides.detail)], 1)


def encode_layers(layers: Tensor, base: Tensor, valid: Tensor) -> Tensor:
    """Return 16 channels that compare the two `layers` with the measurement, each other and their neighbors."""
    errors = (layers - base) * valid
    gap = layers[:, 1:] - layers[:, :1]
    fine = _compress_range(torch.cat([errors, gap, _compute_derivatives(layers)], 1), 0.001)
    coarse = compute_tanh(torch.cat([errors, gap], 1), 20.0)
    return torch.cat([fine, coarse, compute_tanh(errors / (gap.abs() + 0.005), 1.0)], 1)
