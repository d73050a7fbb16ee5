"""Fitting the background planes of a depth image, such as a table and walls."""

import numpy as np

from egp3d.utils.arrays import Array

_SAMPLE_COUNT = 2500
_HYPOTHESIS_COUNT = 96
_MAX_PLANES = 4
# Distances, as fractions of the depth.
PLANE_INLIER_FRACTION = 0.005
PLANE_CLEARANCE_FRACTION = 0.009
_MIN_INLIER_FRACTION = 0.05  # of the valid samples


def compute_height_above_plane(depth: Array, rays: Array, plane: Array) -> Array:
    """Return the signed distance in metres to the plane p . `plane` = 1, positive on the camera's side.

    `depth` has any shape (...), and `rays` holds its (2, ...) x/z and y/z.
    """
    a, b, c = plane.astype(np.float32)
    return np.asarray((1 - depth * (rays[0] * a + rays[1] * b + c)) / np.hypot(np.hypot(a, b), c))


def fit_plane(depth: Array, rays: Array) -> Array:
    """Return the (3,) least-squares plane p . plane = 1 through (N,) `depth` along (2, N) `rays`."""
    plane: Array = np.linalg.lstsq(np.column_stack([*rays, np.ones(len(depth))]), 1 / depth)[0]
    return plane


def find_background_planes(depth: Array, rays: Array) -> list[Array]:
    """Find the large planes of (H, W) `depth` by RANSAC. A compact plane is an object's face, and is left out."""
    stride = max(round(np.sqrt(depth.size / _SAMPLE_COUNT)), 1)
    z = depth[::stride, ::stride].ravel()
    rays = rays[:, ::stride, ::stride].reshape(2, -1)
    field_of_view = np.fmax.reduce(rays, 1) - np.fmin.reduce(rays, 1)
    bottom_margin = np.fmax.reduce(rays[1]) - 0.05 * field_of_view[1]
    is_valid = np.isfinite(z + rays[0])
    z = z[is_valid]
    rays = rays[:, is_valid]
    points = np.column_stack([*rays * z, z]).astype(float)
    unassigned = np.ones(len(z), bool)
    rng = np.random.default_rng(0)
    planes: list[Array] = []
    for _ in range(_MAX_PLANES):
        if unassigned.sum() < max(_MIN_INLIER_FRACTION * len(z), 30):
            break
        weights = 1 / points[unassigned, 2]  # near points weigh more, since they include the support plane
        triples = points[rng.choice(np.flatnonzero(unassigned), (_HYPOTHESIS_COUNT, 3), p=weights / weights.sum())]
        hypotheses = np.linalg.solve(triples + rng.normal(0, 1e-7, triples.shape), np.ones((3, 1)))[..., 0]
        residuals = (
            np.abs(1 - hypotheses @ points[unassigned].T)
            / np.linalg.norm(hypotheses, axis=1, keepdims=True)
            / z[unassigned]
        )
        plane = hypotheses[(np.minimum(residuals, PLANE_INLIER_FRACTION) @ weights).argmin()]
        for _ in range(3):
            inliers = unassigned & (np.abs(compute_height_above_plane(z, rays, plane)) < PLANE_INLIER_FRACTION * z)
            plane = fit_plane(z[inliers], rays[:, inliers]) if inliers.sum() > 3 else plane
        if inliers.sum() < _MIN_INLIER_FRACTION * len(z):
            break
        extent = (np.ptp(np.percentile(rays[:, inliers], [2, 98], 1), axis=0) / field_of_view).max()
        if extent > (
            0.35 if rays[1, inliers].max() > bottom_margin else 0.55
        ):  # a table may show only along the bottom
            planes.append(plane)
            inliers |= compute_height_above_plane(z, rays, plane) < PLANE_CLEARANCE_FRACTION * z
        unassigned &= ~inliers
    return planes
