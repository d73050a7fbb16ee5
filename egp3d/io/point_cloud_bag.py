"""Writes point clouds as a ROS 2 bag in one MCAP file."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, BinaryIO

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.io.mcap_writer import LogClock, McapFrameWriter
from egp3d.io.ros_messages import (
    DEPTH_FRAME_ID,
    DEPTH_INFO_TOPIC,
    DEPTH_TOPIC,
    MESSAGE_TYPES,
    create_camera_info,
    create_header,
    create_image,
    create_message,
)
from egp3d.utils.filesystem import write_atomically

_POINTS_TOPIC = "/points"
_MESSAGE_TYPES = {
    _POINTS_TOPIC: "sensor_msgs/msg/PointCloud2",
    DEPTH_TOPIC: MESSAGE_TYPES[DEPTH_TOPIC],
    DEPTH_INFO_TOPIC: MESSAGE_TYPES[DEPTH_INFO_TOPIC],
}
_FLOAT32 = 7  # a PointField datatype
_MAX_STAMP_S = 2**31  # builtin_interfaces/Time has 32-bit seconds


class CloudBagWriter:
    """Appends one `PointCloud2` per cloud, with the depth image and `CameraInfo` of its frame."""

    def __init__(self, stream: BinaryIO) -> None:
        self._writer = McapFrameWriter(stream, _MESSAGE_TYPES)
        self._clock: LogClock | None = None

    def write_cloud(self, cloud: PointCloud, frame: Frame | None = None) -> None:
        """Append `cloud`, stamped with the depth time of the `frame` that it came from.

        The depth image is in float metres: the cloud's own on its enlarged grid if it has a `mask`, and else the
        frame's. A cloud from a file has neither, and gives only its points.
        """
        time_s = frame.depth_time_s if frame else None
        stamp_ns = round(time_s * 1e9) if time_s is not None and 0 <= time_s < _MAX_STAMP_S else None
        self._clock = self._clock or LogClock(stamp_ns or 0)
        log_time_ns = self._clock.convert_time(time_s)
        header = create_header(log_time_ns if stamp_ns is None else stamp_ns, DEPTH_FRAME_ID)
        messages = {_POINTS_TOPIC: _create_point_cloud2(header, cloud)}
        rig = frame.rig if frame else cloud.rig
        depth_m = frame.depth if frame else None
        if cloud.mask is not None:
            depth_m = cloud.to_depth_image()
        if rig and depth_m is not None:
            intrinsics = rig.depth.resize(depth_m.shape[1], depth_m.shape[0])
            messages[DEPTH_TOPIC] = create_image(header, depth_m, "32FC1")
            messages[DEPTH_INFO_TOPIC] = create_camera_info(header, intrinsics)
        self._writer.write_frame(messages, log_time_ns)

    def finish(self) -> None:
        self._writer.finish({"frames": str(self._writer.frame_count)})


@contextmanager
def open_cloud_bag(path: str | PathLike[str], *, overwrite: bool = False) -> Iterator[CloudBagWriter]:
    """Yield a writer. The file appears at `path` only when the block ends without an exception."""
    with write_atomically(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as stream:
        writer = CloudBagWriter(stream)
        yield writer
        writer.finish()


def _create_point_cloud2(header: Any, cloud: PointCloud) -> Any:
    """Return an unorganized cloud with float32 x, y and z, and PCL's packed `rgb` if it has colors."""
    if cloud.origin is not None and cloud.origin.any():
        raise InputError(
            f"The cloud lies at {cloud.origin.tolist()}, where a PointCloud2's float32 would blur it. Save it as PLY."
        )
    field_names = ["x", "y", "z"] if cloud.colors is None else ["x", "y", "z", "rgb"]
    points = cloud.points
    table = np.zeros((len(points), 4 * len(field_names)), np.uint8)
    table[:, :12] = np.ascontiguousarray(points, "<f4").view(np.uint8)
    if cloud.colors is not None:
        table[:, 12:15] = cloud.colors[:, ::-1]
    fields = [
        create_message("sensor_msgs/PointField", name, 4 * index, _FLOAT32, 1) for index, name in enumerate(field_names)
    ]
    height, width = 1, len(points)
    point_step, row_step = table.shape[1], table.size
    is_bigendian, is_dense = False, bool(np.isfinite(points).all())
    return create_message(
        "sensor_msgs/PointCloud2",
        header,
        height,
        width,
        fields,
        is_bigendian,
        point_step,
        row_step,
        table.ravel(),
        is_dense,
    )
