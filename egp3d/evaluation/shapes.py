"""Scoring the point models on whole shapes, whose surface is known exactly."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egp3d.core.point_cloud import PointCloud
from egp3d.evaluation.objects import ResultRow
from egp3d.evaluation.point_metrics import OrientedPoints, compute_point_metrics
from egp3d.geometry.sampling import compute_bounding_sphere
from egp3d.simulation import mesh_sampling
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.utils.arrays import Array

_SURFACE_SAMPLE_COUNT = 400_000

UpsampleFunction = Callable[[PointCloud, int], PointCloud]


class ShapeCase(NamedTuple):
    """All points are in the mesh's unit sphere."""

    name: str
    rate: int
    input_points: Array  # (N, 3)
    true_points: Array  # (rate * N, 3)
    surface: OrientedPoints


def generate_test_meshes(count: int) -> Iterator[tuple[str, Mesh]]:
    """Yield named meshes, from seeds that training never uses."""
    for index in range(count):
        rng = np.random.default_rng(np.random.SeedSequence(index, spawn_key=(2,)))
        yield f"shape {index + 1}", mesh_sampling.generate_mesh(rng)


def sample_shape_cases(
    meshes: Iterable[tuple[str, Mesh]], rates: Sequence[int], point_count: int = 2048, noise: float = 0
) -> Iterator[ShapeCase]:
    """Yield independent, even samples of each mesh. `noise` is a standard deviation, as a fraction of the radius."""
    for name, mesh in meshes:
        rng = np.random.default_rng(0)
        center, radius = compute_bounding_sphere(mesh.points)
        unit_mesh = replace(mesh, points=(mesh.points - center) / radius)
        input_points = mesh_sampling.sample_surface_evenly(unit_mesh, point_count, rng)
        input_points = input_points + rng.normal(0, noise, (point_count, 3))
        for rate in rates:
            true_points = mesh_sampling.sample_surface_evenly(unit_mesh, rate * point_count, rng)
            surface = OrientedPoints(*mesh_sampling.sample_surface(unit_mesh, _SURFACE_SAMPLE_COUNT, rng))
            yield ShapeCase(name, rate, input_points, true_points, surface)


def score_shapes(methods: Mapping[str, UpsampleFunction], cases: Iterable[ShapeCase]) -> list[ResultRow]:
    """Return a row of `PointMetrics`, in thousandths of the radius, for each case and method."""
    rows: list[ResultRow] = []
    for case in cases:
        for name, upsample in methods.items():
            points = upsample(PointCloud(case.input_points), case.rate).points
            metrics = compute_point_metrics(points, case.true_points, case.surface)
            labels = {"sample": case.name, "category": "shape", "rate": case.rate, "method": name}
            rows.append({**labels, **metrics._asdict()})
    return rows
