"""The light that shades clouds and depth images. It is fixed in the sensor's frame, above and left of the sensor."""

import numpy as np

from egp3d.utils.arrays import Array

LIGHT_DIRECTION = np.array([-0.42, -0.52, -0.74], np.float32)  # unit vector from a surface to the light
_CLAY_RGB = np.array([0.89, 0.88, 0.86], np.float32)

# Raises black to dark grey, so that dark surfaces show their shading and differ from the background.
_LIFTED_INTENSITIES = (0.3 + 0.7 * np.linspace(0, 1, 256) ** 0.8).astype(np.float32)


def compute_brightness(cosine: Array) -> Array:
    """Return the brightness, from 0.15 to 1, for the cosine between a normal and `LIGHT_DIRECTION`."""
    return np.asarray(0.15 + 0.85 * (0.33 + 0.67 * cosine).clip(0, 1))


def shade_clay(brightness: Array) -> Array:
    """Return (..., 3) float32 RGB from 0 to 1, for a surface of uniform colour."""
    return np.asarray(brightness[..., None] * _CLAY_RGB)


def shade_colors(colors: Array, brightness: Array) -> Array:
    """Return (..., 3) float32 RGB from 0 to 1, for a camera's uint8 RGB `colors`."""
    return np.asarray(np.take(_LIFTED_INTENSITIES, colors) * brightness[..., None])


def shade_mapped_colors(colors: Array, brightness: Array) -> Array:
    """Like `shade_colors`, for the colours of a colormap. They keep their hue and saturation, to match the legend."""
    return np.asarray(colors * ((0.2 + 0.8 * brightness) / np.float32(255))[..., None])
