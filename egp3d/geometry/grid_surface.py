"""Triangles and normals of points on a pixel grid, which never connect the two sides of a depth edge."""

import numpy as np

from egp3d.utils.arrays import Array

# Steps between neighboring pixels, as fractions of the depth. Each is a slope, in pixel widths, within two limits.
_NOISE_SLOPE = 4
_NOISE_STEP_RANGE = (0.004, 0.01)
_MAX_SLOPE = 12  # a surface at 85 degrees to the image plane
_MAX_STEP_RANGE = (0.008, 0.05)


def compute_max_surface_step(focal_px: float) -> float:
    """Return the largest relative depth step between neighboring pixels that one surface can have."""
    return float(np.clip(_MAX_SLOPE / focal_px, *_MAX_STEP_RANGE))


def find_surface_links(depth: Array, focal_px: float) -> tuple[Array, Array]:
    """Return whether each pixel of (H, W) `depth` continues the surface of its right and its lower neighbor.

    The masks are (H, W - 1) and (H - 1, W). A step is an edge if it is much larger than the steps beside it.
    """
    log_depth = np.log(depth)
    noise_step = np.clip(_NOISE_SLOPE / focal_px, *_NOISE_STEP_RANGE)

    def find_row_links(image: Array) -> Array:
        steps = np.abs(np.diff(image))
        padded = np.pad(steps, ((0, 0), (1, 1)), constant_values=np.nan)
        slope = np.nan_to_num(np.fmin(padded[:, :-2], padded[:, 2:]))
        return np.asarray(steps <= np.minimum(noise_step + 2 * slope, compute_max_surface_step(focal_px)))

    return find_row_links(log_depth), find_row_links(log_depth.T).T


def triangulate_grid(depth: Array, focal_px: float) -> Array:
    """Return (F, 3) triangles that face the camera, as indices into the finite pixels of `depth` in row-major order."""
    right_links, down_links = find_surface_links(depth, focal_px)
    indices = np.cumsum(np.isfinite(depth), dtype=np.int32).reshape(depth.shape) - 1
    top_left, top_right = indices[:-1, :-1], indices[:-1, 1:]
    bottom_left, bottom_right = indices[1:, :-1], indices[1:, 1:]
    top, bottom = right_links[:-1], right_links[1:]
    left, right = down_links[:, :-1], down_links[:, 1:]
    # Each cell is split along one diagonal. The other is used where only that gives a triangle.
    uses_other_diagonal = ~((top & left) | (bottom & right))
    triangles = (
        (top & left, (top_left, bottom_left, top_right)),
        (bottom & right, (top_right, bottom_left, bottom_right)),
        (uses_other_diagonal & top & right, (top_left, bottom_right, top_right)),
        (uses_other_diagonal & bottom & left, (top_left, bottom_left, bottom_right)),
    )
    return np.concatenate([np.column_stack([corner[mask] for corner in corners]) for mask, corners in triangles])


def estimate_grid_normals(points: Array, mask: Array, focal_px: float) -> Array:
    """Return (N, 3) unit normals that face the camera, for the (N, 3) camera-frame `points` at the pixels of `mask`.

    A point without neighbors on its surface in both directions gets the direction to the camera.
    """
    grid = np.full((*mask.shape, 3), np.nan, np.float32)
    grid[mask] = points
    right_links, down_links = find_surface_links(grid[..., 2], focal_px)
    right_tangents = _compute_tangents(grid, right_links, down_links)[mask]
    down_tangents = _compute_tangents(grid.swapaxes(0, 1), down_links.T, right_links.T).swapaxes(0, 1)[mask]
    normals = np.cross(down_tangents, right_tangents)
    is_undefined = ~(np.linalg.norm(normals, axis=1) > 0)
    normals[is_undefined] = -points[is_undefined]
    return orient_normals(normals / np.linalg.norm(normals, axis=1, keepdims=True), points)


def orient_normals(normals: Array, points: Array) -> Array:
    """Flip each of the (N, 3) `normals` that faces away from the origin."""
    return np.where((normals * points).sum(1, keepdims=True) > 0, -normals, normals).astype(np.float32)


def _compute_tangents(grid: Array, right_links: Array, down_links: Array) -> Array:
    """Return the (H, W, 3) Sobel derivative of `grid` along its rows, using linked neighbors only."""
    steps = np.where(right_links[..., None], np.diff(grid, axis=1), 0)
    differences = np.zeros_like(grid)
    differences[:, :-1] += steps
    differences[:, 1:] += steps
    tangents = 2 * differences
    tangents[:-1] += differences[1:] * down_links[..., None]
    tangents[1:] += differences[:-1] * down_links[..., None]
    return tangents
