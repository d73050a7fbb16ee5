"""The arrays and header text that the cloud writers store."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from egp3d.io.cloud_formats.table import SIGNATURE
from egp3d.utils.arrays import Array

FORMAT = 1
CAMERA_AXES = "depth camera, x right, y down, z forward"


@dataclass(frozen=True)
class CloudContents:
    points: Array  # (N, 3) float32, or float64 for survey coordinates
    colors: Array | None = None  # (N, 3) uint8 RGB
    normals: Array | None = None  # (N, 3) float32
    attributes: Mapping[str, Array] = field(default_factory=dict)  # each (N,), under an ASCII identifier
    faces: Array | None = None  # (F, 3) vertex indices
    grid_shape: tuple[int, int] | None = None  # if there is one row for each pixel, with NaN points in holes
    colored: Array | None = None  # (N,) bool, for NPZ
    mask: Array | None = None  # (H, W) bool, for NPZ
    unit: str = "metres"
    axes: str = CAMERA_AXES
    model_name: str | None = None

    @property
    def comments(self) -> list[str]:
        """The lines of a PLY or PCD header that describe the cloud."""
        lines = [f"{SIGNATURE} {FORMAT}; unit: {self.unit}; frame: {self.axes}"]
        if self.model_name:
            lines.append(f"model: {' '.join(self.model_name.split())}")
        return lines


def split_columns(array: Array | None, *names: str) -> dict[str, Array]:
    """Return the columns of an (N, len(names)) array by name, or nothing if there is no array."""
    return {} if array is None else dict(zip(names, array.T, strict=True))


def get_attribute_columns(contents: CloudContents) -> dict[str, Array]:
    """Return the attributes for PLY and PCD, which have no Boolean type."""
    return {name: each.view(np.uint8) if each.dtype == bool else each for name, each in contents.attributes.items()}
