"""Point clouds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from egp3d.core.colorization.numba_backend import colorize_depth
from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.utils.arrays import Array, as_readonly_array, set_readonly

# The optional arrays that have a row for each point: their type, and the shape of a row.
_PER_POINT_FIELDS: dict[str, tuple[DTypeLike, tuple[int, ...]]] = {
    "colors": (np.uint8, (3,)),
    "colored": (bool, ()),
    "confidence": (np.float32, ()),
    "filled": (bool, ()),
    "normals": (np.float32, (3,)),
}


@dataclass(frozen=True, eq=False)
class PointCloud:
    """(N, 3) float32 points in metres, in the depth camera: x right, y down, z forward.

    A cloud from a file keeps that file's unit and axes, and has an `origin`. It is zero unless the cloud lies so far
    out that float32 would blur it; `points` are then relative to it, and saving adds it back.
    """

    points: Array
    colors: Array | None = None  # (N, 3) uint8 RGB
    colored: Array | None = None  # (N,) bool; False for gray points that the color camera could not see
    mask: Array | None = None  # (H, W) bool: the pixels that gave the points, in row-major order
    removed: int = 0  # the number of flying pixels that `from_frame` left out
    origin: Array | None = None  # (3,) float64
    confidence: Array | None = None  # (N,) float32 from 0 to 1, from a grid model
    filled: Array | None = None  # (N,) bool; True for points that hole filling added
    normals: Array | None = None  # (N, 3) float32, from a file
    attributes: Mapping[str, Array] = field(default_factory=dict)  # other (N,) columns of a file, such as intensity
    rig: Rig | None = None  # of the frame. The grid of `mask` is its depth camera's, or a multiple of that
    model_name: str | None = None  # of the model that made the points

    def __post_init__(self) -> None:
        points = as_readonly_array(self.points, np.float32)
        if points.ndim != 2 or points.shape[1] != 3:
            raise InputError(f"The points have shape {points.shape}; expected (N, 3).")
        if self.colors is not None:
            colors = np.asarray(self.colors)
            if colors.dtype != np.uint8 and (colors.dtype.kind not in "iu" or (colors != colors.clip(0, 255)).any()):
                raise InputError("The colours are not whole numbers from 0 to 255. Convert them to uint8 RGB.")
        vars(self)["points"] = points
        for name, (dtype, row_shape) in _PER_POINT_FIELDS.items():
            if (values := getattr(self, name)) is not None:
                vars(self)[name] = _validate_array(name, values, dtype, (len(points), *row_shape))
        vars(self)["attributes"] = {
            name: _validate_array(name, values, None, (len(points),)) for name, values in self.attributes.items()
        }

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def from_frame(cls, frame: Frame, filtered: bool = True) -> "PointCloud":
        """Return the sensor's own cloud. `filtered=False` keeps the flying pixels at its depth edges."""
        if not filtered:
            return cls(*colorize_depth(frame.depth, frame), rig=frame.rig)
        is_flying = find_flying_pixels(frame.depth)
        depth = set_readonly(np.where(is_flying, np.nan, frame.depth))
        return cls(*colorize_depth(depth, frame), removed=int(is_flying.sum()), rig=frame.rig)

    @property
    def grid_intrinsics(self) -> Intrinsics:
        """The camera model of the grid of `mask`, for a cloud from a frame."""
        assert self.mask is not None and self.rig is not None
        return self.rig.depth.resize(self.mask.shape[1], self.mask.shape[0])

    def take(self, indices: Array) -> "PointCloud":
        """Return the points at `indices`, which may repeat, with all their values. The result has no `mask`."""
        arrays = {name: getattr(self, name) for name in ("points", *_PER_POINT_FIELDS)}
        rows = {name: None if each is None else set_readonly(each.take(indices, 0)) for name, each in arrays.items()}
        attributes = {name: set_readonly(values.take(indices)) for name, values in self.attributes.items()}
        return replace(self, mask=None, attributes=attributes, **rows)  # type: ignore[arg-type]

    def select(self, is_selected: Array) -> "PointCloud":
        """Return the points at which the (N,) Boolean `is_selected` is true, with `mask` updated to match."""
        selected = self.take(np.flatnonzero(is_selected))
        if self.mask is None:
            return selected
        mask = self.mask.copy()
        mask[self.mask] = is_selected
        return replace(selected, mask=mask)

    def only(self, pixels: Array) -> "PointCloud":
        """Return the points of a cloud from a frame at `pixels`, an (H, W) Boolean image on the grid of `mask`."""
        assert self.mask is not None
        return replace(self.take(np.flatnonzero(pixels[self.mask])), mask=self.mask & pixels)

    def to_depth_image(self) -> Array:
        """Return z as an (H, W) float32 image, NaN where `mask` is false."""
        assert self.mask is not None
        depth = np.full(self.mask.shape, np.nan, np.float32)
        depth[self.mask] = self.points[:, 2]
        return depth

    def to_color_image(self) -> Array:
        """Return the colors as an (H, W, 3) uint8 image, zero where `mask` is false."""
        assert self.mask is not None and self.colors is not None
        image = np.zeros((*self.mask.shape, 3), np.uint8)
        image[self.mask] = self.colors
        return image

    def save(
        self,
        path: str | PathLike[str],
        *,
        text: bool = False,
        overwrite: bool = True,
        normals: bool = False,
        confidence: bool = False,
        organized: bool = False,
        mesh: bool = False,
        align: str | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        """Write points (PLY, PCD, XYZ, NPZ), a mesh (OBJ, GLB) or a depth image (PNG, TIFF), by the extension.

        The file appears whole or not at all. Points that are not finite are left out.

        Args:
            text: Write PLY and PCD as ASCII.
            normals: Add normals that face the camera, unless the cloud has its own.
            confidence: Add the model's confidence to PLY and PCD. NPZ always has it.
            organized: Write a PCD file with a point for each pixel, NaN in holes.
            mesh: Write a PLY file with triangles.
            align: "color" renders a depth image in the color camera; "realsense" does so as `rs.align` does.
            progress: Takes the number of points written, and may raise to cancel.
        """
        from egp3d.io.point_cloud_writer import SaveOptions, write_cloud

        write_cloud(self, path, SaveOptions(text, overwrite, normals, confidence, organized, mesh, align), progress)


def _validate_array(name: str, values: ArrayLike, dtype: DTypeLike | None, expected_shape: tuple[int, ...]) -> Array:
    array = as_readonly_array(values, dtype or np.asarray(values).dtype)
    if array.shape != expected_shape:
        raise InputError(f"`{name}` has shape {array.shape}; expected {expected_shape}, with one row per point.")
    return array
