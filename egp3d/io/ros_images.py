"""Decodes `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages."""

import struct
from typing import Any, Literal

import cv2
import numpy as np

from egp3d.errors import InputError
from egp3d.utils.arrays import Array

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

_GRAY_DTYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8", "mono8": "u1", "8uc1": "u1"}
# By encoding: the channel count, and OpenCV's conversion to RGB.
_COLOR_ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2RGB),
}
_COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")  # format, then depth = first / (pixel - second) for 32FC1
_PNG_SIGNATURE = b"\x89PNG"


def get_encoding(message: Any) -> str:
    """Return the lower-case pixel encoding. For a compressed image, it is the encoding before compression."""
    if not _is_compressed(message):
        return str(message.encoding).lower()
    encoding = str(message.format).partition(";")[0].strip().lower()
    if encoding in _GRAY_DTYPES or encoding in _COLOR_ENCODINGS:
        return encoding
    # Some drivers give only the container's name, such as "png".
    try:
        pixels = _decompress(message.data, cv2.IMREAD_UNCHANGED)
    except InputError:  # such as video, which no stream can use
        return encoding
    return "bgr8" if pixels.ndim == 3 else "mono16" if pixels.itemsize == 2 else "mono8"


def classify_encoding(encoding: str) -> Literal["color", "gray8", "wide"] | None:
    """Return the encoding's class, where "wide" is one channel of at least 16 bits; None if it is unsupported."""
    if encoding in _COLOR_ENCODINGS:
        return "color"
    if encoding in _GRAY_DTYPES:
        return "gray8" if _GRAY_DTYPES[encoding] == "u1" else "wide"
    return None


def decode_gray_image(message: Any) -> Array:
    """Return a depth or infrared image as an (H, W) array of its own dtype."""
    encoding = get_encoding(message)
    if encoding not in _GRAY_DTYPES:
        raise InputError(f"Expected a single-channel image; got the encoding {encoding}.")
    if not _is_compressed(message):
        return _view_pixels(message, _GRAY_DTYPES[encoding], 1)[..., 0]
    if "compresseddepth" in message.format.lower():
        return _decode_compressed_depth(message, encoding)
    pixels = _decompress(message.data, cv2.IMREAD_UNCHANGED)
    if pixels.ndim != 2 or pixels.dtype != np.dtype(_GRAY_DTYPES[encoding]):
        raise InputError(
            f"The {encoding} image was compressed to {pixels.dtype} with shape {pixels.shape}, which lost its values. "
            "Record depth raw, or with the compressedDepth transport."
        )
    return pixels


def decode_color_image(message: Any) -> Array:
    """Return the image as an (H, W, 3) uint8 RGB array."""
    encoding = get_encoding(message)
    if _is_compressed(message):
        if encoding.startswith("bayer"):  # the mosaic itself was compressed
            return cv2.cvtColor(_decompress(message.data, cv2.IMREAD_GRAYSCALE), _COLOR_ENCODINGS[encoding][1] or 0)
        is_swapped = message.format.lower().endswith("compressed rgb8")  # the encoder was given RGB in place of BGR
        return _decompress(message.data, cv2.IMREAD_COLOR_BGR if is_swapped else cv2.IMREAD_COLOR_RGB)
    if classify_encoding(encoding) == "gray8":
        return np.repeat(_view_pixels(message, "u1", 1), 3, axis=2)
    if encoding not in _COLOR_ENCODINGS:
        raise InputError(f"Expected an 8-bit color image; got the encoding {encoding}.")
    channel_count, conversion = _COLOR_ENCODINGS[encoding]
    pixels = _view_pixels(message, "u1", channel_count)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _is_compressed(message: Any) -> bool:
    return not hasattr(message, "encoding")


def _view_pixels(message: Any, dtype_code: str, channel_count: int) -> Array:
    """Return a raw image as (H, W, channels) in native byte order, without its rows' padding."""
    dtype = np.dtype(dtype_code).newbyteorder(">" if message.is_bigendian else "<")
    row_size = message.width * channel_count * dtype.itemsize
    step = len(message.data) // max(message.height, 1)  # some drivers misreport `step`
    if step < row_size or step * message.height != len(message.data) or not row_size:
        raise InputError(
            f"A {message.width}x{message.height} {message.encoding} image has {len(message.data):,} bytes; "
            f"expected {row_size * message.height:,}."
        )
    rows = np.ascontiguousarray(message.data.reshape(message.height, step)[:, :row_size])
    return rows.view(dtype).astype(dtype_code, copy=False).reshape(message.height, message.width, channel_count)


def _decompress(data: Array, flags: int) -> Array:
    if flags != cv2.IMREAD_UNCHANGED:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(data, flags) if len(data) else None
    if pixels is None:
        raise InputError("A compressed image is not a valid JPEG, PNG or TIFF file.")
    return pixels


def _decode_compressed_depth(message: Any, encoding: str) -> Array:
    payload = message.data[_COMPRESSED_DEPTH_HEADER.size :]
    if payload[: len(_PNG_SIGNATURE)].tobytes() != _PNG_SIGNATURE:
        raise InputError(f"Expected PNG data in the {message.format!r} image. Record compressedDepth as png, not rvl.")
    pixels = _decompress(payload, cv2.IMREAD_UNCHANGED)
    if encoding != "32fc1":
        return pixels
    _, scale, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(message.data)
    with np.errstate(divide="ignore"):
        return np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), np.nan).astype(np.float32)
