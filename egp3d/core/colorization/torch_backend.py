"""Colorizing depth in torch: the counterpart of `numba_kernels` for a GPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.core.colorization.projection import (
    NEUTRAL_GRAY,
    ColorProjection,
    compute_occluders,
    get_occlusion_map_shape,
    is_hidden,
    project_to_color,
    to_occlusion_cell,
)
from egp3d.geometry.morphology_torch import dilate


def compute_occlusion_map(depth: Tensor, rays: Tensor, view: ColorProjection, fisheye: bool) -> Tensor:
    """The greatest 1/z that the colour camera meets in each cell of its image. `depth` is (1, 1, H, W)."""
    rows, columns = get_occlusion_map_shape(view)
    occlusion = depth.new_zeros(rows * columns)
    if view.parallax:
        blocking = 1 / compute_occluders(torch.where(depth > 0, 1 / depth, 0), dilate)[0, 0]
        u, v, inverse_depth, inside = project_to_color(rays[0], rays[1], blocking, view, fisheye)
        cells = _index(to_occlusion_cell(u, view), to_occlusion_cell(v, view), columns, inside)
        occlusion.scatter_reduce_(0, cells.ravel(), torch.where(inside, inverse_depth, 0).ravel(), "amax")
    return F.max_pool2d(F.pad(occlusion.view(1, rows, columns), (1, 0, 1, 0)), 2, 1)[0]


def colorize_depth(
    depth: Tensor, rays: Tensor, image: Tensor, occlusion: Tensor, view: ColorProjection, fisheye: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For every pixel of (H, W) `depth`: its point, its colour, whether it is coloured, and whether it exists."""
    u, v, inverse_depth, inside = project_to_color(rays[0], rays[1], depth, view, fisheye)
    cells = _index(to_occlusion_cell(u, view) + 0.5, to_occlusion_cell(v, view) + 0.5, occlusion.shape[1], inside)
    colored = inside & ~is_hidden(inverse_depth, occlusion.ravel()[cells], view)
    colors = torch.where(
        colored[..., None], image.view(-1, 3)[_index(u + 0.5, v + 0.5, image.shape[1], inside)], NEUTRAL_GRAY
    )
    points = torch.stack([rays[0] * depth, rays[1] * depth, depth], -1)
    return points.view(-1, 3), colors.view(-1, 3), colored.ravel(), (depth > 0) & rays[0].isfinite()


def _index(x: Tensor, y: Tensor, columns: int, inside: Tensor) -> Tensor:
    return torch.where(inside, y.long() * columns + x.long(), 0)
