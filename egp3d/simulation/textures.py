"""Generated textures, as square uint8 RGB images."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from egp3d.utils.arrays import Array

TEXTURE_SIZE_PX = 256
_Y, _X = np.mgrid[:TEXTURE_SIZE_PX, :TEXTURE_SIZE_PX].astype(np.float32) / TEXTURE_SIZE_PX


def colorize_pattern(pattern: Array, first: ArrayLike, second: ArrayLike) -> Array:
    """Blend two colours by a pattern that runs from 0 to 1."""
    ramp = np.linspace(np.asarray(first, float), np.asarray(second, float), 256).clip(0, 255).astype(np.uint8)
    levels: Array = (pattern.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    return np.take(ramp, levels, 0)


def make_smooth_noise(rng: np.random.Generator, across: int, down: int) -> Array:
    """Smooth noise with about that many blotches each way."""
    return cv2.resize(
        rng.random((down, across), np.float32), (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX), interpolation=cv2.INTER_CUBIC
    )


def make_checker_pattern(across: int, down: int) -> Array:
    """Squares, or stripes if one count is 1."""
    return np.asarray(((_X * across).astype(np.uint8) + (_Y * down).astype(np.uint8)) & 1)


def make_dot_pattern(count: int, radius: float) -> Array:
    return np.asarray((_X * count % 1 - 0.5) ** 2 + (_Y * count % 1 - 0.5) ** 2 < radius**2)
