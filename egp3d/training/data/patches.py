"""Training patches for clouds without a grid: 256 sparse points and 1,024 true ones, in the unit sphere."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from safetensors.numpy import save_file

from egp3d.errors import InputError
from egp3d.geometry.neighbors import estimate_normals
from egp3d.geometry.sampling import compute_bounding_sphere, sample_farthest_points
from egp3d.io.tensor_file import read_tensors
from egp3d.simulation import mesh_sampling
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

FORMAT = 1
SPARSE_POINT_COUNT = 256
DENSE_POINT_COUNT = 1024
_PATCHES_PER_MESH = 6
_CANDIDATES_PER_POINT = 20  # surface samples for each sparse point; both point sets are selected from them
_ARRAY_SHAPES = {
    "sparse": (SPARSE_POINT_COUNT, 3),
    "dense": (DENSE_POINT_COUNT, 3),
    "normals": (DENSE_POINT_COUNT, 3),
    "exact": (),  # False where the sparse points were measured, and so already have noise
}

Patches = dict[str, Array]  # the arrays of _ARRAY_SHAPES, with a leading patch axis


def make_patches(
    count: int, seed: int, meshes: Sequence[Mesh] = (), progress: Callable[[int], None] | None = None
) -> Patches:
    """Cut `count` patches from generated meshes and, if there are `meshes`, half of them from deformed copies."""
    rng = np.random.default_rng(seed)
    patches: list[tuple[Array, Array, Array]] = []
    while len(patches) < count:
        if meshes and rng.random() < 0.5:
            mesh = meshes[int(rng.integers(len(meshes)))]
        else:
            mesh = mesh_sampling.generate_mesh(rng)
        sample_count = round(700 * 10 ** rng.random()) * _CANDIDATES_PER_POINT
        points, normals = mesh_sampling.sample_surface(mesh_sampling.deform_mesh(rng, mesh), sample_count, rng)
        patches += [_cut_patch(rng, points, normals) for _ in range(_PATCHES_PER_MESH)]
        if progress:
            progress(min(len(patches), count))
    sparse, dense, normals = (np.array(arrays, np.float32) for arrays in zip(*patches[:count], strict=True))
    return {"sparse": sparse, "dense": dense, "normals": normals, "exact": np.ones(count, bool)}


def make_measured_patches(sparse: Array, dense: Array) -> Patches:
    """Wrap (P, 256, 3) and (P, 1024, 3) points from a sensor, and estimate their normals."""
    normals = np.array([estimate_normals(patch, 14) for patch in dense], np.float32)
    return {"sparse": sparse, "dense": dense, "normals": normals, "exact": np.zeros(len(sparse), bool)}


def save_patches(patches: Patches, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        save_file(patches, temporary_path, {"content": "patches", "format": str(FORMAT)})


def load_patches(path: Path) -> Patches:
    hint = "Make them with `egp3d render --model eva`."
    patches, _ = read_tensors(path, "patches", FORMAT, hint)
    shapes = {name: array.shape[1:] for name, array in patches.items()}
    if shapes != _ARRAY_SHAPES:
        raise InputError(f"{path} holds patches with the arrays {shapes}; expected {_ARRAY_SHAPES}. {hint}")
    return patches


def _cut_patch(rng: Generator, points: Array, normals: Array) -> tuple[Array, Array, Array]:
    """Return the sparse points, dense points and dense normals around a random point, in the unit sphere."""
    candidate_count = SPARSE_POINT_COUNT * _CANDIDATES_PER_POINT
    seed_distances = np.linalg.norm(points - points[rng.integers(len(points))], axis=1)
    indices = rng.permutation(np.argpartition(seed_distances, candidate_count)[:candidate_count])
    if rng.random() < 0.15:  # cut a hole in the surface
        hole_distances = np.linalg.norm(points[indices] - points[indices[0]], axis=1)
        remaining_count = round(len(indices) * rng.uniform(0.88, 0.98))
        indices = indices[np.argsort(-hole_distances)[:remaining_count]]
    center, radius = compute_bounding_sphere(points[indices])
    candidates = (points[indices] - center) / radius
    dense_indices = sample_farthest_points(candidates, DENSE_POINT_COUNT, int(rng.integers(len(candidates))))
    sparse_indices = _select_sparse_points(rng, candidates)
    return candidates[sparse_indices], candidates[dense_indices], normals[indices][dense_indices]


def _select_sparse_points(rng: Generator, points: Array) -> Array:
    """Return the indices of the sparse points, in one of three randomly chosen patterns."""
    pattern_value = rng.random()
    if pattern_value < 0.65:  # even, as from a Poisson-disk or voxel filter
        subset = rng.permutation(len(points))[: round(SPARSE_POINT_COUNT * 1.6 * 8 ** rng.random())]
        return np.asarray(subset[sample_farthest_points(points[subset], SPARSE_POINT_COUNT)])
    if pattern_value < 0.85:  # random, with a density gradient
        weights = 1 / (1 + np.exp(points @ rng.normal(0, 6 * rng.random() ** 2, 3))) + 0.1
        return rng.choice(len(points), SPARSE_POINT_COUNT, replace=False, p=weights / weights.sum())
    rotation = np.linalg.qr(rng.normal(0, 1, (3, 3)))[0]  # anisotropic, as in a scanner's rows
    return sample_farthest_points(points @ rotation * (rng.uniform(1.5, 4), 1, 1), SPARSE_POINT_COUNT)
