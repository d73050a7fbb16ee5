"""Selects the clock that timestamps an Orbbec camera's images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egp3d.drivers.driver import Image
from egp3d.processing.synchronization import StreamType

_MAX_CLOCK_OFFSET_S = 1.0  # between depth and color, beyond which each sensor has its own clock


class StampedImage(NamedTuple):
    image: Image  # `time_s` is the device time
    host_time_s: float
    frame_number: int


def estimate_clock_offset(depth: StampedImage, color: StampedImage) -> float:
    """Return the color clock minus the depth clock in seconds, or 0 if the sensors share a clock."""
    offset_s = (color.image.time_s - color.host_time_s) - (depth.image.time_s - depth.host_time_s)
    return offset_s if abs(offset_s) >= _MAX_CLOCK_OFFSET_S else 0.0


class ClockSelector:
    """Uses device time, unless it is zero or constant, or each sensor has its own clock; then uses host time."""

    def __init__(self) -> None:
        self._is_stopped = False
        self._is_running = False
        self._is_shared = True
        self._latest: dict[StreamType, StampedImage] = {}
        self._pending: list[StampedImage] = []

    def stamp_images(self, images: Sequence[StampedImage]) -> list[Image]:
        """Return the images with the selected time. The first are held until a second depth image tests the clock."""
        for stamped in images:
            self._observe(stamped)
        self._pending += images
        has_depth = "depth" in self._latest
        if has_depth and not (self._is_running or self._is_stopped):
            del self._pending[:-6]
            return []
        ready, self._pending = self._pending, []
        if self._is_shared and not self._is_stopped:
            return [stamped.image for stamped in ready]
        return [stamped.image._replace(time_s=stamped.host_time_s, has_device_time=False) for stamped in ready]

    def get_notes(self) -> list[str]:
        if self._is_stopped:
            return [
                "The camera's timestamps are zero or constant, so host time is used and skew is unknown. "
                "On Windows, run Orbbec's metadata registration script for this camera."
            ]
        if not self._is_shared:
            return ["Depth and colour have separate clocks, so they are paired by arrival and skew is unknown."]
        return []

    def _observe(self, stamped: StampedImage) -> None:
        stream_type = stamped.image.stream_type
        previous = self._latest.get(stream_type)
        self._latest[stream_type] = stamped
        if previous and stream_type != "infrared":
            if stamped.image.time_s != previous.image.time_s:
                self._is_running |= stream_type == "depth"
            elif not _is_repeat(stamped, previous):
                self._is_stopped = True
        if {"depth", "color"} <= self._latest.keys() and estimate_clock_offset(
            self._latest["depth"], self._latest["color"]
        ):
            self._is_shared = False


def _is_repeat(stamped: StampedImage, previous: StampedImage) -> bool:
    """Return whether the SDK delivered the same frame again."""
    if stamped.frame_number != previous.frame_number:
        return False
    pixels, previous_pixels = stamped.image.pixels, previous.image.pixels
    if isinstance(pixels, bytes) or isinstance(previous_pixels, bytes):
        return bool(pixels == previous_pixels)
    return bool(np.array_equal(pixels, previous_pixels))
