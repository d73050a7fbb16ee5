"""Image filters that stop at depth discontinuities."""

import numpy as np

from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile

_MIN_DISCONTINUITY = 0.018  # in log depth
_MIN_WEIGHT = 0.05
_MAX_SLOPE = 4.5  # tangent of the largest angle of incidence that counts as a continuous surface


class SurfaceFilter:
    """Filters for images on the grid of `depth`. NaN marks missing values, in inputs and outputs."""

    def __init__(self, depth: Array, focal_length_px: float) -> None:
        log_depth = np.log(depth)
        threshold = max(_MIN_DISCONTINUITY, _MAX_SLOPE / focal_length_px)
        # True where a pixel lies on the same surface as its left or upper neighbor.
        self.left_links = np.abs(np.diff(log_depth, axis=1, prepend=np.float32(np.nan))) < threshold
        self.upper_links = np.abs(np.diff(log_depth, axis=0, prepend=np.float32(np.nan))) < threshold

    def blur(self, image: Array, sigma_px: float) -> Array:
        """Return the normalized convolution of `image` with an exponential kernel of deviation `sigma_px`."""
        decay = np.float32(1 + (1 - np.sqrt(1 + 2 * sigma_px**2)) / sigma_px**2)
        valid_mask = np.isfinite(image)
        layers = np.stack([np.where(valid_mask, image, 0), valid_mask], -1, dtype=np.float32)
        _filter_columns(layers, self.upper_links, decay)
        _filter_columns(layers.transpose(1, 0, 2), self.left_links.T, decay)
        return np.asarray(layers[..., 0] / np.where(layers[..., 1] > _MIN_WEIGHT, layers[..., 1], np.nan))

    def compute_gradient(self, image: Array, sigma_px: float) -> tuple[Array, Array]:
        """Return the smoothed derivatives of `image` by column and by row."""
        by_column, by_row = np.full((2, *image.shape), np.nan, np.float32)
        links = self.left_links[:, 1:-1] & self.left_links[:, 2:]
        by_column[:, 1:-1] = np.where(links, (image[:, 2:] - image[:, :-2]) / 2, np.nan)
        links = self.upper_links[1:-1] & self.upper_links[2:]
        by_row[1:-1] = np.where(links, (image[2:] - image[:-2]) / 2, np.nan)
        return (self.blur(by_column, sigma_px), self.blur(by_row, sigma_px)) if sigma_px else (by_column, by_row)

    def compute_normals(self, depth: Array, rays: Array, sigma_px: float) -> Array:
        """Return (H, W, 3) unit normals, facing the camera, for `depth` along the (2, H, W) `rays`."""
        x, y = rays
        by_column, by_row = self.compute_gradient(1 / depth, sigma_px)
        # On the plane n . p = 1, inverse depth is linear in the ray (x, y, 1), with the coefficients n.
        normal_x, normal_y = by_column / np.gradient(x, axis=1), by_row / np.gradient(y, axis=0)
        normal_z = 1 / depth - normal_x * x - normal_y * y
        length = np.sqrt(normal_x**2 + normal_y**2 + normal_z**2)
        return np.asarray(np.stack([normal_x, normal_y, normal_z], -1) / -length[..., None])


@jit_compile
def _filter_columns(layers: Array, links: Array, decay: np.float32) -> None:
    """Convolve each column of the (H, W, 2) `layers` in place, by one causal and one anticausal recursion."""
    height, width = links.shape
    for row in range(1, height):
        for column in range(width):
            gain = decay * links[row, column]
            layers[row, column, 0] += gain * layers[row - 1, column, 0]
            layers[row, column, 1] += gain * layers[row - 1, column, 1]
    for row in range(height - 2, -1, -1):
        for column in range(width):
            gain = decay * links[row + 1, column]
            for layer in range(2):
                causal = layers[row, column, layer]
                layers[row, column, layer] = causal + gain * (layers[row + 1, column, layer] - gain * causal)
