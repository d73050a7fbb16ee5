"""Mapping depth, and differences in depth, to colours."""

from typing import NamedTuple

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.utils.arrays import Array

_TURBO_BGR = cv2.applyColorMap(np.linspace(240, 20, 256).astype(np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3)

# (256, 3) uint8 RGB lookup tables.
DEPTH_COLORMAP = _TURBO_BGR[:, ::-1].copy()
DIVERGING_COLORMAP = np.column_stack(
    [
        np.interp(np.arange(256), [0, 127.5, 255], channel)
        for channel in zip((35, 95, 215), (228, 228, 228), (205, 45, 40), strict=True)
    ]
).astype(np.uint8)


class ColorScale(NamedTuple):
    """The legend of a colour-mapped image or cloud."""

    colormap: Array
    low: float
    high: float
    unit: str


def compute_depth_range(frame: Frame) -> tuple[float, float]:
    """Return the 2nd and 98th percentiles of the frame's depth, in metres."""
    return compute_percentile_range(frame.depth[::4, ::4])


def compute_percentile_range(depth_m: Array) -> tuple[float, float]:
    """Return the 2nd and 98th percentiles of the finite values. The range is never empty."""
    depth_m = depth_m[np.isfinite(depth_m)]
    near_m, far_m = np.percentile(depth_m, [2, 98]) if len(depth_m) else (0.5, 2.0)
    return float(near_m), float(max(far_m, near_m * 1.01))


def apply_colormap(values: Array, colormap: Array, low: float, high: float) -> Array:
    """Map (...) values to (..., 3) uint8 RGB. Values outside `low` to `high` are clipped, and NaN is black."""
    indices = np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    return np.asarray(np.take(colormap, indices, 0) * np.isfinite(values)[..., None])


def apply_depth_colormap(depth: Array, span: tuple[float, float]) -> Array:
    """Map depth to red at `span[0]` through to blue at `span[1]`. Holes are black."""
    return apply_colormap(depth, DEPTH_COLORMAP, *span)
