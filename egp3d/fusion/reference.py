"""Reference depth for keyframes, rendered from the surface that the other keyframes' raw depth fuses to."""

from typing import NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.fusion.reconstruction import PosedKeyframes, allocate_volume, fuse_surface, get_sensor_depth
from egp3d.fusion.vertex_colors import find_visible_vertices
from egp3d.utils.arrays import Array

MIN_VIEW_COUNT = 4
METHOD_DESCRIPTION = (
    "TSDF fusion of the raw depth of the scan's other keyframes, with no model, rendered from this frame's pose; "
    f"trusted where at least {MIN_VIEW_COUNT} of those keyframes agree with the surface"
)
_MARGIN_PX = 4  # of support around the object, which gives its silhouette a background


class Reference(NamedTuple):
    depth: Array  # in meters; NaN where the ray meets no surface
    trusted: Array


class ReferenceRenderer:
    """Renders the surface of `keyframes`, including the support, in `PASS_COUNT` passes over them."""

    PASS_COUNT = 3

    def __init__(self, keyframes: PosedKeyframes, voxel_size_m: float) -> None:
        volume = allocate_volume(keyframes, voxel_size_m, _MARGIN_PX)
        surface = fuse_surface(keyframes, volume, get_sensor_depth)
        normals, view_counts = surface.compute_normals(), np.zeros(len(surface.vertices), np.int32)
        for view, world_from_camera in keyframes.iterate_views():
            view_counts[find_visible_vertices(surface.vertices, normals, view, world_from_camera).indices] += 1
        self._is_confirmed = (view_counts[surface.faces] >= MIN_VIEW_COUNT).all(1)
        self._raycaster = surface.create_raycaster()

    def render(self, camera: Intrinsics, world_from_camera: Array) -> Reference:
        x, y = np.nan_to_num(camera.get_rays())
        directions = np.dstack([x, y, np.ones_like(x)]) @ world_from_camera[:3, :3].T
        rays = np.dstack([np.broadcast_to(world_from_camera[:3, 3], directions.shape), directions])
        hits = self._raycaster.cast_rays(rays.astype(np.float32))
        depth = hits["t_hit"].numpy()  # the directions have z = 1
        is_front = (hits["primitive_normals"].numpy() * directions).sum(-1) < 0
        is_hit = np.isfinite(depth + camera.get_rays()[0]) & is_front
        trusted = np.zeros_like(is_hit)
        trusted[is_hit] = self._is_confirmed[hits["primitive_ids"].numpy()[is_hit]]
        return Reference(np.where(is_hit, depth, np.nan), trusted)
