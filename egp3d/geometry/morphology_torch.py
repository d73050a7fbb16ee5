"""Neighborhood filters on (..., H, W) torch tensors. Sums of slices stay exact on a GPU, where convolutions round."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

_MAX_SHIFTED_RADIUS = 4  # up to this radius, shifted copies are several times faster than pooling


def dilate(image: Tensor, radius: int) -> Tensor:
    """Return the maximum within a square of side `2 * radius + 1`."""
    if radius > _MAX_SHIFTED_RADIUS:
        size = 2 * radius + 1
        return F.max_pool2d(F.max_pool2d(image, (1, size), 1, (0, radius)), (size, 1), 1, (radius, 0))
    image = F.pad(image, (radius,) * 4, value=-1e30)
    shifts = [slice(start, start - 2 * radius or None) for start in range(2 * radius + 1)]
    image = reduce(torch.maximum, [image[..., shift, :] for shift in shifts])
    return reduce(torch.maximum, [image[..., shift] for shift in shifts])


def erode(image: Tensor, radius: int) -> Tensor:
    """Return the minimum within a square of side `2 * radius + 1`."""
    return -dilate(-image, radius)


def blur(image: Tensor, radius: int = 1) -> Tensor:
    """Return the mean within a square of side `2 * radius + 1`, with zeros outside the image."""
    if radius > 1:
        size = 2 * radius + 1
        return F.avg_pool2d(F.avg_pool2d(image, (1, size), 1, (0, radius)), (size, 1), 1, (radius, 0))
    image = F.pad(image, (1, 1, 1, 1))
    image = image[..., :-2] + image[..., 1:-1] + image[..., 2:]
    return (image[..., :-2, :] + image[..., 1:-1, :] + image[..., 2:, :]) / 9


def get_neighbors(padded: Tensor, dilation: int = 1) -> list[Tensor]:
    """Return the nine shifts, in row-major order, of an image that has a margin of `dilation` pixels."""
    spans = slice(0, -2 * dilation), slice(dilation, -dilation), slice(2 * dilation, None)
    return [padded[..., rows, columns] for rows in spans for columns in spans]


def get_replicated_neighbors(image: Tensor, dilation: int = 1) -> list[Tensor]:
    """Return the nine shifts of (B, C, H, W) `image`, in row-major order, with replicated borders."""
    return get_neighbors(F.pad(image, (dilation,) * 4, "replicate"), dilation)
