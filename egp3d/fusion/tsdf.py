"""Weighted TSDF integration into Open3D's sparse voxel grid, whose own integration has no per-pixel weights."""

import numpy as np

import egp3d.core.colorization.numba_kernels  # noqa: F401  (makes `project` callable from Numba)
from egp3d.core.intrinsics import Intrinsics
from egp3d.fusion.dependency import import_open3d
from egp3d.fusion.surface_filter import SurfaceFilter
from egp3d.geometry.lens import LensParameters, project
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile
from egp3d.utils.parallel import run_row_chunks

BLOCK_SIZE = 8  # voxels along a side
_TRUNCATION_VOXELS = 2.5
# Beyond this multiple of the typical depth, the truncation distance grows with the square of depth, as noise does.
_FAR_DEPTH_RATIO, _MAX_TRUNCATION_GROWTH = 1.15, 3.0
_BEHIND_SIGMA = 0.5  # of the weight behind the surface, relative to the truncation distance
_NORMAL_SIGMA_PX = 1.5
_MIN_COSINE = 0.15
_MIN_FREE_SPACE_RATIO = 1.5  # of the views that see through a voxel to those that see a surface near it

# Channels of the per-voxel sums.
_DISTANCE, _WEIGHT, _SURFACE_COUNT, _FREE_COUNT = range(4)


def get_block_coordinates(points: Array, voxel_size_m: float) -> Array:
    """Return the distinct (M, 3) blocks that a surface through the (N, 3) `points` needs."""
    margin = np.array(np.meshgrid(*[(-1, 1)] * 3)).reshape(3, -1).T * _TRUNCATION_VOXELS
    cells = deduplicate(np.floor(points / (2 * voxel_size_m))) * 2 + 1
    return deduplicate((cells[:, None] + margin).reshape(-1, 3) // BLOCK_SIZE)


def deduplicate(coordinates: Array) -> Array:
    """Return the distinct rows of (N, 3) integral coordinates, as int32."""
    return np.asarray(coordinates[np.unique(hash_coordinates(coordinates), return_index=True)[1]], np.int32)


def hash_coordinates(coordinates: Array) -> Array:
    """Return one int64 for each row of (N, 3) integral coordinates, unique within a range of 2 ** 21."""
    return np.asarray(coordinates.astype(np.int64) @ (1 << 42, 1 << 21, 1))


class TsdfVolume:
    """A fixed set of blocks. Every view updates all that it sees, so a transient surface is carved away."""

    def __init__(self, blocks: Array, voxel_size_m: float, typical_depth_m: float) -> None:
        self._far_depth_m = _FAR_DEPTH_RATIO * typical_depth_m
        self._blocks, self.voxel_size_m = blocks, voxel_size_m
        self._sums = np.zeros((len(blocks), BLOCK_SIZE**3, 4), np.float32)

    def integrate(self, depth: Array, confidence: Array | None, camera: Intrinsics, world_from_camera: Array) -> None:
        """Add (H, W) `depth`, weighted by `confidence`, by its angle of incidence and by its distance."""
        rays = camera.get_rays()
        normals = SurfaceFilter(depth, camera.fx).compute_normals(depth, rays, _NORMAL_SIGMA_PX)
        # Depth error times `slope` is distance along the normal.
        slope = -(normals[..., 0] * rays[0] + normals[..., 1] * rays[1] + normals[..., 2])
        slope = np.fmax(slope, _MIN_COSINE)
        weight = np.sqrt(slope) / depth**4
        maps = np.stack([depth, slope, weight if confidence is None else weight * confidence], -1, dtype=np.float32)
        lens = LensParameters._make(map(float, camera.bounded_lens_parameters))
        camera_from_voxel = np.linalg.inv(world_from_camera) * (*[self.voxel_size_m] * 3, 1)
        run_row_chunks(
            _integrate_blocks, len(self._blocks), self._blocks, self._sums, maps, lens, camera_from_voxel,
            self.voxel_size_m, self._far_depth_m,
        )  # fmt: skip

    def extract_mesh(self, min_view_count: int) -> tuple[Array, Array]:
        """Return the vertices and faces of the surface that at least `min_view_count` views measured."""
        open3d = import_open3d()
        distance, weight, surface_count, free_count = np.moveaxis(self._sums, -1, 0)
        tsdf = distance / np.maximum(weight, 1e-20)
        is_free = (free_count > _MIN_FREE_SPACE_RATIO * surface_count) & ((tsdf < 0) | (surface_count < min_view_count))
        tsdf[is_free] = 1
        float32 = open3d.core.float32
        grid = open3d.t.geometry.VoxelBlockGrid(
            ("tsdf", "weight"), (float32, float32), (1, 1), self.voxel_size_m, BLOCK_SIZE, len(self._blocks) + 1
        )
        buffer_indices = grid.hashmap().activate(open3d.core.Tensor(self._blocks))[0].numpy()
        for name, values in ("tsdf", tsdf), ("weight", is_free | (surface_count >= min_view_count)):
            grid.attribute(name).numpy().reshape(-1, BLOCK_SIZE**3)[buffer_indices] = values
        mesh = grid.extract_triangle_mesh(0.5)
        if mesh.is_empty():
            return np.empty((0, 3), np.float32), np.empty((0, 3), np.int32)
        return mesh.vertex.positions.numpy().copy(), mesh.triangle.indices.numpy().copy()


POWER = 1
BEHIND = 0.5


@jit_compile
def _integrate_blocks(
    start: int, stop: int, blocks: Array, sums: Array, maps: Array, lens: LensParameters, camera_from_voxel: Array,
    voxel_size_m: float, far_depth_m: float,
) -> None:  # fmt: skip
    """Update `sums` for blocks[start:stop], from `maps` of depth, slope and weight."""
    height, width, _ = maps.shape
    matrix, fisheye = camera_from_voxel, lens.fisheye > 0
    for block in range(start, stop):
        for voxel in range(BLOCK_SIZE**3):
            i = blocks[block, 0] * BLOCK_SIZE + voxel % BLOCK_SIZE
            j = blocks[block, 1] * BLOCK_SIZE + voxel // BLOCK_SIZE % BLOCK_SIZE
            k = blocks[block, 2] * BLOCK_SIZE + voxel // BLOCK_SIZE**2
            x = matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3]
            y = matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3]
            z = matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3]
            u, v, is_valid = project(x, y, z, lens, fisheye)
            if not (is_valid and 0 <= u < width - 1 and 0 <= v < height - 1):
                margin_px = 2 * BLOCK_SIZE * voxel_size_m * lens.fx / max(z, 1e-6)
                if voxel == 0 and not (-margin_px < u < width + margin_px and -margin_px < v < height + margin_px):
                    break
                continue
            row, column = int(v + 0.5), int(u + 0.5)
            depth, slope, weight = maps[row, column, 0], maps[row, column, 1], maps[row, column, 2]
            growth = min(max(z / far_depth_m, 1.0) ** 2, _MAX_TRUNCATION_GROWTH)
            truncation = _TRUNCATION_VOXELS * voxel_size_m * growth
            if (depth - z) * slope > 2 * truncation:
                sums[block, voxel, _FREE_COUNT] += 1
                continue
            if not (z - depth < 3 * truncation and weight > 0):
                continue
            row, column = int(v), int(u)
            top_left, top_right = maps[row, column, 0], maps[row, column + 1, 0]
            bottom_left, bottom_right = maps[row + 1, column, 0], maps[row + 1, column + 1, 0]
            top = top_left + (u - column) * (top_right - top_left)
            bottom = bottom_left + (u - column) * (bottom_right - bottom_left)
            if abs(top_left - bottom_right) + abs(top_right - bottom_left) < 0.03 * depth:
                depth = top + (v - row) * (bottom - top)
            distance = (depth - z) * slope / truncation
            if distance > 1:
                sums[block, voxel, _FREE_COUNT] += 1
            elif distance > -1:
                weight *= 1 - distance * distance
                if distance < 0:  # behind a thin part lies free space, which the views from the other side measure
                    weight *= np.exp(-((distance / _BEHIND_SIGMA) ** 2))
                sums[block, voxel, _DISTANCE] += weight * distance
                sums[block, voxel, _WEIGHT] += weight
                sums[block, voxel, _SURFACE_COUNT] += 1
