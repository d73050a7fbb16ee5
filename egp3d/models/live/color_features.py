"""Features that compare each sub-pixel's color with those of the near and the far side of its edge."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def compute_tanh(values: Tensor, gain: float) -> Tensor:
    """Return tanh(gain * values) through the sigmoid, which OpenVINO runs several times faster without AVX-512."""
    return (values * (2 * gain)).sigmoid() * 2 - 1


class ColorFeatures(NamedTuple):
    side: Tensor  # (B, rate, H, W); positive where a sub-pixel has the near surface's color
    detail: Tensor  # (B, rate, H, W); brightness relative to the mean of both sides
    outlier: Tensor  # (B, 1, H, W); distance of the pixel's color from that mean
    inverse_contrast: Tensor  # (B, 1, H, W)


class ColorEncoder(nn.Module):
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        taper = torch.tensor([1.0, 3.0, 4.0, 3.0, 1.0])
        self.register_buffer("window", taper.outer(taper).repeat(8, 1, 1, 1), persistent=False)

    def forward(self, guide: Tensor, valid: Tensor, foreground: Tensor) -> ColorFeatures:
        """`guide` is (B, 3 * rate, H, W), 0 to 255. `foreground` is 1 at the nearest local depth, 0 at the farthest."""
        red, green, blue = guide.float().chunk(3, 1)
        mean = torch.cat([plane.mean(1, keepdim=True) for plane in (red, green, blue)], 1)
        near_weight, far_weight = (side * side * valid + 1e-4 for side in (foreground, 1 - foreground))
        sums = torch.cat([mean * near_weight, near_weight, mean * far_weight, far_weight], 1)
        # Reshaping at once stops OpenVINO from propagating the convolution's blocked layout, which is slow.
        sums = F.conv2d(sums, self.window, padding=2, groups=8).unflatten(1, (2, 4))
        near, far = (sums[:, side, :3] / sums[:, side, 3:] for side in range(2))
        midpoint = (near + far) * 0.5
        axis = near - far
        contrast = (axis * axis).sum(1, keepdim=True) + 40.0
        axis = axis / contrast
        side = red * axis[:, :1] + green * axis[:, 1:2] + blue * axis[:, 2:] - (axis * midpoint).sum(1, keepdim=True)
        gain = (contrast + 200.0).rsqrt()
        detail = ((red + green + blue) - midpoint.sum(1, keepdim=True)) * gain
        outlier = (mean - midpoint).abs().sum(1, keepdim=True) * gain
        return ColorFeatures(
            compute_tanh(side, 1.5), compute_tanh(detail, 0.5), compute_tanh(outlier, 0.4), gain * 15.0
        )
