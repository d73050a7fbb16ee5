"""Which keyframes see each vertex, and the vertices' colors."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import cKDTree

from egp3d.fusion.view import View
from egp3d.geometry.transforms import apply_transform
from egp3d.utils.arrays import Array

_MAX_DEPTH_ERROR, _MIN_COSINE = 0.015, 0.15
_MIN_SHARED_VERTEX_COUNT = 100
_MAX_STATIC_DEVIATION = 0.025
_USABLE_LEVELS = 15, 245  # clipped levels say nothing about exposure


class Visibility(NamedTuple):
    indices: Array  # of the vertices whose depth the view confirms
    points: Array  # those vertices, in the view's frame
    cosines: Array  # of their angles of incidence
    pixels: tuple[Array, Array]  # their rows and columns


def find_visible_vertices(vertices: Array, normals: Array, view: View, world_from_camera: Array) -> Visibility:
    directions = world_from_camera[:3, 3].astype(np.float32) - vertices
    cosines = np.einsum("ij,ij->i", directions, normals) / np.sqrt(np.einsum("ij,ij->i", directions, directions))
    indices = np.flatnonzero(cosines > _MIN_COSINE)
    points = apply_transform(np.linalg.inv(world_from_camera), vertices[indices])
    pixels = np.rint(view.camera.project(points))
    selection = np.flatnonzero(((pixels >= 0) & (pixels < view.depth.shape[::-1])).all(1))
    columns, rows = pixels[selection].astype(int).T
    is_confirmed = np.abs(view.depth[rows, columns] / points[selection, 2] - 1) < _MAX_DEPTH_ERROR
    selection = selection[is_confirmed]
    indices = indices[selection]
    return Visibility(indices, points[selection], cosines[indices], (rows[is_confirmed], columns[is_confirmed]))


def compute_vertex_colors(vertices: Array, normals: Array, views: Iterable[tuple[View, Array]]) -> Array:
    """Return (N, 3) uint8 RGB, blended from each view and its world_from_camera.

    Each view gets the gain per channel that matches it to the blend so far. The result has the views' median exposure.
    """
    sums, weights = np.zeros((len(vertices), 3), np.float32), np.zeros(len(vertices), np.float32)
    gains, first_view = [], None
    for view, world_from_camera in views:
        indices, points, cosines, pixels = find_visible_vertices(vertices, normals, view, world_from_camera)
        columns, rows = np.nan_to_num(view.frame.rig.project_to_color(points)).T
        colors = np.column_stack(
            [
                map_coordinates(channel, (rows, columns), np.float32, order=1, mode="nearest")
                for channel in np.moveaxis(view.frame.color, -1, 0)
            ]
        )
        # Near a silhouette, an error in pose or calibration picks up the background's color.
        is_interior = view.colored_mask & view.filter.left_links & view.filter.upper_links
        interior_mask = cv2.erode(is_interior.astype(np.uint8), np.ones((3, 3), np.uint8))
        weight = cosines**4 / points[:, 2] ** 2 * view.colored_mask[pixels] * (interior_mask[pixels] + 0.02)
        is_shared = (weights[indices] > 0) & (interior_mask[pixels] > 0)
        is_shared &= _is_well_exposed(colors)
        first_view = first_view or view
        gain = _estimate_static_gain(view, first_view)
        if gain is None and is_shared.sum() >= _MIN_SHARED_VERTEX_COUNT:
            shared = indices[is_shared]
            gain = np.median(sums[shared] / weights[shared, None] / colors[is_shared], axis=0)
        gain = np.ones(3) if gain is None else gain
        gains.append(gain)
        sums[indices] += weight[:, None] * colors * gain
        weights[indices] += weight
    is_colored = weights > 0
    if not is_colored.any():
        return np.full(vertices.shape, 128, np.uint8)
    colors = sums / np.maximum(weights, 1e-30)[:, None] / np.median(gains, axis=0)
    tree = cKDTree(vertices[is_colored], balanced_tree=False)
    colors[~is_colored] = colors[is_colored][tree.query(vertices[~is_colored], eps=0.5)[1]]
    return np.asarray(colors.round().clip(0, 255), np.uint8)


def _estimate_static_gain(view: View, first_view: View) -> Array | None:
    """Return the gain from the background if the camera has not moved, and otherwise None.

    On a turntable the object's shading changes as it turns, and would be taken for a change of exposure.
    """
    first_colors, colors = (each.color[::4, ::4] for each in (first_view, view))
    is_same_depth = np.abs(view.depth[::4, ::4] / first_view.depth[::4, ::4] - 1) < _MAX_DEPTH_ERROR
    mask = is_same_depth & _is_well_exposed(first_colors) & _is_well_exposed(colors)
    if mask.sum() < 0.3 * np.isfinite(view.depth[::4, ::4]).sum() + 1:
        return None
    ratios = first_colors[mask] / colors[mask]
    gain = np.median(ratios, axis=0)
    return gain if np.median(np.abs(ratios / gain - 1)) < _MAX_STATIC_DEVIATION else None


def _is_well_exposed(colors: Array) -> Array:
    return np.asarray(((colors > _USABLE_LEVELS[0]) & (colors < _USABLE_LEVELS[1])).all(-1))
