"""Sampling the color guide in torch, for training and the GPU. The CPU backend has a Numba kernel for it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.core.colorization.projection import ColorProjection, project_to_color
from egp3d.geometry.morphology_torch import dilate
from egp3d.models.live.guide import find_guide_inverse_depth


def sample_color(depth: Tensor, rays: Tensor, image: Tensor, view: ColorProjection, fisheye: bool) -> Tensor:
    """Return the (B, 3, H, W) color at (B, 1, H, W) `depth` along (B, 2, H, W) `rays`; black outside `image`."""
    u, v, _, inside = project_to_color(rays[:, 0], rays[:, 1], depth[:, 0], view, fisheye)
    grid = torch.stack([u * (2 / (image.shape[-1] - 1 or 1)) - 1, v * (2 / (image.shape[-2] - 1 or 1)) - 1], -1)
    grid = torch.where(inside[..., None], grid, 0).clamp(-1, 1)
    color: Tensor = F.grid_sample(image.float(), grid, align_corners=True) * inside[:, None]
    return color


def sample_guide(
    depth: Tensor, rays: Tensor, image: Tensor, view: ColorProjection, fisheye: bool, radii: Sequence[int]
) -> Tensor:
    """Return the (B, 3 * rate, H, W) color of each sub-pixel, from 0 to 255.

    `depth` is (B, 1, H, W) metres with 0 in holes, `rays` is (B, 2, sH, sW), and `image` is (B, 3, rows, columns).
    """
    scale = rays.shape[-1] // depth.shape[-1]
    inverse_depth = find_guide_inverse_depth(torch.where(depth > 0, 1 / depth, 0), radii, dilate)
    nearest = F.interpolate(1 / inverse_depth, scale_factor=float(scale))
    return F.pixel_unshuffle(sample_color(nearest, rays, image, view, fisheye).round(), scale)
