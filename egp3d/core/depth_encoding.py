"""Conversion between depth in metres and the 16-bit values that sensors and image files use."""

import numpy as np

from egp3d.utils.arrays import Array

MILLIMETER = 0.001
SATURATED_VALUE = 65535  # like 0, it marks a pixel without depth
MAX_DEPTH_VALUE = SATURATED_VALUE - 1


def encode_depth(depth_m: Array, unit_m: float) -> Array:
    """Round depth in metres to uint16 multiples of `unit_m`. Holes and depth beyond the 16-bit range become 0."""
    values = np.round(depth_m / unit_m)
    max_value = SATURATED_VALUE if _is_full_range_unit(unit_m) else MAX_DEPTH_VALUE
    return np.where((values > 0) & (values <= max_value), values, 0).astype(np.uint16)


def decode_depth(values: Array, unit_m: float) -> Array:
    """Convert multiples of `unit_m` to float32 metres. The values 0 and 65535 give 0, which marks a hole."""
    depth_m = values.astype(np.float32)
    if not _is_full_range_unit(unit_m):
        depth_m[depth_m == SATURATED_VALUE] = 0
    depth_m *= np.float32(unit_m)
    return depth_m


def choose_depth_unit(depth_m: Array, preferred_unit_m: float) -> float:
    """Return `preferred_unit_m`, or the smallest larger unit at which all of `depth_m` fits in 16 bits."""
    max_depth_m = float(np.fmax.reduce(depth_m, axis=None, initial=0))
    if round(max_depth_m / preferred_unit_m) <= MAX_DEPTH_VALUE:
        return preferred_unit_m
    return max_depth_m / MAX_DEPTH_VALUE


def _is_full_range_unit(unit_m: float) -> bool:
    """Whether `unit_m` is a float32 depth divided by 65535, in which case that value is a measurement.

    Files from egp3d 0.4.0 have such a unit when their depth did not fit the default one. No sensor does.
    """
    is_quotient = float(np.float32(unit_m * SATURATED_VALUE)) / SATURATED_VALUE == unit_m
    return is_quotient and float(np.float32(unit_m)) != unit_m
