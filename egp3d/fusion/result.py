"""A finished scan."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
from scipy.spatial import cKDTree

from egp3d.core.point_cloud import PointCloud
from egp3d.fusion.errors import ScanError
from egp3d.fusion.keyframe_store import KeyframeStore
from egp3d.fusion.surface import Surface
from egp3d.fusion.trajectory import Trajectory
from egp3d.fusion.watertight import close_surface
from egp3d.io.mesh import write_mesh
from egp3d.utils.arrays import Array

_MAX_MEASURED_DISTANCE_VOXELS = 2


@dataclass(frozen=True, eq=False)
class ScanResult:
    """A colored mesh in meters, in the first depth camera's frame, and how it was measured."""

    vertices: Array  # (N, 3) float32
    faces: Array  # (M, 3) int32
    colors: Array  # (N, 3) uint8 RGB
    filled: Array  # (N,) bool; true where `make_watertight` invented the surface
    trajectory: Trajectory
    warnings: list[str]
    frame_count: int  # tracked or not
    voxel_size_m: float
    support_plane: Array | None  # (a, b, c, d) of the removed table or plate
    store: KeyframeStore
    keyframe_poses: Array  # refined

    @property
    def normals(self) -> Array:
        return Surface(self.vertices, self.faces).compute_normals()

    @property
    def filled_fraction(self) -> float:
        """The part of the area that was not measured."""
        areas = np.linalg.norm(Surface(self.vertices, self.faces).compute_area_vectors(), axis=1)
        return float(np.average(self.filled[self.faces].mean(1), weights=areas))

    def describe(self) -> str:
        """Return a summary for the operator."""
        text = (
            f"{len(self.faces):,} triangles at a voxel size of {1000 * self.voxel_size_m:.2g} mm; "
            f"{len(self.trajectory):,} of {self.frame_count:,} frames tracked, {len(self.keyframe_poses):,} fused."
        )
        if self.filled.any():
            text += f" {self.filled_fraction:.1%} of the surface is filled in, not measured, and is plain grey."
        return text

    def make_watertight(self) -> "ScanResult":
        """Return the scan with a closed mesh, in which `filled` marks the vertices far from any measurement."""
        if self.store.is_scene:
            raise ScanError("A scene has no inside, so its mesh cannot be watertight. Scan one object.")
        closed = close_surface(Surface(self.vertices, self.faces), self.support_plane, self.voxel_size_m)
        distances, indices = cKDTree(self.vertices).query(closed.vertices)
        filled = (distances > _MAX_MEASURED_DISTANCE_VOXELS * self.voxel_size_m) | self.filled[indices]
        colors = np.where(filled[:, None], np.uint8(128), self.colors[indices])
        return replace(self, vertices=closed.vertices, faces=closed.faces, colors=colors, filled=filled)

    def save_cloud(self, path: str | PathLike[str]) -> None:
        """Write the measured vertices, with their colors and normals."""
        mask = ~self.filled
        PointCloud(self.vertices[mask], self.colors[mask], normals=self.normals[mask]).save(path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the mesh as PLY, OBJ or GLB, by the extension of `path`."""
        write_mesh(path, self.vertices, self.faces, self.colors)
