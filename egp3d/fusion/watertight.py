"""Closing an object's surface by screened Poisson reconstruction."""

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from egp3d.fusion.dependency import import_open3d
from egp3d.fusion.errors import ScanError
from egp3d.fusion.segmentation import compute_heights
from egp3d.fusion.surface import Surface, get_plane_axes
from egp3d.utils.arrays import Array

_OCTREE_DEPTH = 8
# Poisson reconstruction can pinch two sheets into one edge. Each further scale moves its grid for another attempt.
_BOUNDING_BOX_SCALES = (1.3, 1.33, 1.27, 1.36, 1.24, 1.39)
_CONTACT_HEIGHT_VOXELS = 4


def close_surface(surface: Surface, support_plane: Array | None, voxel_size_m: float) -> Surface:
    """Return a closed surface through `surface`, with a flat base where it meets `support_plane`."""
    open3d = import_open3d()
    points, normals = surface.vertices, surface.compute_normals()
    if support_plane is not None:
        base_points = _sample_base(points, support_plane, voxel_size_m)
        points = np.vstack([points, base_points])
        normals = np.vstack([normals, np.broadcast_to(-support_plane[:3], base_points.shape)])
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))
    cloud.normals = open3d.utility.Vector3dVector(normals.astype(float))
    extent_voxels = _BOUNDING_BOX_SCALES[0] * np.ptp(points, axis=0).max() / voxel_size_m
    depth = int(np.clip(np.round(np.log2(extent_voxels)), 5, _OCTREE_DEPTH))
    for scale in _BOUNDING_BOX_SCALES:
        mesh = open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, depth, scale=scale)[0]
        closed = Surface(np.array(mesh.vertices, np.float32), np.array(mesh.triangles, np.int32))
        closed = closed.remove_small_components(0.02)
        if is_watertight(closed):
            return closed
    raise ScanError("Too much of the object is unseen to close its surface. Scan it from all sides.")


def is_watertight(surface: Surface) -> bool:
    """Whether every directed edge occurs once, and is matched by its reverse."""
    starts, ends = surface.faces.astype(np.int64), np.roll(surface.faces, -1, 1).astype(np.int64)
    forward, backward = (np.sort(keys, None) for keys in (starts << 32 | ends, ends << 32 | starts))
    return len(forward) > 0 and np.array_equal(forward, backward) and bool(np.diff(forward).all())


def _sample_base(vertices: Array, plane: Array, voxel_size_m: float) -> Array:
    """Return points of `plane` inside the outlines along which `vertices` touch it."""
    axes = get_plane_axes(plane)
    locations = vertices[compute_heights(vertices, plane) < _CONTACT_HEIGHT_VOXELS * voxel_size_m] @ axes.T
    if not len(locations):
        return np.empty((0, 3))
    origin = locations.min(0) - 8 * voxel_size_m
    cells = np.rint((locations - origin) / voxel_size_m).astype(int)
    outline = np.zeros(cells.max(0) + 9, np.uint8)
    outline[*cells.T] = 1
    footprint = binary_fill_holes(cv2.morphologyEx(outline, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)))
    return np.asarray((np.argwhere(footprint) * voxel_size_m + origin) @ axes - plane[3] * plane[:3])
