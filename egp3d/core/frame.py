"""A synchronized depth and color image pair, with its calibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from egp3d.core.depth_encoding import decode_depth
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.utils.arrays import Array, as_readonly_array, set_readonly, validate_finite

MAX_SKEW_S = 0.035  # between depth and colour; just over half a frame at 15 a second


@dataclass(frozen=True, eq=False)
class Frame:
    """(H, W) depth (z in metres, NaN holes) and (H', W', 3) uint8 RGB, each on its own camera's pixel grid.

    Zero, negative and infinite depths become holes. `depth_unit_m` is the step of the sensor's
    raw values, which lets the frame be saved exactly.
    """

    depth: Array
    color: Array
    rig: Rig
    infrared: Array | None = None
    depth_time_s: float | None = None
    color_time_s: float | None = None
    depth_unit_m: float | None = None

    def __post_init__(self) -> None:
        depth = np.asarray(self.depth)
        color = np.asarray(self.color)
        if depth.dtype.kind != "f":
            raise InputError(f"Depth is {depth.dtype}, not metres. Use Frame.from_raw with the sensor's depth unit.")
        if color.dtype != np.uint8:
            raise InputError(f"Colour is {color.dtype}. Convert it to uint8 RGB.")
        _check_size("depth", depth, self.rig.depth)
        _check_size("colour", color, self.rig.color, 3)
        depth = depth.astype(np.float32, order="C")
        depth[(depth <= 0) | (depth == np.inf)] = np.nan
        vars(self).update(depth=set_readonly(depth), color=as_readonly_array(color, np.uint8))
        if self.infrared is not None:
            _check_size("infrared", np.asarray(self.infrared), self.rig.depth)
            vars(self).update(infrared=as_readonly_array(self.infrared, np.uint16))

    @classmethod
    def from_raw(cls, raw: Array, depth_unit_m: float, color: Array, rig: Rig, **optional: Any) -> "Frame":
        """Make a frame from (H, W) depth in multiples of `depth_unit_m`, in which 0 and 65535 are holes.

        The rig's depth correction is applied here. Floating-point `raw` may also be in metres, with a unit of 1.
        """
        raw = np.asarray(raw)
        depth_unit_m = float(validate_finite("The depth unit", depth_unit_m))
        is_float = raw.dtype.kind == "f"
        if not 1e-7 <= depth_unit_m <= (1 if is_float else 0.1):
            raise InputError(f"A depth unit of {depth_unit_m} m fits no sensor. Give metres per step: 0.001 for mm.")
        depth = rig.apply_depth_correction(decode_depth(raw, depth_unit_m))
        is_quantized = not is_float or (depth_unit_m <= 0.1 and np.array_equal(raw, raw.round(), equal_nan=True))
        return cls(depth, color, rig, depth_unit_m=depth_unit_m if is_quantized else None, **optional)

    @cached_property
    def inverse_depth(self) -> Array:
        """(H, W) 1/z, with 0 in holes."""
        return set_readonly(np.fmax(1 / self.depth, 0))

    @property
    def skew_s(self) -> float | None:
        """The color timestamp minus the depth timestamp, if both are known."""
        return None if self.depth_time_s is None or self.color_time_s is None else self.color_time_s - self.depth_time_s

    @property
    def in_sync(self) -> bool:
        """Whether the skew is within `MAX_SKEW_S`, or unknown."""
        return abs(self.skew_s or 0) <= MAX_SKEW_S

    def with_rig(self, rig: Rig) -> "Frame":
        """Return the same measurements under another calibration, whose depth correction replaces this one's."""
        sensor_depth = self.rig.invert_depth_correction(self.depth)
        if self.depth_unit_m and self.rig.corrects_depth:  # back to the sensor's own steps, free of rounding
            sensor_depth = (sensor_depth / self.depth_unit_m).round() * np.float32(self.depth_unit_m)
        return replace(self, depth=rig.apply_depth_correction(sensor_depth), rig=rig)

    def with_depth(self, depth: Array) -> "Frame":
        """Return a copy with other (H, W) depth in metres, which is no longer quantized to `depth_unit_m`."""
        return replace(self, depth=depth, depth_unit_m=None)

    def only(self, mask: Array) -> "Frame":
        """Return a copy with holes outside the (H, W) `mask`."""
        _check_size("mask", np.asarray(mask), self.rig.depth)
        return replace(self, depth=np.where(mask, self.depth, np.nan))

    def crop(self, rows: slice, columns: slice) -> "Frame":
        """Return a window of the depth and infrared images, with the whole color image."""
        depth = self.depth[rows, columns]
        infrared = None if self.infrared is None else self.infrared[rows, columns]
        camera = self.rig.depth.crop(columns.start, rows.start, depth.shape[1], depth.shape[0])
        return replace(self, depth=depth, infrared=infrared, rig=replace(self.rig, depth=camera))

    def within(self, near_m: float, far_m: float) -> "Frame":
        """Return a copy with holes where depth is outside `near_m` to `far_m`."""
        if not 0 <= near_m < far_m:
            raise InputError(f"The depth range {near_m:g} to {far_m:g} m is empty. Put the near limit first.")
        return replace(self, depth=np.where((self.depth >= near_m) & (self.depth <= far_m), self.depth, np.nan))

    def binned(self, factor: int) -> "Frame":
        """Average blocks of `factor` by `factor` depth pixels, never across a depth edge or with a hole.

        A block becomes the mean of its pixels that lie on the same surface as its median.
        """
        if not 1 <= factor <= min(self.depth.shape):
            raise InputError(f"Cannot bin by {factor}. Use a factor from 1 to {min(self.depth.shape)}.")
        if factor == 1:
            return self
        height, width = (side // factor for side in self.depth.shape)

        def split_into_blocks(image: Array) -> Array:
            cells = image[: height * factor, : width * factor].reshape(height, factor, width, factor)
            return cells.transpose(1, 3, 0, 2).reshape(-1, height, width)

        sorted_depth = np.sort(split_into_blocks(self.depth), 0)
        median = np.take_along_axis(sorted_depth, (np.isfinite(sorted_depth).sum(0, keepdims=True) - 1) // 2, 0)
        is_same_surface = np.abs(sorted_depth - median) <= 0.015 * factor * median
        depth = np.where(is_same_surface, sorted_depth, 0).sum(0) / np.maximum(is_same_surface.sum(0), 1)
        infrared = None if self.infrared is None else split_into_blocks(self.infrared).mean(0).round()
        camera = self.rig.depth.crop(0, 0, width * factor, height * factor).resize(width, height)
        return replace(self, depth=depth, infrared=infrared, rig=replace(self.rig, depth=camera), depth_unit_m=None)


def _check_size(name: str, image: Array, camera: Intrinsics, *channels: int) -> None:
    if image.ndim < 2 or image.shape[2:] != channels:
        expected_shape = "(height, width, 3)" if channels else "(height, width)"
        raise InputError(f"The {name} image has shape {image.shape}. It must be {expected_shape}.")
    if image.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"The {name} image is {image.shape[1]}x{image.shape[0]}, but its intrinsics are for "
            f"{camera.width}x{camera.height}. Use the intrinsics of the mode that made the image."
        )
