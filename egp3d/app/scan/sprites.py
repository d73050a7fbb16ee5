"""What the Scan tab's 3D view draws, turned so that the support is level."""

from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtGui import QColor
from scipy.spatial.transform import Rotation

from egp3d.app import theme
from egp3d.utils.arrays import Array, subsample_indices
from egp3d.visualization.point_sprites import PointSprites

if TYPE_CHECKING:
    from egp3d.fusion.result import ScanResult
    from egp3d.workflows.scan_session import ScanPreview

_MAX_POINT_COUNT = 150_000
_RING_RADIUS_RATIO, _PATH_RADIUS_RATIO = 1.7, 2.2  # to the object's radius
_DOTS_PER_SECTOR, _PATH_DOT_COUNT = 8, 1500
_LIGHT_DIRECTION = np.array([-0.3, -0.8, -0.52])


def build_preview_sprites(preview: ScanPreview) -> PointSprites:
    """Return the model, the camera's path, and a ring that marks the seen and the unseen sides."""
    indices = subsample_indices(len(preview.points), _MAX_POINT_COUNT)
    spacing_m = preview.spacing_m * np.sqrt(len(preview.points) / len(indices))
    layers = [(preview.points[indices], preview.colors[indices], 1.3 * spacing_m)]
    path = preview.camera_path
    if preview.subject is not None and preview.coverage is not None:
        center, radius_m = preview.coverage.center, preview.subject.radius_m
        path = center + (path - center) * _PATH_RADIUS_RATIO * radius_m / np.linalg.norm(center)
        directions = preview.coverage.directions
        weights = np.linspace(-0.4, 0.4, _DOTS_PER_SECTOR)[:, None, None]
        tangents = (np.roll(directions, -1, 0) - np.roll(directions, 1, 0)) / 2
        plane = preview.subject.support_plane
        base = center if plane is None else center - (plane[:3] @ center + plane[3]) * plane[:3]
        ring = base + _RING_RADIUS_RATIO * radius_m * (directions + weights * tangents)
        for mask, color in (preview.coverage.is_seen, theme.GOOD), (~preview.coverage.is_seen, theme.BAD):
            layers.append((ring[:, mask].reshape(-1, 3), _parse_color(color), 0.07 * radius_m))
    if len(path):
        positions = np.linspace(0, len(path) - 1, _PATH_DOT_COUNT)
        line = np.column_stack([np.interp(positions, np.arange(len(path)), axis) for axis in path.T])
        layers.append((line, _parse_color(theme.ACCENT), preview.spacing_m))
        layers.append((path[-1:], _parse_color(theme.MARK), 6 * preview.spacing_m))
    return _join_layers(layers, preview.up_direction)


def build_result_sprites(result: ScanResult) -> PointSprites:
    """Return the mesh's vertices, shaded. Those that were filled in are highlighted."""
    up_direction = np.array([0.0, -1, 0]) if result.support_plane is None else result.support_plane[:3]
    indices = subsample_indices(len(result.vertices), 2 * _MAX_POINT_COUNT)
    colors = np.where(result.filled[indices, None], _parse_color(theme.BAD), result.colors[indices])
    shading = 0.85 + 0.25 * _get_leveling_rotation(up_direction).apply(result.normals[indices]) @ _LIGHT_DIRECTION
    size_m = 2.2 * result.voxel_size_m * np.sqrt(len(result.vertices) / len(indices))
    return _join_layers([(result.vertices[indices], colors * shading[:, None], size_m)], up_direction)


def _parse_color(name: str) -> Array:
    color = QColor(name)
    return np.array([color.red(), color.green(), color.blue()])


def _get_leveling_rotation(up_direction: Array) -> Rotation:
    return Rotation.align_vectors([0, -1, 0], up_direction)[0]


def _join_layers(layers: list[tuple[Array, Array, float]], up_direction: Array) -> PointSprites:
    """Each layer has points, their colors or one color from 0 to 255, and a size in meters."""
    points = np.vstack([points for points, _, _ in layers]) @ _get_leveling_rotation(up_direction).as_matrix().T
    rgba = np.ones((len(points), 4), np.float32)
    rgba[:, :3] = np.vstack([np.broadcast_to(colors, points.shape) for points, colors, _ in layers]).clip(0, 255) / 255
    sizes = np.concatenate([np.full(len(points), size_m, np.float32) for points, _, size_m in layers])
    return PointSprites(points.astype(np.float32), rgba, sizes, 1)
