"""Morphological operations on images."""

import cv2
import numpy as np

from egp3d.utils.arrays import Array


def dilate(image: Array, radius: int) -> Array:
    """Return the maximum of an (H, W) image over a square window that extends `radius` pixels each way."""
    return cv2.dilate(image, np.ones((2 * radius + 1,) * 2, np.uint8))
