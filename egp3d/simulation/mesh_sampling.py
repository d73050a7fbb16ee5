"""Whole shapes, and points sampled on them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from egp3d.geometry.sampling import compute_bounding_sphere, downsample_farthest_points
from egp3d.geometry.transforms import make_transform
from egp3d.io.mesh import read_mesh
from egp3d.simulation import mesh_primitives, random_meshes
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.utils.arrays import Array


def load_mesh(path: Path) -> Mesh:
    """Load the points and faces. The normals and texture coordinates are placeholders."""
    points, faces = read_mesh(path)
    return Mesh(points, points, points[:, :2], faces)


def find_mesh_files(path: Path) -> list[Path]:
    """Return `path` itself, or the meshes in that directory."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in (".ply", ".obj", ".stl", ".off") and file.name[0] != "."]


def generate_mesh(rng: Generator) -> Mesh:
    """Return one to three simple objects that touch or run through each other."""
    factories = (
        [random_meshes.make_block] * 4
        + [random_meshes.make_revolved, random_meshes.make_blob] * 3
        + [random_meshes.make_ring, random_meshes.make_cloth, _make_limbs, _make_limbs]
    )
    parts = [factories[rng.integers(len(factories))](rng, 100) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
    return mesh_primitives.join_meshes(
        [part.transform(make_transform(rng.normal(0, 30, 3), rng.normal(0, 2, 3))) for part in parts]
    )


def _make_limbs(rng: Generator, size: float) -> Mesh:
    taper = np.sin(np.linspace(0.01, 3.13, 24)) ** 0.3 * np.linspace(1, rng.uniform(0.3, 1), 24)
    paths = [random_meshes.make_curve(rng, size * 0.6, 24, 0.15) for _ in range(rng.integers(2, 6))]
    return mesh_primitives.join_meshes(
        [
            mesh_primitives.make_tube(path, taper * size * rng.uniform(0.03, 0.13), 14, rng.uniform(0.3, 1))
            for path in paths
        ]
    )


def deform_mesh(rng: Generator, mesh: Mesh) -> Mesh:
    """Return `mesh` in the unit sphere, scaled unevenly and gently bent."""
    center, radius = compute_bounding_sphere(mesh.points)
    points = (mesh.points - center) / radius * np.exp(rng.normal(0, 0.25, 3))
    waves = np.sin(points @ rng.normal(0, 3, (3, 4)) + rng.uniform(0, 7, 4)) @ rng.normal(0, 0.04, (4, 3))
    return replace(mesh, points=points + waves * (rng.random() < 0.5))


def sample_surface(mesh: Mesh, count: int, rng: Generator) -> tuple[Array, Array]:
    """Return points spread at random over the area, and the unit normal at each."""
    a, b, c = mesh.points[mesh.faces.T]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    faces, (u, v) = rng.choice(len(areas), count, p=areas / areas.sum()), np.sort(rng.random((2, count, 1)), 0)
    return u * a[faces] + (v - u) * b[faces] + (1 - v) * c[faces], normals[faces] / areas[faces, None]


def sample_surface_evenly(mesh: Mesh, count: int, rng: Generator) -> Array:
    """Return points that keep their distance from each other, much as Poisson-disk samples do."""
    points, _ = sample_surface(mesh, 4 * count, rng)
    return np.asarray(points[downsample_farthest_points(points, count)])
