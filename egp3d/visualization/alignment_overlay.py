"""Images of depth over colour, for judging their alignment by eye."""

from dataclasses import replace

import cv2
import numpy as np

from egp3d.calibration.edge_fit import classify_edges
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.core.rig import Rig
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import apply_depth_colormap, compute_depth_range

OVERLAY_STYLES = {"outlines": "Depth edges", "blend": "Blend", "edges": "Both"}  # to the label in the window
AGREEING_RGB = (0, 255, 170)
DISAGREEING_RGB = (255, 70, 40)
_COLOR_EDGE_RGB = (150, 150, 190)
_MAX_WIDTH_PX = 1400


def downscale_image(image: Array, max_width: int = _MAX_WIDTH_PX) -> Array:
    """Return a copy of `image`, reduced by an integer factor to at most `max_width` pixels wide."""
    factor = -(-image.shape[1] // max_width)
    return cv2.resize(image, [max(side // factor, 1) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)


def render_alignment_overlay(frame: Frame, style: str) -> Array:
    """Return an RGB image from the colour camera's viewpoint, in one of `OVERLAY_STYLES`.

    "outlines" draws the foreground depth edges on the colour image, coloured by whether each lies on a colour edge.
    "edges" draws them on the colour image's own edges, and "blend" tints the image by depth.
    """
    image = downscale_image(frame.color)
    rig = replace(frame.rig, color=frame.rig.color.resize(*image.shape[1::-1]))
    if style == "blend":
        return _blend_depth(image, frame, rig)
    if style == "edges":
        color_edge_mask = cv2.Canny(cv2.GaussianBlur(image, (0, 0), 1), 25, 70, L2gradient=True) > 0
        image //= 5
        image[color_edge_mask] = _COLOR_EDGE_RGB
    line_width = 3 if style == "outlines" and image.shape[1] > 900 else 1
    edges, agreement_mask = classify_edges(frame)
    for mask, color in (~agreement_mask, DISAGREEING_RGB), (agreement_mask, AGREEING_RGB):
        points, tangent_points = edges.select(mask)
        segments = np.vstack([points + (tangent_points - points) * step for step in np.linspace(-0.8, 0.8, 9)])
        image[_splat_points(rig, segments, np.ones(len(segments)), line_width) > 0] = color
    return image


def _blend_depth(image: Array, frame: Frame, rig: Rig) -> Array:
    cloud = PointCloud.from_frame(frame)
    points = cloud.points[cloud.colored]
    inverse_depth = _splat_points(rig, points, 1 / points[:, 2], int(rig.color.fx / rig.depth.fx + 1) | 1)
    mask = inverse_depth > 0
    tint = apply_depth_colormap(1 / np.where(mask, inverse_depth, np.nan), compute_depth_range(frame))
    return cv2.copyTo(cv2.addWeighted(image, 0.55, tint, 0.45, 0), mask.astype(np.uint8), image)


def _splat_points(rig: Rig, points: Array, values: Array, size_px: int) -> Array:
    """Draw positive `values` at (N, 3) depth-camera `points` as squares, on a zeroed colour-sized image."""
    layer = np.zeros((rig.color.height, rig.color.width), np.float32)
    pixels = np.nan_to_num(rig.project_to_color(points), nan=-1).round()
    inside = ((pixels >= 0) & (pixels < layer.shape[::-1])).all(1)
    columns, rows = pixels[inside].astype(int).T
    layer[rows, columns] = values[inside]
    return cv2.dilate(layer, np.ones((size_px, size_px), np.uint8))
