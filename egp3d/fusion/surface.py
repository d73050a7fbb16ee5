"""Triangle mesh operations, and the removal of an object's support and of stray pieces."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from egp3d.fusion.dependency import import_open3d
from egp3d.fusion.segmentation import compute_heights, refit_plane
from egp3d.utils.arrays import Array

_MIN_PLATE_FILL, _MIN_PLATE_RADIUS_RATIO = 0.85, 1.1
_MAX_PLATE_HEIGHT_FRACTION = 0.6


class Surface(NamedTuple):
    vertices: Array  # (N, 3) float32
    faces: Array  # (M, 3) int32, counterclockwise from outside

    def select_faces(self, face_mask: Array) -> "Surface":
        """Return the faces of `face_mask`, without the vertices that they do not use."""
        faces = self.faces[face_mask]
        is_used = np.bincount(faces.ravel(), minlength=len(self.vertices)) > 0
        return Surface(self.vertices[is_used], (np.cumsum(is_used, dtype=np.int32) - 1)[faces])

    def compute_area_vectors(self) -> Array:
        """Return each face's normal times its area."""
        first, second, third = self.vertices[self.faces.T]
        return np.asarray(np.cross(second - first, third - first) / 2)

    def compute_normals(self) -> Array:
        area_vectors = self.compute_area_vectors()
        sums = np.column_stack(
            [np.bincount(self.faces.ravel(), axis.repeat(3), len(self.vertices)) for axis in area_vectors.T]
        )
        return np.asarray(sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30), np.float32)

    def label_components(self) -> Array:
        """Return the index of each face's connected component."""
        starts, ends = self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()
        graph = coo_array((np.ones(len(starts), bool), (starts, ends)), (len(self.vertices),) * 2)
        return np.asarray(connected_components(graph, directed=False)[1][self.faces[:, 0]])

    def remove_small_components(self, min_fraction: float, min_face_count: int = 0) -> "Surface":
        """Drop the components with under `min_fraction` of the largest one's faces, or under `min_face_count`."""
        labels = self.label_components()
        face_counts = np.bincount(labels)
        return self.select_faces(face_counts[labels] >= max(min_fraction * face_counts.max(initial=0), min_face_count))

    def create_raycaster(self) -> Any:
        open3d = import_open3d()
        raycaster = open3d.t.geometry.RaycastingScene()
        raycaster.add_triangles(
            open3d.core.Tensor(self.vertices.astype(np.float32)), open3d.core.Tensor(self.faces.astype(np.uint32))
        )
        return raycaster


def get_plane_axes(plane: Array) -> Array:
    """Return (2, 3) orthonormal directions in `plane`, whose cross product is its normal."""
    first = np.linalg.svd(plane[None, :3])[2][1]
    return np.stack([first, np.cross(plane[:3], first)])


def remove_support(surface: Surface, plane: Array, voxel_size_m: float) -> tuple[Surface, Array]:
    """Return the part of `surface` above its support, and the support's plane as refitted from `plane`."""
    is_level = surface.compute_normals() @ plane[:3] > 0.9
    plane = refit_plane(surface.vertices[is_level], plane, 5 * voxel_size_m)
    heights = compute_heights(surface.vertices, plane)
    support_heights = np.abs(heights[is_level & (np.abs(heights) < 5 * voxel_size_m)])
    roughness_m = 6 * np.median(support_heights) if len(support_heights) else 0
    return surface.select_faces((heights[surface.faces] > max(1.5 * voxel_size_m, roughness_m)).all(1)), plane


def find_plate(surface: Surface, plane: Array, voxel_size_m: float) -> Array | None:
    """Return the top of a turntable's plate: a level disc, raised above `plane`, wider than what stands on it."""
    heights = compute_heights(surface.vertices, plane)
    is_level = (surface.compute_normals() @ plane[:3] > 0.95) & (heights < _MAX_PLATE_HEIGHT_FRACTION * heights.max())
    if is_level.sum() < 0.1 * len(heights):
        return None
    height_m = (np.bincount((heights[is_level] / voxel_size_m).clip(0).astype(int)).argmax() + 0.5) * voxel_size_m
    locations = (surface.vertices @ get_plane_axes(plane).T).astype(np.float32)
    top = locations[is_level & (np.abs(heights - height_m) < 2 * voxel_size_m)]
    is_base = (heights > height_m + 4 * voxel_size_m) & (heights < height_m + 12 * voxel_size_m)
    if len(top) < 0.1 * len(heights) or not is_base.any():
        return None
    center, radius_m = cv2.minEnclosingCircle(top)
    is_disc = cv2.contourArea(cv2.convexHull(top)) > _MIN_PLATE_FILL * np.pi * radius_m**2
    is_wider = radius_m > _MIN_PLATE_RADIUS_RATIO * np.linalg.norm(locations[is_base] - center, axis=1).max()
    return plane - (0, 0, 0, height_m) if is_disc and is_wider else None
