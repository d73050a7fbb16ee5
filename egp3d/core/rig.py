"""The rig that joins a depth camera to a colour camera."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from egp3d.core.intrinsics import Intrinsics
from egp3d.errors import InputError
from egp3d.geometry.transforms import apply_transform
from egp3d.utils.arrays import Array, as_readonly_array, validate_finite

MAX_DEPTH_PIXELS = 2048 * 2048
MAX_COLOR_PIXELS = 64_000_000
DEPTH_BIAS_FIELDS = ("depth_scale", "depth_offset_m")


@dataclass(frozen=True, eq=False)
class Rig:
    """Two cameras and the 4x4 transform, in metres, that takes depth-camera points to the colour camera.

    True depth is the sensor's times `depth_scale`, plus `depth_offset_m`. `Frame.from_raw` applies that.
    """

    depth: Intrinsics
    color: Intrinsics
    color_from_depth: Array = field(default_factory=lambda: np.eye(4))
    depth_scale: float = 1.0
    depth_offset_m: float = 0.0

    def __post_init__(self) -> None:
        for name, limit in (("depth", MAX_DEPTH_PIXELS), ("color", MAX_COLOR_PIXELS)):
            camera = getattr(self, name)
            if camera.width * camera.height > limit:
                raise InputError(
                    f"The {name} camera is {camera.width}x{camera.height}, over the limit of {limit:,} pixels. "
                    "Use a smaller mode."
                )
        pose = validate_finite("color_from_depth", self.color_from_depth, 2)
        if pose.shape != (4, 4) or np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
            raise InputError("color_from_depth must be a 4x4 matrix whose last row is 0 0 0 1. Give it row by row.")
        rotation = pose[:3, :3]
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > 1e-2 or np.linalg.det(rotation) < 0:
            raise InputError("The top left 3x3 of color_from_depth is not a rotation. Check the calibration.")
        scale, offset = (float(validate_finite(name, getattr(self, name))) for name in DEPTH_BIAS_FIELDS)
        if abs(scale - 1) > 0.25 or abs(offset) > 0.5:
            raise InputError(
                f"A depth_scale of {scale:g} with a depth_offset_m of {offset:g} is no sensor's bias. "
                "The scale is near 1 and the offset is in metres; the unit belongs in depth_unit_m."
            )
        vars(self).update(
            color_from_depth=as_readonly_array(pose, np.float64), depth_scale=scale, depth_offset_m=offset
        )
        if self.baseline_m > 2:
            raise InputError(
                f"color_from_depth puts the cameras {self.baseline_m:.0f} m apart. Give it in metres, not millimetres."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rig) and self._get_comparison_key() == other._get_comparison_key()

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def _get_comparison_key(self) -> tuple[object, ...]:
        return self.depth, self.color, self.depth_scale, self.depth_offset_m, *self.color_from_depth.flat

    @property
    def baseline_m(self) -> float:
        """The distance between the two cameras."""
        return float(np.linalg.norm(self.color_from_depth[:3, 3]))

    @property
    def registered(self) -> bool:
        """Whether colour is already seen from the depth camera's own viewpoint."""
        return bool(np.array_equal(self.color_from_depth, np.eye(4)))

    @property
    def corrects_depth(self) -> bool:
        """Whether the depth correction differs from the identity."""
        return (self.depth_scale, self.depth_offset_m) != (1, 0)

    def apply_depth_correction(self, measured_m: Array) -> Array:
        """Return true depth from the sensor's, both in metres. Holes stay holes."""
        if not self.corrects_depth:
            return measured_m
        return np.where(measured_m > 0, measured_m * self.depth_scale + self.depth_offset_m, np.nan)

    def invert_depth_correction(self, depth_m: Array) -> Array:
        """Return the sensor's depth from true depth, both in metres."""
        return (depth_m - self.depth_offset_m) / self.depth_scale if self.corrects_depth else depth_m

    def project_to_color(self, points: ArrayLike) -> Array:
        """Map (..., 3) depth-camera points to (..., 2) colour pixels, whether or not they are hidden there."""
        return self.color.project(apply_transform(self.color_from_depth, np.asarray(points)))

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that rig.json and frame.json store."""
        entries: dict[str, Any] = {
            "depth": self.depth.to_dict(),
            "color": self.color.to_dict(),
            "color_from_depth": self.color_from_depth.tolist(),
        }
        if self.corrects_depth:
            entries |= {"depth_scale": self.depth_scale, "depth_offset_m": self.depth_offset_m}
        return entries

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Rig":
        """Read the keys that `to_dict` writes, and ignore any others."""
        depth = Intrinsics.from_dict(data.get("depth"), "depth")
        color = Intrinsics.from_dict(data.get("color"), "color")
        if "color_from_depth" not in data:
            raise InputError('"color_from_depth" is missing. Add the 4x4 matrix; it is the identity for aligned depth.')
        bias = {key: data[key] for key in DEPTH_BIAS_FIELDS if data.get(key) not in (None, "")}
        return cls(depth, color, data["color_from_depth"], bias.get("depth_scale", 1), bias.get("depth_offset_m", 0))
