"""Finding the colour edges that correspond to depth edges."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from egp3d.calibration.depth_edges import DepthEdges
from egp3d.core.rig import Rig
from egp3d.utils.arrays import Array, subsample_indices

# Both radii are in pixels of the downscaled colour image.
SEARCH_RADIUS_PX = 18  # of the shift that all edge points share
_MATCH_RADIUS_PX = 8  # of each point's own search along its normal
_MAX_IMAGE_PIXELS = 520_000
_MAX_EDGE_POINTS = 2000
_CANDIDATES_PER_POINT = 3
_NOISE_GRADIENT = 2.0  # grey levels per pixel


class EdgeMatches(NamedTuple):
    """The candidate colour edges of N depth edge points. Lengths are in full-size colour pixels."""

    points: Array  # (N, 3) in the depth camera's frame, in metres
    pixels: Array  # (N, 2), as projected by the frame's rig
    normals: Array  # (N, 2), away from the foreground
    distances: Array  # (N, 3) from `pixels` to each candidate, along the normal
    strengths: Array  # (N, 3), summing to less than 1 for each point
    initial_distances: Array  # (N,) at which each search was centred

    @classmethod
    def concatenate(cls, parts: Sequence["EdgeMatches"]) -> "EdgeMatches":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


class EdgeSearch:
    """One frame's depth edges over its colour image, which is downscaled to about twice the depth resolution."""

    def __init__(self, rig: Rig, color: Array, edges: DepthEdges, extra_downscale: int = 1) -> None:
        pixels, normals = edges.project_to_color(rig)
        inside = np.flatnonzero(((pixels > 3) & (pixels < (rig.color.width - 4, rig.color.height - 4))).all(1))
        selected = inside[subsample_indices(len(inside), _MAX_EDGE_POINTS)]
        selected = selected[np.isfinite(normals[selected, 0])]
        self.edges = edges.select(selected)
        self.pixels = pixels[selected]
        self.normals = normals[selected]

        pixel_count = rig.color.width * rig.color.height
        downscale = max(rig.color.fx / rig.depth.fx / 2, np.sqrt(pixel_count / _MAX_IMAGE_PIXELS), 1)
        self.downscale = min(int(downscale + 0.75) * extra_downscale, rig.color.width, rig.color.height)
        width, height = rig.color.width // self.downscale, rig.color.height // self.downscale
        cropped = color[: height * self.downscale, : width * self.downscale]
        self._image = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)

    def compute_votes(self, displacements: Array, max_points: int) -> Array:
        """Score each further shift of the edge points, after their (N, 2) `displacements` in colour pixels.

        Returns:
            A square array over shifts of up to `SEARCH_RADIUS_PX`, indexed by y and x. Each entry sums, over the
            points, the agreement of the normal with the colour gradient, from -1 to 1. It is estimated from
            `max_points` of them.
        """
        selected = subsample_indices(len(self.pixels), max_points)
        positions = self._to_image_coordinates(displacements)[selected].round().astype(int)
        inside = ((positions >= 0) & (positions < self._image.shape[1::-1])).all(1)
        columns, rows = positions[inside].T
        x, y = self.normals[selected][inside].astype(np.float32).T
        cosine_windows, sine_windows = self._orientation_windows
        votes = np.einsum("n,nij->ij", x * x - y * y, cosine_windows[rows, columns])
        votes += np.einsum("n,nij->ij", 2 * x * y, sine_windows[rows, columns])
        return np.asarray(votes * (len(self.pixels) / max(len(selected), 1)))

    def find_matches(self, displacements: Array) -> EdgeMatches:
        """Return the strongest colour edges along each normal, around (N, 2) `displacements` in colour pixels."""
        gradients = self._sample_gradient_profiles(displacements)
        previous, current, following = gradients[:, :-2], gradients[:, 1:-1], gradients[:, 2:]
        peaks = np.where((current > previous) & (current >= following), current, 0)
        peak_indices = np.argsort(-peaks, 1)[:, :_CANDIDATES_PER_POINT]
        previous, current, following, peaks = (
            np.take_along_axis(values, peak_indices, 1) for values in (previous, current, following, peaks)
        )
        curvature = np.maximum(2 * current - previous - following, 1e-6)
        subpixel_offsets = (0.5 * (following - previous) / curvature).clip(-0.5, 0.5)
        initial_distances = (self.normals * displacements).sum(1)
        distances = (peak_indices - _MATCH_RADIUS_PX + subpixel_offsets) * self.downscale + initial_distances[:, None]
        strengths = peaks**2 / ((peaks**2).sum(1, keepdims=True) + _NOISE_GRADIENT**2)
        return EdgeMatches(self.edges.points, self.pixels, self.normals, distances, strengths, initial_distances)

    def _to_image_coordinates(self, displacements: Array) -> Array:
        return np.asarray((self.pixels + displacements + 0.5) / self.downscale - 0.5)

    @cached_property
    def _orientation_windows(self) -> list[Array]:
        """The cosine and sine of twice the gradient angle, damped where it is locally weak, as a window per pixel."""
        dx, dy = (cv2.Sobel(self._image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        channel_mean = np.full((1, 3), 1 / 3)
        xx, yy, xy = (cv2.transform(product, channel_mean) for product in (dx * dx, dy * dy, dx * dy))
        gain = 1 / (xx + yy + cv2.blur(xx + yy, (9, 9)) + _NOISE_GRADIENT**2)
        window_shape = (2 * SEARCH_RADIUS_PX + 1,) * 2
        return [
            sliding_window_view(np.pad(image, SEARCH_RADIUS_PX), window_shape)
            for image in ((xx - yy) * gain, 2 * xy * gain)
        ]

    def _sample_gradient_profiles(self, displacements: Array) -> Array:
        """Return the magnitude of the colour gradient along each normal, averaged over three parallel lines."""
        normal_offsets = np.arange(-_MATCH_RADIUS_PX - 2, _MATCH_RADIUS_PX + 3)[:, None, None]
        tangent_offsets = np.array([-1.3, 0, 1.3])[:, None]
        normals = self.normals[:, None, None]
        tangents = normals[..., ::-1] * (-1, 1)
        centers = self._to_image_coordinates(displacements)[:, None, None]
        positions = centers + normals * normal_offsets + tangents * tangent_offsets
        u, v = np.moveaxis(positions.reshape(len(positions), -1, 2).astype(np.float32), -1, 0)
        colors = cv2.remap(self._image, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        profiles = colors.reshape(*positions.shape[:3], 3).mean(2, dtype=np.float32)
        differences = (profiles[:, 2:] - profiles[:, :-2]) / 2
        return np.asarray(np.sqrt(np.einsum("nij,nij->ni", differences, differences) / 3))
