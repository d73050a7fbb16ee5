"""The losses of a grid network's coarse stage and refiner. Depth is compared as its logarithm."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import dilate, erode
from egp3d.models.live.prediction import Prediction, to_image
from egp3d.models.live.refinement import SENSOR_SAMPLE_COUNT, RefinerInput, RefinerOutput
from egp3d.models.live.refiner import gather_neighbors
from egp3d.training.data.augmentation import Batch
from egp3d.training.edge_losses import BAND_PX, compute_edge_distance, compute_edge_losses

_EDGE_STEP = 0.03  # between neighboring true pixels
_UNKNOWN = 200.0  # beyond any log depth
_PIXEL_PITCH = 0.001  # between true pixels, relative to their depth, for a typical lens
_CONFIDENT_LOGIT = 1.8
_MISS_DISTANCE = 0.012  # a true point has no counterpart if none is this close
_MIN_PREACTIVATION = -1.5

MeanReducer = Callable[[Tensor], Tensor]  # the mean over the processes that share a batch


class Targets(NamedTuple):
    """What the losses derive from a batch alone. Images are (B, 1, sH, sW)."""

    log_depth: Tensor
    known: Tensor
    support: Tensor  # 1 where the truth is known and a measurement is within the network's reach
    supervised: Tensor  # `support`, on surfaces that the sensor can observe
    edge_distance: Tensor
    nearest: Tensor  # extrema of `log_depth` within BAND_PX
    farthest: Tensor
    tolerance: Tensor
    total_weight: Tensor
    edge_length: Tensor

    @property
    def emphasis(self) -> Tensor:
        return 1.0 + 2 * (self.edge_distance < BAND_PX)

    def get_foreground(self, log_depth: Tensor) -> Tensor:
        """Return about 1 in the nearer half of the local range, and about 0 in the farther."""
        span = (self.farthest - self.nearest).clamp(min=_EDGE_STEP)
        return (((self.nearest + self.farthest) / 2 - log_depth) * 12 / span).sigmoid()


def make_targets(batch: Batch, support_radius: int, reduce_mean: MeanReducer) -> Targets:
    known = batch.truth > 0
    log_depth = batch.truth.clamp(min=1e-6).log()
    support = F.interpolate(dilate((batch.depth > 0).float(), support_radius), log_depth.shape[-2:]) * known
    supervised = support * batch.observable
    high, low = log_depth + _UNKNOWN * ~known, log_depth - _UNKNOWN * ~known
    distance = compute_edge_distance((dilate(low, 1) - erode(high, 1) > _EDGE_STEP) & known)
    return Targets(
        log_depth=log_depth,
        known=known,
        support=support,
        supervised=supervised,
        edge_distance=distance,
        nearest=erode(high, BAND_PX),
        farthest=dilate(low, BAND_PX),
        tolerance=batch.tolerance,
        total_weight=reduce_mean((support * (1.0 + 2 * (distance < BAND_PX))).sum()).clamp(min=1),
        edge_length=reduce_mean((supervised * (distance == 0)).sum()).clamp(min=100),
    )


def compute_coarse_losses(prediction: Prediction, targets: Targets, scale: int) -> dict[str, Tensor]:
    near, far, selection_logit, confidence_logit = (to_image(planes) for planes in prediction)
    truth = targets.log_depth
    in_band = targets.edge_distance < BAND_PX

    def average(values: Tensor, mask: Tensor = targets.supervised) -> Tensor:
        return (values * mask * targets.emphasis).sum() / targets.total_weight

    # A layer is trained where it is selected. At an edge it is also trained on its own side, or it would die out.
    probability = selection_logit.sigmoid()
    foreground = targets.get_foreground(truth)
    near_weight = probability.detach().lerp(foreground, 0.3 * in_band) * 0.98 + 0.01
    near_cost, far_cost = _compute_robust_cost(near - truth), _compute_robust_cost(far - truth)

    selected = torch.where(selection_logit > 0, near, far)
    offset, surface_distance = _find_surface(selected.detach(), truth + _UNKNOWN * ~targets.known)
    offset = offset + (selected - selected.detach())
    # Away from edges, an error that the sensor's noise explains must not open a hole.
    surface_distance = surface_distance / targets.tolerance / (2.0 - 1.0 * in_band)
    confidence = _compute_confidence_cost(confidence_logit, surface_distance, (selected - truth) / targets.tolerance)

    near_side, far_side = targets.get_foreground(near), targets.get_foreground(far)
    side_error = probability * (near_side - foreground).abs() + (1 - probability) * (far_side - foreground).abs()
    predicted_side = far_side.lerp(near_side, probability)
    return {
        "depth": average(near_weight * near_cost + (1 - near_weight) * far_cost),
        "gradient": _compute_gradient_loss(selected - truth, targets, scale),
        "selection": average(_compute_selection_cost(selection_logit, near_cost, far_cost)),
        "surface": average(_compute_robust_cost((offset.abs() - 0.4 * targets.tolerance).relu())),
        "confidence": average(confidence, targets.support),
        **compute_edge_losses(
            predicted_side, side_error, targets.supervised, targets.edge_distance, targets.edge_length
        ),
    }


def compute_refiner_costs(
    output: RefinerOutput, inputs: RefinerInput, points: Tensor, log_depth: Tensor, targets: Targets
) -> Tensor:
    """Return the (N,) costs of `points`, whose coarse result was `log_depth`; 0 where the truth is unknown."""
    steps = torch.arange(-3, 4, device=points.device)
    offsets = torch.stack([steps.repeat_interleave(len(steps)), steps.repeat(len(steps))], 1)
    image = torch.where(targets.known, targets.log_depth, _UNKNOWN)
    nearby = gather_neighbors(image, points, offsets)[..., 0] - log_depth[:, None]
    truth = nearby[:, len(offsets) // 2]
    tolerance = targets.tolerance.ravel()[points // image[0].numel()]

    same_cost = _compute_robust_cost(output.selected_offset - truth)
    other_cost = _compute_robust_cost(output.alternative_offset - truth)
    cost = other_cost.lerp(same_cost, output.selection_logit.detach().sigmoid())
    cost = cost + 0.2 * torch.minimum(same_cost, other_cost)
    cost = cost + _compute_selection_cost(output.selection_logit, same_cost, other_cost)
    selected = torch.where(output.selection_logit >= 0, output.selected_offset, output.alternative_offset)
    distance = ((selected[:, None] - nearby) ** 2 + (offsets**2).sum(1) * _PIXEL_PITCH**2 + 1e-12).amin(1).sqrt()
    cost = cost + 3 * _compute_robust_cost((distance - 0.002).relu())
    cost = cost + _compute_thin_structure_cost(output, inputs, truth, tolerance)
    confidence = _compute_confidence_cost(output.confidence_logit, distance / tolerance, (selected - truth) / tolerance)
    return cost * targets.supervised.ravel()[points] + 2 * confidence * targets.support.ravel()[points]


def compute_dead_channel_penalty(mean_preactivations: Tensor) -> Tensor:
    """Return a hinge penalty on channels whose mean pre-activation is below -1.5. Without it, whole levels die."""
    return (_MIN_PREACTIVATION - mean_preactivations).relu().mean()


def _compute_robust_cost(error: Tensor, unit: float = 0.0025) -> Tensor:
    """Concave, because L1 and L2 reward a point between two surfaces."""
    return (error.abs() / unit).log1p()


def _compute_selection_cost(logit: Tensor, first_cost: Tensor, second_cost: Tensor) -> Tensor:
    advantage = (second_cost - first_cost).detach()
    return F.softplus(-logit * advantage.sign()) * advantage.abs()


def _compute_confidence_cost(logit: Tensor, surface_distance: Tensor, error: Tensor) -> Tensor:
    """Distances are in tolerances. A point on the wrong side of an edge does no harm, but little good."""
    is_flying = ((surface_distance.detach() - 1) * 12).sigmoid()
    is_correct = (12 - error.detach().abs() * 6).sigmoid()
    return (1 - is_flying) * (0.2 + 0.8 * is_correct) * F.softplus(-logit) + is_flying * F.softplus(logit)


def _compute_gradient_loss(error: Tensor, targets: Targets, scale: int) -> Tensor:
    """Penalize errors in slope within surfaces, which shading reveals, across one point and two sensor pixels."""
    smooth = targets.supervised * (targets.edge_distance > 0) * (error.detach().abs() < 3 * targets.tolerance)
    costs = []
    for stride, unit in ((1, 6e-4 / scale), (2 * scale, 1e-3)):
        for values, mask in ((error, smooth), (error.mT, smooth.mT)):
            cost = _compute_robust_cost(values[..., stride:] - values[..., :-stride], unit)
            costs.append((cost * mask[..., stride:] * mask[..., :-stride]).sum())
    return torch.stack(costs).sum() / targets.total_weight / 2


def _compute_thin_structure_cost(
    output: RefinerOutput, inputs: RefinerInput, truth: Tensor, tolerance: Tensor
) -> Tensor:
    """A thin-structure point is useful if it is much closer to the truth than any confident point nearby."""
    sample_distances = (inputs.depth_differences - truth[:, None]).abs() + (inputs.confidence_logits < _CONFIDENT_LOGIT)
    own_distance = truth.abs() + (inputs.point_features[:, 2] < _CONFIDENT_LOGIT)
    gap_to_truth = sample_distances[:, SENSOR_SAMPLE_COUNT:].amin(1).minimum(own_distance).clamp(1e-6, 0.3)
    error = (output.thin_structure_offset - truth).abs()
    # Beside a noisy sensor's edges, such points would be speckle rather than structure.
    floor = _MISS_DISTANCE * (tolerance / 0.006).clamp(min=1) ** 2
    benefit = (gap_to_truth / (1.3 * error.detach() + floor)).log().clamp(0, 1.5)
    logit = output.thin_structure_logit
    cost = benefit * F.softplus(-logit) + 0.3 * (benefit == 0) * F.softplus(logit)
    return torch.addcmul(cost, (gap_to_truth / floor).log().clamp(0, 2), (error / 0.02).log1p())


def _find_surface(log_depth: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signed depth offset and the 3D distance to the closest of 25 true points around each pixel."""
    height, width = truth.shape[-2:]
    padded = F.pad(truth, (3, 3, 3, 3), value=_UNKNOWN)
    offset = log_depth - truth
    best = offset**2
    for y, x in [(y * step, x * step) for step in (1, 2, 3) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]:
        difference = log_depth - padded[..., 3 + y : 3 + y + height, 3 + x : 3 + x + width]
        squared = difference**2 + (y * y + x * x) * _PIXEL_PITCH**2
        offset = torch.where(squared < best, difference, offset)
        best = torch.minimum(squared, best)
    return offset, best.sqrt()
