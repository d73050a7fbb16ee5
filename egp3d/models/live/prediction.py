"""What the coarse stage of every grid network predicts, and how that becomes a depth image.

Tensors are (B, rate, H, W) unless stated otherwise: they lie on the sensor's grid, with sub-pixels as channels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import dilate, erode
from egp3d.models.live.config import SCALES, NetworkConfig
from egp3d.models.live.refinement import CERTAIN_LOGIT

_SAME_SURFACE_GAP = 0.01  # in log depth; between closer layers the selection does not matter


class Prediction(NamedTuple):
    """Two candidate surfaces per sub-pixel. One is selected outright, so nothing is averaged across an edge."""

    near: Tensor  # log depth
    far: Tensor
    selection_logit: Tensor  # positive selects `near`
    confidence_logit: Tensor  # the selected point lies on a true surface


class CoarsePrediction(NamedTuple):
    """The coarse stage's result. `depth` and `certainty` are (B, 1, sH, sW) images."""

    depth: Tensor  # metres, 0 where there is no point
    certainty: Tensor  # a logit; low where the refiner may help
    log_depth: Tensor
    confidence_logit: Tensor
    alternative: Tensor  # log depth of the layer that was not selected
    selection_margin: Tensor  # a logit for the selected layer

    def stack_refiner_planes(self) -> Tensor:
        """Return the last four fields as one (B, 4, sH, sW) image."""
        return torch.cat([to_image(planes) for planes in self[2:]], 1)


def to_image(subpixels: Tensor) -> Tensor:
    """Rearrange (B, rate, H, W) to (B, 1, sH, sW)."""
    return F.pixel_shuffle(subpixels, SCALES[int(subpixels.shape[1])])


def make_subpixel_offsets(scale: int) -> Tensor:
    """Return the (scale,) positions of sub-pixel centers along one axis, in pixels from the pixel's center."""
    return (torch.arange(scale) + 0.5) / scale - 0.5


def decode_coarse_prediction(prediction: Prediction, support: Tensor, min_confidence: Tensor) -> CoarsePrediction:
    """Select a layer, and omit points outside the boolean `support` or with a logit below `min_confidence`."""
    near, far, selection_logit, confidence_logit = prediction
    log_depth = torch.where(selection_logit > 0, near, far)
    alternative = torch.where(selection_logit > 0, far, near)
    margin = selection_logit.abs()
    confidence_logit = torch.where(support, confidence_logit, -CERTAIN_LOGIT)
    same_surface = (far - near).abs() < _SAME_SURFACE_GAP
    certainty = torch.where(same_surface, confidence_logit, torch.minimum(confidence_logit, margin))
    certainty = torch.where(support, certainty, CERTAIN_LOGIT)
    depth = log_depth.exp() * (confidence_logit > min_confidence)
    return CoarsePrediction(to_image(depth), to_image(certainty), log_depth, confidence_logit, alternative, margin)


class DepthDecoder(nn.Module):
    """The last coarse stage. Subclasses turn their backbone's output into a `Prediction`."""

    coverage_kernel: Tensor
    min_coverage: Tensor
    min_confidence_logit: Tensor

    def __init__(self, config: NetworkConfig, radius: int) -> None:
        """`radius` is the greatest distance, in sensor pixels, between a point and a measurement."""
        super().__init__()
        self.radius = radius
        distance = torch.arange(-radius, radius + 1) - make_subpixel_offsets(config.scale)[:, None]
        taps = (-0.5 * (distance / (0.5 * radius + 0.1)) ** 2).softmax(1)
        kernel = taps[:, None, :, None] * taps[None, :, None, :]
        self.register_buffer("coverage_kernel", kernel.flatten(0, 1)[:, None], persistent=False)
        self.register_buffer("min_coverage", torch.tensor([config.min_coverage]), persistent=False)
        self.register_buffer("min_confidence_logit", torch.tensor([config.min_confidence_logit]), persistent=False)

    def predict(self, *inputs: Tensor) -> Prediction:
        raise NotImplementedError

    def find_support(self, valid: Tensor) -> Tensor:
        """Return where points may lie: on measurements, in gaps up to two pixels wide, and along smoothed hole rims."""
        coverage = F.conv2d(valid, self.coverage_kernel, padding=self.radius)
        return coverage + 2 * erode(dilate(valid, 1), 1) * self.min_coverage > self.min_coverage

    def forward(self, valid: Tensor, *inputs: Tensor) -> CoarsePrediction:
        return decode_coarse_prediction(self.predict(*inputs), self.find_support(valid), self.min_confidence_logit)
