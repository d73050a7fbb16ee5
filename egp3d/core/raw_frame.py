"""A frame as a camera delivered it, which is what gets recorded."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from egp3d.core.depth_encoding import decode_depth, encode_depth
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.utils.arrays import Array, set_readonly


class RawFrame(NamedTuple):
    """Decoding is deferred: a preview skips most frames, and a recording decodes none."""

    depth: Array  # uint16 steps of `depth_unit_m`, or float32 metres if that is None
    depth_unit_m: float | None
    color: Array | bytes  # RGB, or a JPEG file
    rig: Rig
    infrared: Array | None = None
    depth_time_s: float | None = None
    color_time_s: float | None = None
    missed_frame_count: int = 0  # frames that the camera's timestamps show were lost just before this one

    @classmethod
    def from_frame(cls, frame: Frame) -> "RawFrame":
        """Encode `frame` losslessly: as uint16 if its depth is quantized to its unit, and otherwise as float32."""
        raw = cls(frame.depth, None, frame.color, frame.rig, frame.infrared, frame.depth_time_s, frame.color_time_s)
        if unit_m := frame.depth_unit_m:
            values = encode_depth(frame.rig.invert_depth_correction(frame.depth), unit_m)
            decoded = frame.rig.apply_depth_correction(decode_depth(values, unit_m))
            if np.array_equal(np.nan_to_num(decoded), np.nan_to_num(frame.depth)):
                return raw._replace(depth=values, depth_unit_m=unit_m)
        return raw

    def decode(self) -> Frame:
        """Decompress the color image and convert depth to metres."""
        color = _decode_jpeg(self.color) if isinstance(self.color, bytes) else self.color
        optional: dict[str, Any] = {
            "infrared": self.infrared,
            "depth_time_s": self.depth_time_s,
            "color_time_s": self.color_time_s,
        }
        if self.depth_unit_m is None:
            return Frame(self.depth, color, self.rig, **optional)
        return Frame.from_raw(self.depth, self.depth_unit_m, color, self.rig, **optional)


def _decode_jpeg(data: bytes) -> Array:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise InputError("A colour frame is not a valid JPEG. If this repeats, check the camera's cable.")
    return set_readonly(image)
