"""The coarse stage of `live`: a small U-Net on the sensor's grid that emits all sub-pixels at once, as channels.

Each pixel gets a near and a far layer: a convex combination of the measurements around it, smoothed by gated
diffusion, plus a slope and a small residual for each sub-pixel.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import blur, dilate, get_neighbors
from egp3d.models.live.color_features import ColorEncoder, compute_tanh
from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.prediction import DepthDecoder, Prediction, make_subpixel_offsets
from egp3d.models.live.refinement import expand_range

CANDIDATE_COUNT = 11  # the 3x3 neighbors, and the nearest and farthest depth of the 5x5
_DILATIONS = (4, 2, 1)  # of the diffusion steps, each horizontal and then vertical
GATE_COUNT = 2 * len(_DILATIONS) + 2  # one per diffusion step, and one for each layer's slope
_SUPPORT_RADIUS = 2
_EDGE_CURVATURE = 0.03  # diffusion fades out above this second difference of log depth
_INVALID = 100.0  # beyond any log depth


class LiveFeatureExtractor(nn.Module):
    """Turn depth and the color guide into features that do not depend on units or range."""

    def __init__(self) -> None:
        super().__init__()
        self.color_encoder = ColorEncoder()

    def forward(self, depth: Tensor, guide: Tensor) -> dict[str, Tensor]:
        """`depth` is (B, 1, H, W) metres with 0 in holes, and `guide` is (B, 3 * rate, H, W) from 0 to 255."""
        valid = (depth > 0).float()
        log_depth = depth.clamp(min=1e-6).log() * valid
        sums = blur(F.pad(torch.cat([log_depth, valid], 1), (1, 1, 1, 1)))
        wider = blur(sums)
        sums = sums + 1e-3 * wider + 1e-9 * blur(wider)
        filled = sums[:, :1] / sums[:, 1:].clamp(min=1e-15)
        filled = F.pad(log_depth, (1, 1, 1, 1)) + filled * F.pad(1 - valid, (1, 1, 1, 1), value=1.0)
        base = filled[..., 1:-1, 1:-1]
        penalty = (valid - 1) * _INVALID
        nearest = -dilate(penalty - log_depth, _SUPPORT_RADIUS)
        farthest = dilate(penalty + log_depth, _SUPPORT_RADIUS)
        candidates = (torch.cat([*get_neighbors(filled), nearest, farthest], 1) - base) * (farthest > -_INVALID / 2)

        steps = torch.cat([candidates[:, 5:6], candidates[:, 7:8], candidates[:, 9:]], 1) * dilate(valid, 1)
        foreground = steps[:, 3:] / ((steps[:, 3:] - steps[:, 2:3]).abs() + 1e-3)
        geometry = [compute_tanh(steps, gain) for gain in (200.0, 30.0, 4.0)]
        color = self.color_encoder(guide, valid, foreground)
        features = torch.cat([*geometry, valid, foreground, *color], 1)
        return {"features": features, "base": base, "valid": valid, "candidates": candidates, "side": color.side}


def _make_conv(input_count: int, output_count: int, size: int = 3) -> nn.Conv2d:
    """Size 2 halves the image; the others keep its size."""
    conv = nn.Conv2d(input_count, output_count, size, stride=2 if size == 2 else 1, padding=(size - 1) // 2)
    nn.init.kaiming_normal_(conv.weight, a=0.5)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _make_conv(width, width)
        self.second = _make_conv(width, width)
        self.second.weight.data *= 0.3


def _get_head_sizes(rate: int) -> list[int]:
    """Return the channel counts of the outputs that `LiveDecoder.predict` unpacks."""
    return [CANDIDATE_COUNT, CANDIDATE_COUNT, rate, rate, 1, 1, rate, 1, rate, GATE_COUNT]


class LiveBackbone(nn.Module):
    """A U-Net with two downsamplings."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        full, half, quarter = config.widths
        self.stem = _make_conv(16 + 2 * config.rate, full, 1 if config.rate == 4 else 3)
        self.to_half = _make_conv(full, half, 2)
        self.at_half = _ResidualBlock(half)
        self.to_quarter = _make_conv(half, quarter, 2)
        self.at_quarter = _ResidualBlock(quarter)
        self.from_quarter = _make_conv(quarter, half, 1)
        self.merge_half = _make_conv(half, half)
        self.from_half = _make_conv(half, full, 1)
        self.merge_full = _make_conv(full, full)
        self.head = _make_conv(full, sum(_get_head_sizes(config.rate)), 1)
        with torch.no_grad():
            assert self.head.bias is not None
            self.head.weight *= 0.2
            self.head.bias[[CANDIDATE_COUNT - 2, 2 * CANDIDATE_COUNT - 1]] = 4.0  # or one layer dies out
            self.head.bias[-GATE_COUNT:] = 0.4

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        """In training mode, also return the inner layers' mean pre-activations, which a loss keeps from dying."""
        means = []

        def activate(x: Tensor) -> Tensor:
            if self.training:
                means.append(x.float().mean((2, 3)))
            return F.silu(x)

        def run_block(block: _ResidualBlock, x: Tensor) -> Tensor:
            return activate(x + block.second(activate(block.first(x))))

        full = F.silu(self.stem(features))
        half = run_block(self.at_half, activate(self.to_half(full)))
        quarter = run_block(self.at_quarter, activate(self.to_quarter(half)))
        half = activate(self.merge_half(half + F.interpolate(self.from_quarter(quarter), scale_factor=2.0)))
        full = F.silu(self.merge_full(full + F.interpolate(self.from_half(half), scale_factor=2.0)))
        return {"head": self.head(full)} | ({"preactivations": torch.cat(means, 1)} if means else {})


def _compute_differences(image: Tensor, distance: int, horizontal: bool) -> tuple[Tensor, Tensor]:
    """Return the backward and forward differences over `distance` pixels; huge where they leave the image."""
    if horizontal:
        padded = F.pad(image, (distance, distance), value=_INVALID)
        return image - padded[..., : -2 * distance], padded[..., 2 * distance :] - image
    padded = F.pad(image, (0, 0, distance, distance), value=_INVALID)
    return image - padded[..., : -2 * distance, :], padded[..., 2 * distance :, :] - image


def _diffuse(layers: Tensor, gates: Tensor) -> Tensor:
    """Smooth (B, 2, H, W) `layers`. Only second differences move a pixel, so planes stay as they are."""
    for index in range(2 * len(_DILATIONS)):
        backward, forward = _compute_differences(layers, _DILATIONS[index // 2], horizontal=index % 2 == 0)
        curvature = forward - backward
        falloff = (1 - curvature.abs() * (1 / _EDGE_CURVATURE)).relu()
        layers = layers + curvature * falloff * (gates[:, index : index + 1] * 0.4)
    return layers


def _compute_slope(layers: Tensor, horizontal: bool) -> Tensor:
    """Return the smaller one-sided difference, or 0 where their signs differ (the minmod limiter)."""
    backward, forward = _compute_differences(layers, 1, horizontal)
    return torch.minimum(backward, forward).relu() + torch.maximum(backward, forward).clamp(max=0)


class LiveDecoder(DepthDecoder):
    row_offsets: Tensor
    column_offsets: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, _SUPPORT_RADIUS)
        offsets = make_subpixel_offsets(config.scale)
        self.register_buffer("row_offsets", offsets.repeat_interleave(config.scale)[:, None, None], persistent=False)
        self.register_buffer("column_offsets", offsets.repeat(config.scale)[:, None, None], persistent=False)

    def predict(self, *inputs: Tensor) -> Prediction:
        head, base, candidates, side = inputs
        parts = head.split(_get_head_sizes(side.shape[1]), 1)
        mix_logits, residuals = parts[:2], parts[2:4]
        near_confidence, far_confidence, selection_logit, color_gain, confidence_logit, gates = parts[4:]
        gates = compute_tanh(gates, 1.0)

        weights = [logits.clamp(-30, 30).exp() for logits in mix_logits]
        mixes = [(weight * candidates).sum(1, keepdim=True) / weight.sum(1, keepdim=True) for weight in weights]
        layers = _diffuse(base + torch.cat(mixes, 1), gates)
        slope_x, slope_y = (
            _compute_slope(layers, axis).clamp(-0.1, 0.1) * gates[:, -2:] * 1.5 for axis in (True, False)
        )
        near, far = (
            layers[:, index : index + 1]
            + slope_x[:, index : index + 1] * self.column_offsets
            + slope_y[:, index : index + 1] * self.row_offsets
            + expand_range(residual, 0.002)
            for index, residual in enumerate(residuals)
        )
        selection_logit = selection_logit + (color_gain + 1) * side
        confidence_logit = confidence_logit + torch.where(selection_logit > 0, near_confidence, far_confidence)
        return Prediction(near, far, selection_logit, confidence_logit)
