"""Reads the images of an Orbbec .bag through the SDK's playback device. Runs in the SDK's process."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from egp3d.drivers.orbbec import Orbbec, convert_frame, get_context, read_factory_rig
from egp3d.drivers.orbbec_clock import StampedImage
from egp3d.processing.synchronization import StreamType

_PLAYBACK_RATE = 8.0
_PLAYING_TIMEOUT_S = 10.0
_DRAIN_TIMEOUT_S = 0.5  # the SDK's queues still deliver after its reader has reached the end of the file


class OrbbecPlayback(Orbbec):
    """An Orbbec driver whose `serial` is the path of a bag.

    The SDK plays against the clock, and drops frames when its queue of ten is full. `read_images` therefore plays
    only a few frames of one stream at a time, and returns the ones that arrived.
    """

    def _open_device(self, serial: str | None) -> Any:
        get_context()
        return self.sdk.load().PlaybackDevice(serial)

    def is_connected(self) -> bool:
        return bool(self._device.get_playback_status().name == "PLAYING")

    def read_images(self, stream_type: StreamType, start_ms: int, times_us: Sequence[int]) -> dict[int, StampedImage]:
        """Play a stream from `start_ms` into the bag, and return its images at the ascending device `times_us`."""
        profiles = self._profiles.select_profiles(self.list_modes()[0])
        if stream_type not in profiles:
            return {}
        frames: dict[int, Any] = {}
        finished = threading.Event()

        def collect_frame(frame: Any) -> None:
            time_us = frame.get_timestamp_us()
            if time_us in times_us:
                frames[time_us] = frame
            if time_us >= times_us[-1] and frames:
                finished.set()

        sensor = self._device.get_sensor(self._sensor_types[stream_type])
        self._device.set_playback_rate(_PLAYBACK_RATE)
        if start_ms > 0:  # stopping a sensor rewinds to the start
            self._device.seek(start_ms)
        sensor.start(profiles[stream_type], collect_frame)
        try:
            deadline = time.monotonic() + _PLAYING_TIMEOUT_S
            while not finished.wait(0.05) and time.monotonic() < deadline:
                if not self.is_connected():
                    finished.wait(_DRAIN_TIMEOUT_S)
                    break
        finally:
            sensor.stop()
        rig = read_factory_rig(profiles["depth"], profiles["color"])
        return {time_us: convert_frame(stream_type, frame, rig) for time_us, frame in frames.items()}
