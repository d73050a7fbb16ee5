"""Writes synthetic Orbbec recordings that the real SDK plays."""

import struct

import cv2
import numpy as np
from rosbags.rosbag1 import Writer

SENSOR_IDS = {"depth": 3, "infrared": 1, "color": 2}
FORMATS = {"Y16": (8, "mono16"), "RLE": (21, "rle"), "MJPG": (5, "mjpg"), "RGB": (22, "rgb8")}
START_US, PERIOD_US, COLOR_DELAY_US = 5_000_000, 33_333, 1000
HOST_START_US = 1_799_000_000_000_000
_IMAGE_MD5, _DEVICE_MD5 = "060021388200f6f0f447d0fcd9c64743", "afef5328bb4abebd1a309e1ea8b26b3a"
_UNCHECKED_MD5 = "0123456789abcdef" * 2
_BROWN_CONRADY = 3


def make_images(index, rig):
    """Return the (depth, infrared, RGB) of frame `index`. The first depth pixel is 1000 + index."""
    depth_shape, color_shape = (rig.depth.height, rig.depth.width), (rig.color.height, rig.color.width, 3)
    depth = (1000 + index + np.arange(np.prod(depth_shape)) % 97).astype("<u2").reshape(depth_shape)
    return depth, depth // 2, np.full(color_shape, (index, 100, 200), np.uint8)


def encode_jpeg(color):
    """Return a JPEG that is padded to 1024 bytes, below which the SDK drops it."""
    return cv2.imencode(".jpg", color[..., ::-1])[1].tobytes().ljust(1100, b"\0")


def _pack_strings(*values):
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(struct.pack("<I", len(value)) + value for value in encoded)


def _pack_profile(stream, format_name, rig):
    lens = rig.color if stream == "color" else rig.depth
    k1, k2, p1, p2, k3, k4, k5, k6 = [*lens.distortion, *[0] * 8][:8]
    rotation, translation_mm = rig.color_from_depth[:3, :3].ravel(), 1000 * rig.color_from_depth[:3, 3]
    return (
        struct.pack("<BB9f3f", SENSOR_IDS[stream], FORMATS[format_name][0], *rotation, *translation_mm)
        + struct.pack("<3H4f", lens.width, lens.height, 30, lens.fx, lens.fy, lens.cx, lens.cy)
        + struct.pack("<8fB", k1, k2, k3, k4, k5, k6, p1, p2, _BROWN_CONRADY)
    )


def write_bag(
    path, rig, frame_count=30, depth_format="Y16", color_format="MJPG", version=2.0, get_device_time_us=None, damaged=()
):
    """Write a Femto Bolt recording of `make_images`.

    `get_device_time_us(stream, time_us)` replaces the device timestamps. The color of `damaged` frames is truncated.
    """
    formats = {"depth": depth_format, "infrared": "Y16", "color": color_format}
    with Writer(path) as writer:
        connections = {}

        def write_message(topic, message_type, md5, payload, time_us=START_US):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, msgdef="uint8 x", md5sum=md5)
            header = struct.pack("<III", 0, time_us // 10**6, time_us % 10**6 * 1000) + _pack_strings("")
            writer.write(connections[topic], time_us * 1000, header + payload)

        device = _pack_strings("Femto Bolt", "Orbbec Femto Bolt", "") + struct.pack("<HH", 0x2BC5, 0x66B)
        device += _pack_strings("1", "SN1", "1.1.2", "1", "2.0.0", "USB3.1") + bytes(3) + _pack_strings("", "")
        write_message("/cam/deviceInfo", "custom_msg/msg/OBDeviceInfo", _DEVICE_MD5, device)
        for stream, sensor_id in SENSOR_IDS.items():
            profile = _pack_profile(stream, formats[stream], rig)
            topic = f"/cam/streamProfileType_{sensor_id}"
            write_message(topic, "custom_msg/msg/OBStreamProfileInfo", _UNCHECKED_MD5, profile)
        for key, value in (0, struct.pack("<d", version)), (85, struct.pack("<i", 1)), (75, struct.pack("<i", 0)):
            payload = struct.pack("<I", key) + _pack_strings(value) + struct.pack("<I", len(value))
            write_message("/cam/property", "custom_msg/msg/OBProperty", _UNCHECKED_MD5, payload)
        for index in range(frame_count):
            for (stream, sensor_id), pixels in zip(SENSOR_IDS.items(), make_images(index, rig), strict=True):
                data = encode_jpeg(pixels) if formats[stream] == "MJPG" else pixels.tobytes()
                if stream == "color" and index in damaged:
                    data = data[:100]
                time_us = START_US + index * PERIOD_US + (COLOR_DELAY_US if stream == "color" else 0)
                device_time_us = get_device_time_us(stream, time_us) if get_device_time_us else time_us
                image = struct.pack("<II", *pixels.shape[:2]) + _pack_strings(FORMATS[formats[stream]][1])
                image += struct.pack("<BI", 0, pixels.strides[0]) + _pack_strings(data)
                image += struct.pack("<fQQQQ", 0, index, device_time_us, HOST_START_US + time_us, 0)
                image += _pack_strings("") + struct.pack("<IB", 0, 16)
                topic = f"/cam/sensor_{sensor_id}/frameType_{sensor_id}"
                write_message(topic, "sensor_msgs/msg/Image", _IMAGE_MD5, image, max(device_time_us, time_us))
    return path
