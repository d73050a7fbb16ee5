"""EGP3D's edge-guided losses, between the projected cloud's concave hull and the color image's edges."""

import logging
from typing import NamedTuple, Self

import torch
from torch import Tensor

from egp3d.core.rig import Rig
from egp3d.geometry import lens
from egp3d.geometry.concave_hull import compute_concave_hull
from egp3d.geometry.neighbors import compute_nearest_distances
from egp3d.models.points.outline_edges import MIN_OUTLINE_POINTS, find_outline_edges, get_depth_pixel_size
from egp3d.models.points.point_losses import compute_squared_distances
from egp3d.models.points.preprocessing import NormalizedCloud
from egp3d.utils.arrays import Array

logger = logging.getLogger(__name__)

_SAMPLES_PER_SIDE = 4  # of the hull polygon


class EdgeWeights(NamedTuple):
    """The weights of the three losses, which are in color pixels."""

    chamfer: float  # the sum of squared distances
    hausdorff: float  # the largest distance
    smooth: float  # the sum of changes between consecutive sides


PUBLISHED_EDGE_WEIGHTS = EdgeWeights(chamfer=1e-5, hausdorff=1e-2, smooth=1e-2)
TUNED_EDGE_WEIGHTS = EdgeWeights(chamfer=2e-6, hausdorff=2e-5, smooth=2e-7)


class EdgeGuide:
    """Its methods take (M, 3) points in the normalized coordinates of `cloud`."""

    def __init__(self, cloud: NormalizedCloud, rig: Rig, edge_pixels: Array, weights: EdgeWeights) -> None:
        self._cloud = cloud
        self._rig = rig
        self._edge_pixels = edge_pixels
        self._weights = weights
        self._depth_pixel_size = get_depth_pixel_size(rig)
        self.stiffness = 4e-7 * self._depth_pixel_size**2  # a weight for squared displacements, in point spacings

    @classmethod
    def from_cloud(cls, cloud: NormalizedCloud, weights: EdgeWeights) -> Self | None:
        """Return None if there is no color image, or it has no edges along the cloud's outline."""
        if cloud.frame is None:
            return None
        # The outermost new points belong about half their spacing inside the edge.
        inset = 0.6 * (len(cloud.indices) / cloud.target_point_count) ** 0.5
        _, edge_pixels = find_outline_edges(cloud.frame, cloud.cloud.points[cloud.indices], inset)
        if len(edge_pixels) < MIN_OUTLINE_POINTS:
            logger.info("Skipping edge guidance: found %d edge points, need %d", len(edge_pixels), MIN_OUTLINE_POINTS)
            return None
        return cls(cloud, cloud.frame.rig, edge_pixels, weights)

    def compute_hull(self, points: Tensor) -> Tensor:
        """Return the indices of the points on the concave hull of their projection, in order."""
        pixels = self._project_to_color(points).detach().cpu().double().numpy()
        return torch.from_numpy(compute_concave_hull(pixels)).to(points.device)

    def compute_loss(self, hull_points: Tensor) -> Tensor:
        """Return the paper's equation 8 for the hull's points in order. Parts with no edge nearby are ignored."""
        corners = self._project_to_color(hull_points)
        next_corners = corners.roll(-1, 0)
        # The sides are sampled too; otherwise the loss would drag the few corners along the edge.
        samples = torch.cat(
            [corners.lerp(next_corners, index / _SAMPLES_PER_SIDE) for index in range(_SAMPLES_PER_SIDE)]
        )
        edge_distances = compute_nearest_distances(samples.detach().cpu().numpy(), self._edge_pixels)
        is_matched = torch.from_numpy(edge_distances < 2 * self._depth_pixel_size)
        if not is_matched.any():
            return corners.sum() * 0
        edge_pixels = corners.new_tensor(self._edge_pixels)
        squared_distances = torch.cat(compute_squared_distances(samples[is_matched], edge_pixels))
        sides = next_corners - corners
        chamfer = squared_distances.sum()
        hausdorff = (squared_distances.max() + 1e-9).sqrt()
        smoothness = ((sides.roll(-1, 0) - sides).square().sum(1) + 1e-9).sqrt().sum()
        return torch.stack([chamfer, hausdorff, smoothness]) @ corners.new_tensor(self._weights)

    def _project_to_color(self, points: Tensor) -> Tensor:
        color_from_depth = points.new_tensor(self._rig.color_from_depth)
        depth_points = points * self._cloud.radius + points.new_tensor(self._cloud.center)
        x, y, z = (depth_points @ color_from_depth[:3, :3].T + color_from_depth[:3, 3]).unbind(1)
        camera = self._rig.color
        return torch.stack(lens.project(x, y, z, camera.lens_parameters, camera.lens == "fisheye")[:2], 1)
