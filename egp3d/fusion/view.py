"""A frame prepared for registration."""

from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.fusion.surface_filter import SurfaceFilter
from egp3d.utils.arrays import Array, subsample_indices

_MAX_PIXEL_COUNT = 130_000  # larger depth images are binned
_NORMAL_SIGMA_PX = 1.6
_INTENSITY_OFFSET = 12.0  # bounds the noise of the logarithm in dark pixels
_MIN_TEXTURE_CONTRAST = 0.025  # in log intensity
_BAND_SIGMAS_PX = ((0.7, 7.0), (3.5, 20.0))  # pass bands of the fine and the coarse intensity

# Channels of `View.maps`. An intensity is followed by its derivatives by column and by row.
DEPTH, NORMAL, FINE_INTENSITY, COARSE_INTENSITY = 0, 1, 4, 7
CHANNEL_COUNT = 10


class View:
    """Depth, normals and band-passed log intensity on the depth grid.

    The band-pass removes exposure and most of the shading, which on a turntable does not move with the object.
    """

    def __init__(self, frame: Frame) -> None:
        binning = int(np.ceil(np.sqrt(frame.depth.size / _MAX_PIXEL_COUNT)))
        self.frame = frame = frame.binned(binning)
        self.camera = frame.rig.depth
        footprint_px = frame.rig.color.fx / self.camera.fx
        box_size = 2 * int(footprint_px / 2) + 1
        cloud = PointCloud.from_frame(replace(frame, color=cv2.blur(frame.color, (box_size, box_size))))
        assert cloud.mask is not None and cloud.colored is not None
        self.depth = cloud.to_depth_image()
        self.filter = SurfaceFilter(self.depth, self.camera.fx)
        self.color = cloud.to_color_image()
        self.colored_mask = np.zeros_like(cloud.mask)
        self.colored_mask[cloud.mask] = cloud.colored

    @cached_property
    def points(self) -> Array:
        """(H, W, 3) camera-frame points."""
        return self.camera.unproject(self.depth)

    @cached_property
    def _intensity(self) -> Array:
        gray = cv2.cvtColor(self.color, cv2.COLOR_RGB2GRAY).astype(np.float32)
        return np.where(self.colored_mask, np.log(gray + _INTENSITY_OFFSET), np.nan)

    @cached_property
    def maps(self) -> Array:
        """(H, W, CHANNEL_COUNT) float32, with NaN where a value is missing."""
        maps = np.empty((*self.depth.shape, CHANNEL_COUNT), np.float32)
        maps[..., DEPTH] = self.depth
        maps[..., NORMAL : NORMAL + 3] = self.filter.compute_normals(
            self.depth, self.camera.get_rays(), _NORMAL_SIGMA_PX
        )
        for channel, (low, high) in zip((FINE_INTENSITY, COARSE_INTENSITY), _BAND_SIGMAS_PX, strict=True):
            band = self.filter.blur(self._intensity, low) - self.filter.blur(self._intensity, high)
            band[~self.colored_mask] = np.nan
            maps[..., channel] = band
            maps[..., channel + 1], maps[..., channel + 2] = self.filter.compute_gradient(band, 0)
        return maps

    def has_texture(self, mask: Array) -> bool:
        """Whether the pixels of `mask` vary more than the shading of a smooth, plain surface: a cubic in position."""
        mask = mask & self.colored_mask & self.filter.left_links & self.filter.upper_links
        indices = np.flatnonzero(cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8)))
        indices = indices[subsample_indices(len(indices), 2000)]
        if len(indices) < 100:
            return False
        points = self.points.reshape(-1, 3)[indices].astype(float)
        factors = np.vstack([np.ones(len(points)), (points - points.mean(0)).T / points.std(0).max()])
        basis = factors[list(combinations_with_replacement(range(4), 3))].prod(1).T
        intensity = self.filter.blur(self._intensity, 1.0).ravel()[indices]
        residuals = intensity - basis @ np.linalg.lstsq(basis, intensity)[0]
        return bool(np.quantile(np.abs(residuals), 0.98) > _MIN_TEXTURE_CONTRAST)

    def get_samples(self, mask: Array, max_count: int) -> Array:
        """Return (N, 2 + CHANNEL_COUNT) for pixels of `mask` that have a normal: x and y in meters, then `maps`."""
        indices = np.flatnonzero(mask & np.isfinite(self.maps[..., NORMAL]))
        indices = indices[subsample_indices(len(indices), max_count)]
        return np.hstack([self.points.reshape(-1, 3)[indices, :2], self.maps.reshape(-1, CHANNEL_COUNT)[indices]])
