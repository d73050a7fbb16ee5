"""The camera's poses over time."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
from scipy.spatial.transform import Rotation

from egp3d.core.frame import Frame
from egp3d.fusion.keyframe_store import KeyframeStore
from egp3d.geometry.transforms import get_rotation_vector, make_transform
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

_MIN_SKEW_S, _MAX_SKEW_S = 0.001, 0.1
_VELOCITY_WINDOW_S = 0.15  # on each side of a keyframe


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The tracked frames' depth times, and their (N, 4, 4) transforms to the first depth camera's frame."""

    times_s: Array
    world_from_camera: Array

    def __len__(self) -> int:
        return len(self.times_s)

    @classmethod
    def from_records(cls, records: Array, keyframe_poses: Array) -> "Trajectory":
        """Place each tracked frame relative to its keyframe."""
        records = records[(records["keyframe"] >= 0) & (records["keyframe"] < len(keyframe_poses))]
        return cls(records["time_s"], keyframe_poses[records["keyframe"]] @ records["keyframe_from_camera"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the TUM format: one line of time, position and quaternion (x, y, z, w) for each frame."""
        quaternions = Rotation.from_matrix(self.world_from_camera[:, :3, :3]).as_quat()
        rows = np.column_stack([self.times_s, self.world_from_camera[:, :3, 3], quaternions])
        with write_atomically(path, overwrite=True) as temporary_path:
            np.savetxt(temporary_path, rows, ["%.6f"] * 4 + ["%.9f"] * 4, header="timestamp tx ty tz qx qy qz qw")


class SkewCompensator:
    """Reads keyframes with extrinsics that include the camera's motion between the depth and the color exposure."""

    def __init__(self, store: KeyframeStore) -> None:
        self._store = store
        self._trajectory = Trajectory.from_records(store.read_frame_records(), store.get_poses())

    def read_frame(self, index: int) -> Frame:
        frame, times_s = self._store.read_frame(index), self._trajectory.times_s
        window = np.flatnonzero(np.abs(times_s - self._store.keyframes[index].time_s) < _VELOCITY_WINDOW_S)
        if not (frame.skew_s and _MIN_SKEW_S < abs(frame.skew_s) < _MAX_SKEW_S and len(window)):
            return frame
        duration_s = times_s[window[-1]] - times_s[window[0]]
        if duration_s <= abs(frame.skew_s):
            return frame
        first, last = self._trajectory.world_from_camera[window[[0, -1]]]
        last_from_first, fraction = np.linalg.inv(last) @ first, frame.skew_s / duration_s
        motion = make_transform(fraction * last_from_first[:3, 3], fraction * get_rotation_vector(last_from_first))
        return replace(frame, rig=replace(frame.rig, color_from_depth=frame.rig.color_from_depth @ motion))
