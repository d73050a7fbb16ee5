"""The directions from which an object has been seen."""

from typing import NamedTuple

import numpy as np

from egp3d.fusion.segmentation import Subject
from egp3d.utils.arrays import Array

SECTOR_COUNT = 24
_HIGH_ELEVATION = np.radians(45)


class Coverage(NamedTuple):
    center: Array
    directions: Array  # (SECTOR_COUNT, 3) level unit vectors from the object; the first points to the first camera
    is_seen: Array  # (SECTOR_COUNT,)
    is_top_seen: bool

    @property
    def unseen_degrees(self) -> int:
        return int((~self.is_seen).sum()) * 360 // SECTOR_COUNT

    def describe(self) -> str:
        sides = (
            f"Unseen: {self.unseen_degrees} degrees around the object." if self.unseen_degrees else "All sides seen."
        )
        return sides if self.is_top_seen else f"{sides} The top has not been seen from above."


def get_up_direction(subject: Subject | None) -> Array:
    """Return the support's normal, or else the first camera's up axis."""
    return np.array([0.0, -1, 0]) if subject is None or subject.support_plane is None else subject.support_plane[:3]


def compute_coverage(camera_positions: Array, subject: Subject) -> Coverage:
    """A sector counts as seen if a camera lies within one sector's width of its center."""
    up = get_up_direction(subject)
    # The first view's centroid lies on the near side of the object.
    center = subject.center * (1 + 0.4 * subject.radius_m / np.linalg.norm(subject.center))
    offsets = camera_positions - center
    across = np.cross(up, offsets[0])
    across /= np.linalg.norm(across)
    axes = np.stack([np.cross(across, up), across])
    angles = np.linspace(0, 2 * np.pi, SECTOR_COUNT, endpoint=False)
    sectors = np.column_stack([np.cos(angles), np.sin(angles)])
    level_offsets = offsets @ axes.T
    radii = np.linalg.norm(level_offsets, axis=1)
    is_seen = (sectors @ level_offsets.T > np.cos(2 * np.pi / SECTOR_COUNT) * radii).any(1)
    return Coverage(center, sectors @ axes, is_seen, bool((np.arctan2(offsets @ up, radii) > _HIGH_ELEVATION).any()))
