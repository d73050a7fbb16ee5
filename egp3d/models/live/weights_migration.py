"""Reading formats 1 and 2 of `live` weights and checkpoints. The layers that they lack are added as identities."""

import numpy as np

from egp3d.models.live.config import NetworkConfig
from egp3d.utils.arrays import Array

_MIN_CONFIDENCE_LOGITS = {4: 1.7, 16: 2.3}  # by rate
_FORMAT_1_MIN_CONFIDENCE_LOGIT = 1.4
_MAX_REFINE_FRACTIONS = {4: 0.022, 16: 0.045}
_REFINER_WIDTHS = {4: 128, 16: 96}
_UNREACHABLE_COVERAGE = 2.0  # these networks fill only gaps up to two pixels wide
_GATE_COUNT = 8  # head channels that format 3 added


def infer_config(arrays: dict[str, Array], rate: int) -> NetworkConfig:
    """Return the configuration of one network's `arrays`, which these formats did not store."""
    return NetworkConfig(
        architecture="live",
        rate=rate,
        widths=tuple(len(arrays[f"trunk.{layer}.bias"]) for layer in ("stem", "to_half", "to_quarter")),
        refiner_width=_REFINER_WIDTHS[rate],
        max_refine_fraction=_MAX_REFINE_FRACTIONS[rate],
        min_confidence_logit=_MIN_CONFIDENCE_LOGITS[rate],
        min_coverage=_UNREACHABLE_COVERAGE,
        guide_radii=(1,),
    )


def migrate_arrays(
    arrays: dict[str, Array], rate: int, version: int, shapes: dict[str, tuple[int, ...]]
) -> dict[str, Array]:
    """Bring one network's parameters, and any optimizer state under `name/key`, to the current format."""
    if version == 1:
        arrays = _add_refiner({name: array for name, array in arrays.items() if "/" not in name}, rate, shapes)
    return {
        name: _append_zero_rows(array, _GATE_COUNT) if name.startswith("trunk.head.") and array.ndim else array
        for name, array in arrays.items()
    }


def _add_refiner(trunk: dict[str, Array], rate: int, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Add a refiner and per-point confidence that change nothing until they are trained."""
    rng = np.random.default_rng(0)
    refiner = {
        name: rng.normal(0, shape[-1] ** -0.5, shape) if name.startswith("refiner.layers.") else np.zeros(shape)
        for name, shape in shapes.items()
        if name.startswith("refiner.")
    }
    confidence_bias = np.full(rate, _MIN_CONFIDENCE_LOGITS[rate] - _FORMAT_1_MIN_CONFIDENCE_LOGIT)
    head = {
        "trunk.head.weight": _append_zero_rows(trunk["trunk.head.weight"], rate),
        "trunk.head.bias": np.append(trunk["trunk.head.bias"], confidence_bias),
    }
    return trunk | refiner | head


def _append_zero_rows(array: Array, row_count: int) -> Array:
    return np.concatenate([array, np.zeros((row_count, *array.shape[1:]), array.dtype)])
