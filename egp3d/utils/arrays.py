"""Array types shared by the package."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from egp3d.errors import InputError

type Array = NDArray[Any]

# A number, a NumPy array or a torch tensor. Formulas on these are written once, and are
# compiled by Numba for the CPU and run by torch on a GPU.
type Values = Any


def as_readonly_array(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Return a read-only, contiguous array. It is a copy if the caller could still write to `values`."""
    is_readonly = isinstance(values, np.ndarray) and not values.flags.writeable
    return set_readonly(np.array(values, dtype, order="C", copy=None if is_readonly else True))


def set_readonly(array: Array) -> Array:
    """Mark `array` read-only in place, so that `as_readonly_array` does not copy it."""
    array.flags.writeable = False
    return array


def validate_finite(name: str, value: Any, dimensions: int = 0) -> Array:
    """Return `value` as a finite float64 array with `dimensions` axes, or raise `InputError` naming `name`."""
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if array.ndim != dimensions or not np.isfinite(array).all():
        expected = ("a finite number", "a list of finite numbers", "a matrix of finite numbers")[dimensions]
        raise InputError(f"{name} must be {expected}, with decimal points; it is {' '.join(str(value).split())[:60]}.")
    return array


def subsample_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` of `count` indices, in ascending order, from a fixed random seed."""
    if count <= max_count:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, max_count, replace=False))
