"""Spreading points evenly along their surface, while keeping any gradual change in their density."""

from collections.abc import Callable

import torch
from torch import Tensor

from egp3d.models.points.knn_graph import (
    KnnGraph,
    StepCallback,
    build_index,
    find_nearest,
    gather_features,
    gather_planes,
    run_in_chunks,
)

_ROUND_COUNT = 2
_ITERATIONS_PER_ROUND = 6
STEPS_PER_CHUNK = _ROUND_COUNT * (2 + _ITERATIONS_PER_ROUND)  # progress steps, if the projection reports one
_NEIGHBOR_COUNT = 9
_MAX_EQUALIZED_LOG_SPACING = 0.1  # differences in spacing up to this are treated as random, and removed
_RADIUS_PER_SPACING = 1.1 / 1.25
_STEP_SIZE = 0.35

Projection = Callable[[Tensor], Tensor]  # moves (M, 3) points onto the surface


def relax_points(points: Tensor, graph: KnnGraph, project: Projection, on_step: StepCallback | None = None) -> Tensor:
    """Let (M, 3) `points` on the surface of `graph` repel each other in the tangent plane, and project them back."""
    normals = gather_features(graph.normals.contiguous(), graph.find_nearest(points, 1))[:, 0]
    for _ in range(_ROUND_COUNT):
        points = project(_repel_points(points, normals, on_step))
    return _cover_input_clusters(points, graph, project)


def _repel_points(points: Tensor, normals: Tensor, on_step: StepCallback | None) -> Tensor:
    index = build_index(points.cpu().numpy())
    neighbors = run_in_chunks(
        len(points), lambda rows: find_nearest(index, points[rows], _NEIGHBOR_COUNT + 1)[:, 1:], on_step
    )
    # Coordinates come first from here on, because a last axis of 3 does not vectorize.
    neighbors = neighbors.T.contiguous()
    positions = points.T.contiguous()
    normals = normals.T.contiguous()
    radii = _estimate_spacing(positions, neighbors) * _RADIUS_PER_SPACING

    def move_chunk(rows: slice) -> Tensor:
        offsets = positions[:, None, rows] - gather_planes(positions, neighbors[:, rows])
        overlaps = (radii[rows] / (_compute_lengths(offsets) + 1e-9) - 1).relu()
        forces = (overlaps * offsets).sum(1) * _STEP_SIZE
        return positions[:, rows] + forces - normals[:, rows] * (forces * normals[:, rows]).sum(0)

    for _ in range(_ITERATIONS_PER_ROUND):
        positions = run_in_chunks(len(points), move_chunk, on_step, dim=1)
    return positions.T.contiguous()


def _compute_lengths(vectors: Tensor) -> Tensor:
    x, y, z = vectors.unbind()
    return (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_()


def _estimate_spacing(positions: Tensor, neighbors: Tensor) -> Tensor:
    """Return the (M,) target spacing of (3, M) `positions` with (K, M) `neighbors`.

    It is the smoothed actual spacing, without small deviations from its median.
    """

    def measure_chunk(rows: slice) -> Tensor:
        return _compute_lengths(positions[:, None, rows] - gather_planes(positions, neighbors[3:, rows])).mean(0)

    log_spacing = run_in_chunks(positions.shape[1], measure_chunk).clamp(min=1e-9).log()
    for _ in range(3):
        log_spacing = log_spacing.take(neighbors).mean(0)
    deviations = log_spacing - log_spacing.median()
    return (log_spacing - deviations.clamp(-_MAX_EQUALIZED_LOG_SPACING, _MAX_EQUALIZED_LOG_SPACING)).exp()


def _cover_input_clusters(points: Tensor, graph: KnnGraph, project: Projection) -> Tensor:
    """Move a point back beside each input point that is now closer to another input than to any output."""
    nearest_inputs = graph.points[graph.neighbors[:, 0]]
    was_moved = torch.zeros_like(points[:, 0], dtype=torch.bool)
    for _ in range(3):  # moving a point to one cluster may uncover another
        first, second = find_nearest(build_index(points.cpu().numpy()), graph.points, 2).unbind(1)
        offsets = graph.to_local(slice(None), torch.stack([points[first], nearest_inputs], 1))
        is_uncovered = offsets[:, 0, :2].norm(dim=1) > 0.95 * offsets[:, 1].norm(dim=1)
        if not is_uncovered.any():
            break
        moved_indices = torch.where(was_moved[first], second, first)[is_uncovered]
        points[moved_indices] = project(graph.points[is_uncovered].lerp(nearest_inputs[is_uncovered], 0.3))
        was_moved[moved_indices] = True
    return points
