"""EGP3D's Chamfer, Hausdorff and smoothness losses, in a form for grids.

The paper measures between two sets of edge points. On a grid, the area between two edges, weighted by distance from
the true one, is their squared Chamfer distance; its deepest point is their Hausdorff distance; and the turning of the
mask's gradient is the edge's smoothness. All tensors are (B, 1, sH, sW).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import blur, dilate

BAND_PX = 4  # true pixels on each side of an edge


def compute_edge_distance(is_edge: Tensor) -> Tensor:
    """Return the chessboard distance to the nearest edge pixel, up to `BAND_PX`."""
    reached = is_edge.float()
    distance = 1 - reached
    for _ in range(BAND_PX - 1):
        reached = dilate(reached, 1)
        distance = distance + 1 - reached
    return distance


def compute_edge_losses(
    foreground: Tensor, error: Tensor, mask: Tensor, distance: Tensor, edge_length: Tensor
) -> dict[str, Tensor]:
    """`foreground` is the predicted soft mask, and `error` its expected absolute difference from the true one."""
    misplaced = error * (distance + 0.5) * mask * (distance < BAND_PX)
    dx, dy = _compute_gradient(blur(foreground))
    dxx, dxy = _compute_gradient(dx)
    _, dyy = _compute_gradient(dy)
    turning = (dxx * dy**2 - 2 * dxy * dx * dy + dyy * dx**2).abs() / (dx**2 + dy**2 + 0.01)
    blocks = misplaced.unflatten(3, (-1, 16)).unflatten(2, (-1, 16))
    return {
        "chamfer": misplaced.sum() / edge_length,
        "hausdorff": torch.amax(blocks, (3, 5)).mean(),
        "smooth": (turning * mask * (distance == 0))[..., 3:-3, 3:-3].sum() / edge_length,
    }


def _compute_gradient(image: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(image, (1, 1, 1, 1))
    return (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
