"""Converts the pixel formats that cameras send."""

import cv2
import numpy as np

from egp3d.errors import InputError
from egp3d.utils.arrays import Array, set_readonly

_GRAY_DTYPES = {"y8": np.uint8, "y16": np.uint16, "z16": np.uint16}
# By the SDKs' name: OpenCV's conversion to RGB, and the channel count.
_COLOR_FORMATS = {
    "rgb": (None, 3),
    "bgr": (cv2.COLOR_BGR2RGB, 3),
    "rgba": (cv2.COLOR_RGBA2RGB, 4),
    "bgra": (cv2.COLOR_BGRA2RGB, 4),
    "yuyv": (cv2.COLOR_YUV2RGB_YUYV, 2),
    "uyvy": (cv2.COLOR_YUV2RGB_UYVY, 2),
    "nv12": (cv2.COLOR_YUV2RGB_NV12, 1),
}


def convert_pixels(data: Array, pixel_format: str, width: int) -> Array | bytes:
    """Return a copy of an SDK's buffer as (H, W) gray or depth, (H, W, 3) uint8 RGB, or the bytes of a JPEG file."""
    if 0 in data.strides and data.size > 1:
        return np.broadcast_to(np.uint16(0), data.shape)  # a malformed array, which `DeviceCamera` reports
    buffer = data.reshape(-1).view(np.uint8)
    pixel_format = pixel_format.lower()
    if pixel_format in ("mjpg", "mjpeg"):
        return buffer.tobytes()
    if pixel_format in _GRAY_DTYPES:
        return set_readonly(buffer.view(_GRAY_DTYPES[pixel_format]).reshape(-1, width).copy())
    color_format = _COLOR_FORMATS.get(pixel_format.removesuffix("8"))
    if color_format is None:
        raise InputError(f"The pixel format {pixel_format} is not supported. Use a mode with RGB, YUYV or JPEG colour.")
    conversion, channel_count = color_format
    image = buffer.reshape(-1, width, channel_count)
    return set_readonly(image.copy() if conversion is None else cv2.cvtColor(image, conversion))
