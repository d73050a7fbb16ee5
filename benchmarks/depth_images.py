"""Pinhole geometry and depth image operations for the scorers, which stay independent of the code that they score."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Pinhole(NamedTuple):
    """Intrinsics in pixels. Integer coordinates are pixel centers."""

    fx: float
    fy: float
    cx: float
    cy: float

    def resize(self, scale: float) -> "Pinhole":
        return Pinhole(self.fx * scale, self.fy * scale, (self.cx + 0.5) * scale - 0.5, (self.cy + 0.5) * scale - 0.5)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """Return (N, 3) camera-frame points for the finite pixels of (H, W) depth."""
        rows, columns = np.nonzero(np.isfinite(depth))
        z = depth[rows, columns]
        return np.c_[(columns - self.cx) / self.fx * z, (rows - self.cy) / self.fy * z, z]

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return (N, 2) pixel coordinates for (N, 3) camera-frame points."""
        return points[:, :2] / points[:, 2:] * (self.fx, self.fy) + (self.cx, self.cy)


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Replace each NaN with the nearest valid pixel."""
    nearest_indices = ndimage.distance_transform_edt(np.isnan(depth), return_distances=False, return_indices=True)
    return depth[tuple(nearest_indices)]


def compute_relative_span(depth: np.ndarray) -> np.ndarray:
    """Return the depth range of each 3x3 neighborhood, divided by the depth at its center."""
    return (ndimage.maximum_filter(depth, 3) - ndimage.minimum_filter(depth, 3)) / depth


def repeat_pixels(image: np.ndarray, scale: int) -> np.ndarray:
    return image.repeat(scale, 0).repeat(scale, 1)
