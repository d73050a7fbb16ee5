"""The demo camera's time-of-flight sensor, in NumPy, so that the demo needs no torch."""

import numpy as np

from egp3d.utils.arrays import Array


def average_pool(image: Array, scale: int) -> Array:
    """Return the mean of each `scale` by `scale` block of the last two axes."""
    rows = sum((image[..., offset::scale, :] for offset in range(1, scale)), image[..., ::scale, :])
    return sum((rows[..., offset::scale] for offset in range(1, scale)), rows[..., ::scale]) / scale**2


class TimeOfFlightSensor:
    """It has mixed pixels, white noise that grows on dark and distant surfaces, and dropouts at edges."""

    UNIT_M = 0.0001

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def compute_returns(self, depth: Array, reflected: Array, scale: int) -> Array:
        """Return (H, W, 4): each pixel's depth, brightness, noise deviation and dropout probability.

        `depth` (metres) and `reflected` are (sH, sW). A mixed pixel weights its surfaces by their returned light.
        """
        depth = np.fmin(depth, 1e3)
        light = (reflected + 1e-6) / depth**2
        brightness = average_pool(light, scale)
        mixed_depth = average_pool(depth * light, scale) / brightness
        spread = np.abs(average_pool(depth * depth, scale) / average_pool(depth, scale) ** 2 - 1) ** 0.5
        deviation_m = mixed_depth * (0.0012 + 0.0008 / np.sqrt(brightness + 0.05))
        dropout = np.where(mixed_depth > 65535 * self.UNIT_M, 1, np.where(spread > 0.015, 0.3, 0.002))
        return np.stack([mixed_depth, brightness, deviation_m, dropout], -1, dtype=np.float32)

    def measure(self, returns: Array, bias_m: float = 0) -> tuple[Array, Array]:
        """Return raw depth and infrared, both (H, W) uint16, for the result of `compute_returns`."""
        depth, brightness, deviation_m, dropout = np.moveaxis(returns, -1, 0)
        depth = depth + bias_m + deviation_m * self._rng.standard_normal(depth.shape, np.float32)
        depth *= self._rng.random(depth.shape, np.float32) >= dropout
        return _to_uint16(depth / self.UNIT_M), _to_uint16(brightness * 900)


def _to_uint16(image: Array) -> Array:
    return np.asarray((image + 0.5).clip(0, 65535), np.uint16)
