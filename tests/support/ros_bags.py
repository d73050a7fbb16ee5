"""Writes ROS 1 and ROS 2 bags as ordinary camera drivers do."""

from contextlib import contextmanager

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

STORAGE_FORMATS = ("ros1", "sqlite3", "mcap")


class BagWriter:
    """Each method publishes one message, whose stamp and log time are `time_s`."""

    def __init__(self, bag, is_ros1):
        self._bag = bag
        self._is_ros1 = is_ros1
        self._connections = {}
        self._typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        if "tf2_msgs/msg/TFMessage" not in self._typestore.types:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self._typestore.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def write_image(self, topic, time_s, pixels, encoding, frame_id="camera", padding=0):
        rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
        is_bigendian = int(pixels.dtype.byteorder == ">")
        fields = *pixels.shape[:2], encoding, is_bigendian, rows.shape[1], rows.ravel()
        self._write(topic, time_s, self._create("sensor_msgs/Image", self._create_header(time_s, frame_id), *fields))

    def write_compressed(self, topic, time_s, data, format_name, frame_id="camera"):
        fields = self._create_header(time_s, frame_id), format_name, np.frombuffer(data, np.uint8)
        self._write(topic, time_s, self._create("sensor_msgs/CompressedImage", *fields))

    def write_camera_info(self, topic, time_s, lens, frame_id="camera", rectified_lens=None, binning=0):
        def make_matrix(lens):
            return np.array([[lens.fx, 0, lens.cx, 0], [0, lens.fy, lens.cy, 0], [0, 0, 1, 0]])

        model = "equidistant" if lens.lens == "fisheye" else "plumb_bob"
        distortion = np.array(lens.distortion or [0.0] * 5)
        matrices = make_matrix(lens)[:, :3].ravel(), np.eye(3).ravel(), make_matrix(rectified_lens or lens).ravel()
        roi = self._create("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = lens.height, lens.width, model, distortion, *matrices, binning, binning, roi
        header = self._create_header(time_s, frame_id)
        self._write(topic, time_s, self._create("sensor_msgs/CameraInfo", header, *fields))

    def write_transform(self, time_s, parent, child, parent_from_child):
        translation = self._create("geometry_msgs/Vector3", *parent_from_child[:3, 3])
        rotation = self._create("geometry_msgs/Quaternion", *Rotation.from_matrix(parent_from_child[:3, :3]).as_quat())
        transform = self._create("geometry_msgs/Transform", translation, rotation)
        stamped = self._create("geometry_msgs/TransformStamped", self._create_header(time_s, parent), child, transform)
        self._write("/tf_static", time_s, self._create("tf2_msgs/TFMessage", [stamped]))

    def _create(self, type_name, *fields):
        return self._typestore.types[type_name.replace("/", "/msg/")](*fields)

    def _create_header(self, time_s, frame_id):
        stamp = self._create("builtin_interfaces/Time", *divmod(round(time_s * 1e9), 10**9))
        sequence_number = [0] if self._is_ros1 else []
        return self._create("std_msgs/Header", *sequence_number, stamp, frame_id)

    def _write(self, topic, time_s, message):
        if topic not in self._connections:
            self._connections[topic] = self._bag.add_connection(topic, message.__msgtype__, typestore=self._typestore)
        serialize = self._typestore.serialize_ros1 if self._is_ros1 else self._typestore.serialize_cdr
        self._bag.write(self._connections[topic], round(time_s * 1e9), serialize(message, message.__msgtype__))


@contextmanager
def open_bag_writer(path, storage_format="ros1"):
    """Yield a `BagWriter`. `path` becomes a file for "ros1", and a directory for "sqlite3" and "mcap"."""
    if storage_format == "ros1":
        bag = rosbag1.Writer(path)
    else:
        bag = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage_format.upper()])
    with bag:
        yield BagWriter(bag, storage_format == "ros1")
