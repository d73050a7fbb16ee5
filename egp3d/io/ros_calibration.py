"""Camera models from `sensor_msgs/CameraInfo`, and extrinsics from tf."""

from typing import Any

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.errors import InputError
from egp3d.geometry.transforms import make_transform_from_quaternion
from egp3d.utils.arrays import Array

CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_LENS_MODELS = {
    "": "brown",
    "plumb_bob": "brown",
    "rational_polynomial": "brown",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
}


def parse_camera_info(message: Any, is_rectified: bool) -> Intrinsics | None:
    """Return the intrinsics of the published image, after its ROI and binning; None if they are uncalibrated."""
    is_ros1 = hasattr(message, "K")
    matrix, projection = (message.K, message.P) if is_ros1 else (message.k, message.p)
    distortion = np.asarray(message.D if is_ros1 else message.d)
    if is_rectified and projection[0] > 0:
        matrix = np.reshape(projection, (3, 4))[:, :3].ravel()
    if not matrix[0] > 0:
        return None
    model = message.distortion_model.strip().lower()
    lens = "brown" if is_rectified else _LENS_MODELS.get(model)
    if is_rectified or (lens != "fisheye" and not distortion.any()):
        lens, distortion = "brown", distortion[:0]
    if lens is None:
        raise InputError(f"Unknown distortion model {model!r}; expected one of {', '.join(list(_LENS_MODELS)[1:])}.")
    term_count = 4 if lens == "fisheye" else 8
    if not distortion[term_count:].any():
        distortion = distortion[:term_count]
    fx, _, cx, _, fy, cy = matrix[:6]
    intrinsics = Intrinsics(message.width, message.height, fx, fy, cx, cy, lens, distortion.tolist())
    roi = message.roi
    if roi.width and roi.height:
        intrinsics = intrinsics.crop(roi.x_offset, roi.y_offset, roi.width, roi.height)
    binning_x, binning_y = max(message.binning_x, 1), max(message.binning_y, 1)
    if binning_x * binning_y > 1:
        intrinsics = intrinsics.resize(intrinsics.width // binning_x, intrinsics.height // binning_y)
    return intrinsics


def get_frame_id(header: Any) -> str:
    """Return the header's tf frame, without the leading slash that ROS 1 allows."""
    return str(header.frame_id).lstrip("/")


class TransformTree:
    """The first transform of each tf frame. That suffices for two cameras that are rigidly connected."""

    def __init__(self) -> None:
        self._transforms: dict[str, Any] = {}  # `TransformStamped`, by child frame

    def add_message(self, message: Any) -> None:
        for stamped in message.transforms:
            self._transforms.setdefault(stamped.child_frame_id.lstrip("/"), stamped)

    def find_transform(self, target_frame: str, source_frame: str) -> Array | None:
        """Return the (4, 4) target_from_source transform in metres, or None if tf does not connect the frames."""
        from_target = self._list_ancestors(target_frame)
        for ancestor, ancestor_from_source in self._list_ancestors(source_frame).items():
            if ancestor in from_target:
                return np.asarray(np.linalg.solve(from_target[ancestor], ancestor_from_source))
        return None

    def _list_ancestors(self, frame: str) -> dict[str, Array]:
        """Return ancestor_from_frame for the frame itself and each ancestor, nearest first."""
        ancestors: dict[str, Array] = {}
        ancestor_from_frame = np.eye(4)
        while frame not in ancestors:
            ancestors[frame] = ancestor_from_frame
            if stamped := self._transforms.get(frame):
                ancestor_from_frame = _parse_transform(stamped.transform) @ ancestor_from_frame
                frame = get_frame_id(stamped.header)
        return ancestors


def _parse_transform(transform: Any) -> Array:
    translation, rotation = transform.translation, transform.rotation
    quaternion = np.array([rotation.x, rotation.y, rotation.z, rotation.w])
    if not abs(np.linalg.norm(quaternion) - 1) < 0.1:
        raise InputError(f"Expected a unit quaternion in tf; got {quaternion.tolist()}.")
    return make_transform_from_quaternion((translation.x, translation.y, translation.z), quaternion)
