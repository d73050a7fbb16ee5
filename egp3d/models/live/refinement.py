"""The refinement of uncertain points: where the refiner samples, and what its output means.

The formulas use operators alone, so that NumPy arrays and torch tensors both pass through them.
"""

from collections.abc import Callable
from typing import NamedTuple

from egp3d.utils.arrays import Values

REFINE_THRESHOLD = 3.5  # a point whose certainty logit is below this is refined
CERTAIN_LOGIT = 30.0  # the confidence of a measurement; a hole has its negative
BLOCK_SIZE = 8  # output pixels along a side of the squares that may each hold one thin-structure point

_RING = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_KNIGHT_MOVES = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if abs(x * y) == 2]
SENSOR_SAMPLE_COUNT = 1 + len(_RING) + len(_KNIGHT_MOVES)  # these come first; the rest are other output points
SAMPLE_COUNT = SENSOR_SAMPLE_COUNT + len(_RING) + 2 * len(_KNIGHT_MOVES)
POINT_FEATURE_COUNT = 5
MAX_SAMPLE_OFFSET = 8  # in output pixels


def get_sample_offsets(scale: int) -> list[tuple[int, int]]:
    """Return the rows and columns from a point to its samples, on the enlarged grid."""
    sensor_offsets = [(y * scale, x * scale) for y, x in [(0, 0), *_RING, *_KNIGHT_MOVES]]
    return [*sensor_offsets, *_RING, *_KNIGHT_MOVES, *[(3 * y, 3 * x) for y, x in _KNIGHT_MOVES]]


class RefinerInput(NamedTuple):
    """One row per point. The first three have one column per sample."""

    depth_differences: Values  # log depth, minus the point's
    confidence_logits: Values
    color_distances: Values  # L1 distance from the point's RGB
    point_features: Values  # gap to the alternative layer, selection margin, confidence, and y and x in the pixel


class RefinerOutput(NamedTuple):
    """One value per point. Offsets are in log depth, from the point's coarse depth."""

    selected_offset: Values
    alternative_offset: Values
    selection_logit: Values  # positive keeps the selected layer
    confidence_logit: Values
    thin_structure_offset: Values  # to a thin structure that the confident points have missed
    thin_structure_logit: Values  # positive outputs that point


def decode_refiner_output(outputs: Values, point_features: Values) -> RefinerOutput:
    """Decode the refiner's (N, 8) `outputs`."""
    selected, alternative, selection, selected_confidence, alternative_confidence = outputs.T[:5]
    thin_logit, thin_fraction, thin_residual = outputs.T[5:]
    gap, margin, confidence = point_features.T[:3]
    margin = margin + 2 * selection
    return RefinerOutput(
        selected_offset=expand_range(selected, 0.003),
        alternative_offset=expand_range(alternative, 0.003) + gap,
        selection_logit=margin,
        confidence_logit=confidence + selected_confidence * (margin >= 0) + alternative_confidence * (margin < 0),
        thin_structure_offset=expand_range(thin_residual, 0.01) + thin_fraction * gap,
        thin_structure_logit=2 * thin_logit - 3,
    )


def apply_refinement(
    output: RefinerOutput, min_confidence_logit: float, get_block_maximum: Callable[[Values], Values]
) -> tuple[Values, Values, Values]:
    """Return each point's change in log depth, whether it is kept, and its certainty logit.

    A structure too thin to measure would vanish with its unconfident points, so one point in each block stays.
    """
    thin_logit = output.thin_structure_logit
    is_thin = (thin_logit > 0) & (thin_logit == get_block_maximum(thin_logit))
    is_confident = (output.confidence_logit > min_confidence_logit) & ~is_thin
    keeps_layer = output.selection_logit >= 0
    offset = output.selected_offset * keeps_layer + output.alternative_offset * ~keeps_layer
    offset = offset * is_confident + output.thin_structure_offset * is_thin
    return offset, is_confident | is_thin, output.confidence_logit * is_confident


def expand_range(value: Values, unit: float) -> Values:
    """Linear with slope `unit` near zero, and quadratic beyond."""
    return value * (abs(value) + 1) * unit
