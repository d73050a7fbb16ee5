"""Builds standard ROS 2 messages, and encodes a frame of a recording as a set of them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.raw_frame import RawFrame
from egp3d.core.rig import Rig
from egp3d.geometry.transforms import get_quaternion
from egp3d.io.format_version import check_format_version
from egp3d.io.rig_file import to_ros_camera_model
from egp3d.io.ros_bag import get_typestore
from egp3d.io.ros_images import decode_color_image, decode_gray_image
from egp3d.utils.arrays import Array

# Format 1 stored integer depth as 16UC1 whatever its unit. Format 2 does so only for millimetres, as ROS expects.
RECORDING_FORMAT = 2
ROS_DEPTH_UNIT_M = 0.001  # of 16UC1 depth, by REP 118
DEPTH_FRAME_ID = "depth_optical_frame"
METADATA_TOPIC = "/egp3d/frame"
DEPTH_TOPIC = "/depth/image_raw"
DEPTH_INFO_TOPIC = "/depth/camera_info"
_COLOR_FRAME_ID = "color_optical_frame"
_INFRARED_TOPIC = "/depth/infrared"
_COLOR_TOPIC = "/color/image_raw"
_JPEG_TOPIC = "/color/image_raw/compressed"
_COLOR_INFO_TOPIC = "/color/camera_info"
_TF_TOPIC = "/tf"
MESSAGE_TYPES = {
    METADATA_TOPIC: "std_msgs/msg/String",
    DEPTH_TOPIC: "sensor_msgs/msg/Image",
    _INFRARED_TOPIC: "sensor_msgs/msg/Image",
    _COLOR_TOPIC: "sensor_msgs/msg/Image",
    _JPEG_TOPIC: "sensor_msgs/msg/CompressedImage",
    DEPTH_INFO_TOPIC: "sensor_msgs/msg/CameraInfo",
    _COLOR_INFO_TOPIC: "sensor_msgs/msg/CameraInfo",
    _TF_TOPIC: "tf2_msgs/msg/TFMessage",
}
_DTYPES = {"16UC1": "<u2", "32FC1": "<f4", "mono16": "<u2", "rgb8": "u1"}


class FrameMetadata(NamedTuple):
    """What a recording stores with each frame, besides the frame itself."""

    camera_name: str
    simulated: bool
    dropped_count: int  # of all frames before this one


def encode_frame(raw: RawFrame, time_ns: int, metadata: FrameMetadata) -> dict[str, Any]:
    """Return one frame's messages by topic. `decode_frame` needs only the images and `METADATA_TOPIC`."""
    depth_header = create_header(time_ns, DEPTH_FRAME_ID)
    color_header = create_header(time_ns, _COLOR_FRAME_ID)
    stored_metadata = {
        "format": RECORDING_FORMAT,
        "camera": metadata.camera_name,
        "simulated": metadata.simulated,
        "dropped": metadata.dropped_count,
        "depth_unit_m": raw.depth_unit_m,
        "depth_time_s": raw.depth_time_s,
        "color_time_s": raw.color_time_s,
        **raw.rig.to_dict(),
    }
    transform = create_message(
        "geometry_msgs/TransformStamped", depth_header, _COLOR_FRAME_ID, _create_color_transform(raw.rig)
    )
    messages = {
        METADATA_TOPIC: create_message("std_msgs/String", json.dumps(stored_metadata)),
        DEPTH_TOPIC: _create_depth_image(depth_header, raw),
        DEPTH_INFO_TOPIC: create_camera_info(depth_header, raw.rig.depth),
        _COLOR_INFO_TOPIC: create_camera_info(color_header, raw.rig.color),
        _TF_TOPIC: create_message("tf2_msgs/TFMessage", [transform]),
    }
    if raw.infrared is not None:
        messages[_INFRARED_TOPIC] = create_image(depth_header, raw.infrared, "mono16")
    if isinstance(raw.color, bytes):
        jpeg = np.frombuffer(raw.color, np.uint8)
        messages[_JPEG_TOPIC] = create_message("sensor_msgs/CompressedImage", color_header, "jpeg", jpeg)
    else:
        messages[_COLOR_TOPIC] = create_image(color_header, raw.color, "rgb8")
    return messages


def decode_frame(serialized_messages: Mapping[str, bytes]) -> tuple[RawFrame, FrameMetadata]:
    """Invert `encode_frame`, from CDR messages by topic."""

    def deserialize_topic(topic: str) -> Any:
        return get_typestore().deserialize_cdr(serialized_messages[topic], MESSAGE_TYPES[topic])

    stored = json.loads(deserialize_topic(METADATA_TOPIC).data)
    check_format_version(stored["format"], RECORDING_FORMAT, "The recording")
    depth = decode_gray_image(deserialize_topic(DEPTH_TOPIC))
    if depth.dtype.kind == "f" and stored["depth_unit_m"] is not None:
        depth = np.nan_to_num(depth / stored["depth_unit_m"]).round().astype(np.uint16)
    color: Array | bytes
    if _JPEG_TOPIC in serialized_messages:
        color = deserialize_topic(_JPEG_TOPIC).data.tobytes()
    else:
        color = decode_color_image(deserialize_topic(_COLOR_TOPIC))
    has_infrared = _INFRARED_TOPIC in serialized_messages
    raw = RawFrame(
        depth=depth,
        depth_unit_m=stored["depth_unit_m"],
        color=color,
        rig=Rig.from_dict(stored),
        infrared=decode_gray_image(deserialize_topic(_INFRARED_TOPIC)) if has_infrared else None,
        depth_time_s=stored["depth_time_s"],
        color_time_s=stored["color_time_s"],
    )
    return raw, FrameMetadata(stored["camera"], bool(stored["simulated"]), int(stored["dropped"]))


def create_message(type_name: str, *fields: object) -> Any:
    """Return a message of a type such as "std_msgs/String", from its fields in order."""
    return get_typestore().types[type_name.replace("/", "/msg/")](*fields)


def create_header(time_ns: int, frame_id: str) -> Any:
    stamp = create_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
    return create_message("std_msgs/Header", stamp, frame_id)


def create_image(header: Any, pixels: Array, encoding: str) -> Any:
    """Return an `Image` of (H, W) or (H, W, 3) `pixels`, as 16UC1, 32FC1, mono16 or rgb8."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, _DTYPES[encoding]).reshape(height, -1).view(np.uint8)
    is_bigendian = 0
    return create_message(
        "sensor_msgs/Image", header, height, width, encoding, is_bigendian, rows.shape[1], rows.ravel()
    )


def create_camera_info(header: Any, intrinsics: Intrinsics) -> Any:
    model, distortion, projection = to_ros_camera_model(intrinsics)
    size = intrinsics.height, intrinsics.width
    matrices = projection[:, :3].ravel(), np.eye(3).ravel(), projection.ravel()  # K, R and P
    binning = 0, 0
    full_roi = create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return create_message("sensor_msgs/CameraInfo", header, *size, model, distortion, *matrices, *binning, full_roi)


def _create_depth_image(header: Any, raw: RawFrame) -> Any:
    """Return millimetres as 16UC1, and any other unit as 32FC1 metres, which still gives back every raw step."""
    if raw.depth_unit_m is None:
        return create_image(header, raw.depth, "32FC1")
    if raw.depth_unit_m == ROS_DEPTH_UNIT_M:
        return create_image(header, raw.depth, "16UC1")
    depth_m = raw.depth * np.float32(raw.depth_unit_m)
    return create_image(header, np.where(raw.depth > 0, depth_m, np.nan), "32FC1")


@lru_cache(maxsize=4)
def _create_color_transform(rig: Rig) -> Any:
    """Return depth_from_color, because tf gives a child frame's pose in its parent."""
    depth_from_color = np.linalg.inv(rig.color_from_depth)
    translation = create_message("geometry_msgs/Vector3", *depth_from_color[:3, 3])
    rotation = create_message("geometry_msgs/Quaternion", *get_quaternion(depth_from_color))
    return create_message("geometry_msgs/Transform", translation, rotation)
