"""Finding the Canny edges in the color image that belong to an object's outline."""

import cv2
import numpy as np
from scipy import ndimage

from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.geometry.concave_hull import compute_concave_hull
from egp3d.utils.arrays import Array

MIN_OUTLINE_POINTS = 20
# The offset of an object's edge from the hull of its measured points, in depth pixels. Outward is positive.
_MIN_OFFSET = -0.5
_MAX_OFFSET = 2.4
_EXPECTED_OFFSET = 0.8


def get_depth_pixel_size(rig: Rig) -> float:
    """Return the width of a depth pixel, in color pixels."""
    return rig.color.fx / rig.depth.fx


def find_outline_edges(frame: Frame, points: Array, inset: float = 0) -> tuple[Array, Array]:
    """Return the hull of (N, 3) depth-frame `points`, and the edges along it, each as (M, 2) color pixels.

    The edges are moved inward by `inset` depth pixels. The paper assumes one object on a plain background. Here an edge
    counts only if it is parallel to the hull, is the best candidate there, and continues its neighbors, which excludes
    texture, shadows and other objects.
    """
    rig = frame.rig
    pixel_size = get_depth_pixel_size(rig)
    pixels = rig.project_to_color(points)
    is_visible = ((pixels > 0) & (pixels < (rig.color.width - 1, rig.color.height - 1))).all(1)
    if is_visible.sum() < MIN_OUTLINE_POINTS:
        return np.zeros((0, 2)), np.zeros((0, 2))
    hull_indices = np.flatnonzero(is_visible)[compute_concave_hull(pixels[is_visible])]
    closed_indices = np.append(hull_indices, hull_indices[0])
    color_outline, depth_outline = _resample_outline(
        pixels[closed_indices], rig.depth.project(points[closed_indices]), spacing_px=max(pixel_size / 2, 1)
    )
    tangents = ndimage.gaussian_filter1d(color_outline, 3, axis=0, order=1, mode="wrap")
    normals = tangents[:, ::-1] * (1, -1) / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9)  # outward

    edge_pixels, is_valid = _search_along_normals(frame.color, color_outline, normals, pixel_size)
    # At the border of the depth image, the object is cropped and has no edge.
    is_valid &= ((depth_outline > 2) & (depth_outline < (rig.depth.width - 3, rig.depth.height - 3))).all(1)
    median_pixels = ndimage.median_filter(edge_pixels, (7, 1), mode="wrap")
    is_valid &= np.abs(((edge_pixels - median_pixels) * normals).sum(1)) < 0.35 * pixel_size + 0.3
    is_valid &= ndimage.uniform_filter1d(is_valid.astype(float), 9, mode="wrap") > 0.6
    return pixels[hull_indices], (edge_pixels - inset * pixel_size * normals)[is_valid]


def _resample_outline(color_corners: Array, depth_corners: Array, spacing_px: float) -> tuple[Array, Array]:
    """Sample one closed polygon in both images, at equal arc lengths in the color image."""
    arc_lengths = np.append(0, np.linalg.norm(np.diff(color_corners, axis=0), axis=1).cumsum())
    sample_lengths = np.arange(0, arc_lengths[-1], spacing_px)

    def resample(corners: Array) -> Array:
        return np.column_stack([np.interp(sample_lengths, arc_lengths, coordinates) for coordinates in corners.T])

    return resample(color_corners), resample(depth_corners)


def _search_along_normals(image: Array, outline: Array, normals: Array, pixel_size: float) -> tuple[Array, Array]:
    """Return the best edge pixel on each of the (M, 2) normals, and an (M,) mask of those that have any."""
    offsets = np.arange(_MIN_OFFSET * pixel_size - 0.5, _MAX_OFFSET * pixel_size + 0.5, 0.25)
    candidates = (outline[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    blurred = cv2.GaussianBlur(image, (0, 0), max(0.3 * pixel_size, 0.7))
    sobel_x = cv2.Sobel(blurred, cv2.CV_16S, 1, 0)
    sobel_y = cv2.Sobel(blurred, cv2.CV_16S, 0, 1)
    canny = cv2.dilate(cv2.Canny(sobel_x, sobel_y, 12, 30, L2gradient=True), np.ones((3, 3), np.uint8))

    is_on_edge = _sample_bilinear(canny, candidates)[..., 0] > 127
    gradient_x = _sample_bilinear(sobel_x, candidates)
    gradient_y = _sample_bilinear(sobel_y, candidates)
    contrast = np.linalg.norm(gradient_x * normals[:, :1, None] + gradient_y * normals[:, 1:, None], axis=-1)
    is_parallel = contrast > 0.8 * np.sqrt((gradient_x * gradient_x + gradient_y * gradient_y).sum(-1))
    is_peak = contrast == ndimage.maximum_filter1d(contrast, 5, axis=1)
    is_peak[:, [0, -1]] = False
    prior = np.exp(-0.5 * (offsets / pixel_size - _EXPECTED_OFFSET) ** 2)
    scores = contrast**0.3 * prior * (is_peak & is_parallel & is_on_edge)
    scores *= np.where(offsets < 0.3 * pixel_size, 0.65, 1)  # an edge on the measured pixels is often texture
    return candidates[np.arange(len(candidates)), scores.argmax(1)], scores.max(1) > 0


def _sample_bilinear(image: Array, pixels: Array) -> Array:
    """Sample an (H, W) or (H, W, C) image at (M, K, 2) pixels, as (M, K, C) float32."""
    channels = np.atleast_3d(image).transpose(2, 0, 1)
    return np.stack([ndimage.map_coordinates(channel, pixels.T[::-1], np.float32, 1).T for channel in channels], -1)
