"""Differentiable distances between point sets, for training and for edge guidance."""

import torch
from torch import Tensor

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.models.points.knn_graph import find_nearest


def compute_nearest_offsets(points: Tensor, targets: Tensor) -> Tensor:
    """Return the vector from each of (N, D) `points` to the nearest of (M, D) `targets`."""
    return targets[find_nearest(NeighborIndex(targets.detach().cpu().numpy()), points)[:, 0]] - points


def compute_squared_distances(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return squared nearest-neighbor distances from `first` to `second`, and from `second` to `first`."""
    return (
        compute_nearest_offsets(first, second).square().sum(1),
        compute_nearest_offsets(second, first).square().sum(1),
    )


def compute_uniformity(points: Tensor, true_points: Tensor, seeds: Tensor, radius: float) -> Tensor:
    """Return PU-GAN's uniformity loss: in a ball around each seed, the count error times the spacing error.

    The expected count comes from `true_points`, which keeps it correct at the boundary of an open surface.
    """
    nearest = find_nearest(NeighborIndex(points.detach().cpu().numpy()), points, 2)[:, 1]
    spacing = ((points[nearest] - points).square().sum(1) + 1e-12).sqrt()
    is_in_ball = torch.cdist(seeds, points.detach()) < radius
    counts = is_in_ball.sum(1, keepdim=True)
    true_counts = (torch.cdist(seeds, true_points.detach()) < radius).sum(1, keepdim=True)
    expected_counts = true_counts.clamp(min=1) * (len(points) / len(true_points))
    hexagonal_spacing = (2 * torch.pi * radius**2 / 3**0.5 / counts.clamp(min=1)).sqrt()
    spacing_errors = (is_in_ball * (spacing - hexagonal_spacing).square() / hexagonal_spacing).sum(1, keepdim=True)
    return ((counts - expected_counts).square() / expected_counts * spacing_errors).mean()
