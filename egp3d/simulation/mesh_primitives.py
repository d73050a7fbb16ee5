"""Triangle meshes made from grids of points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Mesh:
    points: Array
    normals: Array
    uv: Array  # texture coordinates; the texture repeats outside 0 to 1
    faces: Array

    def transform(self, pose: Array) -> "Mesh":
        return replace(self, points=apply_transform(pose, self.points), normals=self.normals @ pose[:3, :3].T)


def make_grid_mesh(grid: Array) -> Mesh:
    """The surface through (rows, columns, 3) points."""
    rows, columns = grid.shape[:2]
    normals = np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, 1, columns, 1, columns + 1, columns])).reshape(-1, 3)
    uv = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows)), -1)
    return Mesh(grid.reshape(-1, 3), normals.reshape(-1, 3), uv.reshape(-1, 2), faces)


def join_meshes(meshes: Sequence[Mesh]) -> Mesh:
    starts = np.cumsum([0, *(len(mesh.points) for mesh in meshes)])
    points, normals, uv = (np.vstack([getattr(mesh, name) for mesh in meshes]) for name in ("points", "normals", "uv"))
    return Mesh(points, normals, uv, np.vstack([mesh.faces + starts[index] for index, mesh in enumerate(meshes)]))


def make_plane(width: float, height: float, cuts: int = 12) -> Mesh:
    """A rectangle in x and y. It is cut up because a lens bends long edges."""
    x, y = np.meshgrid(np.linspace(-width / 2, width / 2, cuts), np.linspace(-height / 2, height / 2, cuts))
    return make_grid_mesh(np.stack([x, y, np.zeros_like(x)], -1))


_CUBE_SIDES = [(0, 0, 0), (0, 2, 0), (0, 1, 0), (0, -1, 0), (1, 0, 0), (-1, 0, 0)]  # in quarter turns
_CUBE = join_meshes(
    [
        make_plane(1, 1, 5)
        .transform(make_transform((0, 0, -0.5)))
        .transform(make_transform(rotation_vector=np.pi / 2 * np.array(s)))
        for s in _CUBE_SIDES
    ]
)


def make_box(size: ArrayLike) -> Mesh:
    return replace(_CUBE, points=_CUBE.points * np.asarray(size))


def make_lathe(radii: ArrayLike, heights: ArrayLike, sides: int = 40) -> Mesh:
    """A profile turned about the y axis."""
    angle = np.linspace(0, 2 * np.pi, sides + 1)
    radius, height = np.asarray(radii)[:, None], np.asarray(heights)[:, None]
    return make_grid_mesh(np.stack(np.broadcast_arrays(radius * np.sin(angle), height, radius * np.cos(angle)), -1))


def make_sphere(radius: float, rings: int = 24) -> Mesh:
    latitude = np.linspace(1e-3, np.pi - 1e-3, rings)
    return make_lathe(radius * np.sin(latitude), -radius * np.cos(latitude), 2 * rings)


def make_tube(path: Array, radius: ArrayLike, sides: int = 10, flatness: float = 1.0) -> Mesh:
    """A tube along (N, 3) points, of one radius or N. A `flatness` below 1 makes a strap or a leaf."""
    along = np.gradient(path, axis=0)
    across = np.cross(along, np.linalg.eigh(along.T @ along)[1][:, 0])
    axes = [axis / (np.linalg.norm(axis, axis=1, keepdims=True) + 1e-30) for axis in (across, np.cross(along, across))]
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    ring = axes[0][:, None] * np.cos(angle) * flatness + axes[1][:, None] * np.sin(angle)
    return make_grid_mesh(path[:, None] + ring * np.reshape(radius, (-1, 1, 1)))
