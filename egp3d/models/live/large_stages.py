"""The coarse stage of `large`: a U-Net on the sensor's grid, with a color branch at the output resolution.

The U-Net gives each sensor pixel a near and a far layer, through predicted dilated filters. Convolutions at the
output resolution then interpolate both layers and select between them.
"""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import get_replicated_neighbors
from egp3d.models.live.color_features import compute_tanh
from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.large_features import (
    CANDIDATE_COUNT,
    DEPTH_FEATURE_COUNT,
    GUIDE_FEATURE_COUNT,
    LAYER_FEATURE_COUNT,
    encode_layers,
)
from egp3d.models.live.prediction import DepthDecoder, Prediction, make_subpixel_offsets
from egp3d.models.live.refinement import expand_range

_SUPPORT_RADIUS = 4
_DILATIONS = (4, 2, 1)  # of the predicted 3x3 filters, in the order applied
_LAYER_SIZES = [CANDIDATE_COUNT, 1, *[9] * len(_DILATIONS), 1]  # mix, extrapolation, filters, residual
_HEAD_SIZES = [9, 9, 1, 1, 1, 1, 1]  # two interpolation kernels, two residuals, selection, two confidences
_BLOCK_COUNT = 2  # per U-Net level in the encoder, again in the decoder, and at the output resolution
_GUIDE_WIDTH = 16
_OUTPUT_WIDTH = 32


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(self.first.weight)
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(x).relu())
        return x + residual


def _make_blocks(width: int) -> nn.Sequential:
    return nn.Sequential(*(_ResidualBlock(width) for _ in range(_BLOCK_COUNT)))


def _make_conv(input_count: int, output_count: int, size: int = 1, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    conv = nn.Conv2d(input_count, output_count, size, stride, padding=0 if stride > 1 else size // 2)
    nn.init.normal_(conv.weight, std=gain / (input_count * size * size) ** 0.5)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


class _UNet(nn.Module):
    """The part that both rates share."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = _make_conv(DEPTH_FEATURE_COUNT, widths[0], 3)
        self.encoders = nn.ModuleList(_make_blocks(width) for width in widths)
        self.downs = nn.ModuleList(_make_conv(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(_make_conv(coarse, 4 * fine, gain=0.5) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(_make_blocks(width) for width in widths[:-1])
        self.head = _make_conv(widths[0], 2 * sum(_LAYER_SIZES), gain=0.02)
        self.feedback = _make_conv(LAYER_FEATURE_COUNT, widths[0], 3, gain=0.5)
        self.feedback_block = _ResidualBlock(widths[0])
        assert self.head.bias is not None
        bias = self.head.bias.data.view(2, -1)
        bias[:, 0] = 1.0
        bias[0, 1] = bias[1, 2] = 3.0  # start the layers at the 3x3 minimum and maximum, so that neither dies out
        for index in range(len(_DILATIONS)):
            bias[:, CANDIDATE_COUNT + 1 + 9 * index + 4] = 5.0 - index  # the center tap

    def forward(self, features: Tensor, guide_embedding: Tensor) -> Tensor:
        x = self.stem(features) + guide_embedding
        skips = []
        for index, down in enumerate(self.downs):
            skips.append(self.encoders[index](x))
            x = down(skips[-1])
        x = self.encoders[-1](x)
        for index in reversed(range(len(skips))):
            x = self.decoders[index](skips[index] + F.pixel_shuffle(self.ups[index](x), 2))
        return cast(Tensor, x)


def _predict_layers(head: Tensor, base: Tensor, candidates: Tensor) -> Tensor:
    """Return (B, 2, H, W) log depth: a convex mix of the candidates, filtered by predicted kernels, plus residuals."""
    layers = []
    span = (candidates[:, -1:] - candidates[:, -2:-1]).clamp(max=0.5)
    for part in head.chunk(2, 1):
        mix_logits, extrapolation, *filter_logits, residual = part.split(_LAYER_SIZES, 1)
        layer = base + (mix_logits.softmax(1) * candidates).sum(1, keepdim=True) + extrapolation * 0.03 * span
        for logits, dilation in zip(filter_logits, _DILATIONS, strict=True):
            differences = torch.cat(get_replicated_neighbors(layer, dilation), 1) - layer
            layer = layer + (logits.softmax(1) * differences).sum(1, keepdim=True)
        layers.append(layer + expand_range(residual, 1e-3))
    return torch.cat(layers, 1)


class LargeBackbone(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, self.scale = config.widths[0], config.scale
        self.guide_stem = _make_conv(GUIDE_FEATURE_COUNT, _GUIDE_WIDTH, 3)
        self.guide_block = _ResidualBlock(_GUIDE_WIDTH)
        self.guide_down = _make_conv(_GUIDE_WIDTH, width, self.scale, self.scale, gain=0.7)
        self.shared = _UNet(config.widths)
        self.up = _make_conv(width, (_OUTPUT_WIDTH + _GUIDE_WIDTH) * config.rate)
        self.fuse = _make_conv(2 * _GUIDE_WIDTH, _OUTPUT_WIDTH, gain=0.7)
        self.blocks = _make_blocks(_OUTPUT_WIDTH)
        self.head = _make_conv(_OUTPUT_WIDTH, sum(_HEAD_SIZES) + 1, gain=0.02)  # a multiple of 8 suits tensor cores

    def forward(
        self,
        features: Tensor,
        guide_features: Tensor,
        base: Tensor,
        valid: Tensor,
        context_mask: Tensor,
        candidates: Tensor,
    ) -> dict[str, Tensor]:
        """Under autocast, the convolutions run at half precision and the layers stay in float32."""
        guide = self.guide_block(self.guide_stem(guide_features))
        x = self.shared(features, self.guide_down(guide))
        layers = _predict_layers(self.shared.head(x).float(), base, candidates)
        feedback = encode_layers(layers.detach(), base, valid) * context_mask
        x = self.shared.feedback_block(x + self.shared.feedback(feedback.to(memory_format=torch.channels_last)))
        x, gate = F.pixel_shuffle(self.up(x), self.scale).split([_OUTPUT_WIDTH, _GUIDE_WIDTH], 1)
        x = x + self.fuse(torch.cat([guide, guide * compute_tanh(gate, 1.0)], 1))
        return {"head": self.head(self.blocks(x)), "layers": layers}


class LargeDecoder(DepthDecoder):
    spline_logits: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, _SUPPORT_RADIUS)
        self.scale = config.scale
        offset = make_subpixel_offsets(config.scale)
        spline = torch.stack([0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2]).log()
        logits = spline[:, None, :, None] + spline[None, :, None, :]
        self.register_buffer("spline_logits", logits.reshape(9, config.rate, 1, 1), persistent=False)

    def predict(self, *inputs: Tensor) -> Prediction:
        head, layers = inputs
        parts = F.pixel_unshuffle(head, self.scale).unflatten(1, (-1, self.scale**2))[:, :-1].split(_HEAD_SIZES, 1)
        surfaces = []
        for layer, logits, residual in zip(layers.chunk(2, 1), parts[:2], parts[2:4], strict=True):
            differences = (torch.cat(get_replicated_neighbors(layer), 1) - layer)[:, :, None]
            weights = (logits + self.spline_logits).clamp(-30, 30).exp()  # zero logits give a quadratic B-spline
            surfaces.append(
                layer + (weights * differences).sum(1) / weights.sum(1) + expand_range(residual[:, 0], 3e-4)
            )
        selection_logit, near_confidence, far_confidence = (2 * part[:, 0] for part in parts[4:])
        confidence_logit = torch.where(selection_logit > 0, near_confidence, far_confidence)
        return Prediction(surfaces[0], surfaces[1], selection_logit, confidence_logit)
