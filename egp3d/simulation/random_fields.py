"""Random parameters and noise fields for a batch of square (B, C, N, N) tiles, in torch.

Nothing here branches on a value, so a CUDA graph can replay it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


class ParameterSampler:
    """Draws one (B, 1, 1, 1) parameter per tile."""

    def __init__(self, batch: Tensor) -> None:
        self._shape = (len(batch), 1, 1, 1)
        self._device = batch.device

    def sample_uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return torch.rand(self._shape, device=self._device) * (high - low) + low

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp()

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform() < probability


def _make_gaussian_matrix(size: int, sigma: Tensor) -> Tensor:
    index = torch.arange(size, device=sigma.device)
    return (-0.5 * ((index[:, None] - index) / sigma.clamp(min=0.01)) ** 2).softmax(-1)


def blur_gaussian(image: Tensor, sigma: Tensor) -> Tensor:
    """Blur each tile with its own `sigma`, in pixels."""
    matrix = _make_gaussian_matrix(image.shape[-1], sigma)
    return matrix @ image @ matrix.mT


def sample_field(like: Tensor, sigma: Tensor, channel_count: int = 1, aspect: Tensor | float = 1.0) -> Tensor:
    """Return unit-variance Gaussian noise of the size of `like`, with correlation length `sigma` in pixels.

    The correlation length is multiplied by `aspect` along x, and divided by it along y.
    """
    size = like.shape[-1]
    vertical, horizontal = (
        F.normalize(_make_gaussian_matrix(size, s), dim=-1) for s in (sigma / aspect, sigma * aspect)
    )
    return vertical @ torch.randn(len(like), channel_count, size, size, device=like.device) @ horizontal.mT
