"""Finding flying pixels: those that a sensor places between two surfaces at a depth edge."""

import numpy as np

from egp3d.utils.arrays import Array

_MIN_STEP = 0.012  # in log depth; anything smaller may be noise
_RADIUS_PX = 3


def find_flying_pixels(depth: Array) -> Array:
    """Return the (H, W) mask of pixels that lie between two opposite neighbors and continue neither's surface.

    `depth` is in metres with NaN holes. Each side's slope is allowed for, so that surfaces at a grazing angle stay.
    A thin structure stays too, since it is in front of both its neighbors.
    """
    padded = np.pad(np.log(depth), _RADIUS_PX, constant_values=np.nan)
    log_depth = padded.ravel()
    width = padded.shape[1]
    flying = np.zeros(log_depth.shape, bool)
    for stride in (1, width - 1, width, width + 1):
        steps = log_depth[stride:] - log_depth[:-stride]
        is_large = np.abs(steps) > _MIN_STEP
        indices = np.flatnonzero(is_large[:-stride] & is_large[stride:]) + stride
        before, after = (steps[indices[:, None] + stride * np.array(side)] for side in ((-1, -2, -3), (0, 1, 2)))
        flying[indices[(before[:, 0] * after[:, 0] > 0) & _is_discontinuity(before) & _is_discontinuity(after)]] = True
    return flying.reshape(padded.shape)[_RADIUS_PX:-_RADIUS_PX, _RADIUS_PX:-_RADIUS_PX]


def _is_discontinuity(steps: Array) -> Array:
    """Whether the first of three steps is much larger than the slope that the other two show."""
    slope = np.nan_to_num(np.fmin(np.abs(steps[:, 1]), np.abs(steps[:, 2])))
    return np.asarray(np.abs(steps[:, 0]) > _MIN_STEP + 2 * slope)
