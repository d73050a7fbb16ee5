"""Writes ROS 2 messages to an MCAP file, one frame per chunk."""

import time
from collections.abc import Mapping
from typing import Any, BinaryIO

from mcap.writer import CompressionType, Writer

from egp3d.io.ros_bag import get_typestore

MAX_CHUNK_BYTES = 300_000_000  # above the largest recorded frame
_MAX_CLOCK_LEAD_S = 60.0  # a camera interval that exceeds the elapsed host time by more is a clock jump


class McapFrameWriter:
    """Each frame is flushed to `stream` before `write_frame` returns."""

    def __init__(self, stream: BinaryIO, message_types: Mapping[str, str]) -> None:
        """`message_types` gives the ROS 2 type of each topic."""
        self.frame_count = 0
        self._writer = Writer(stream, chunk_size=MAX_CHUNK_BYTES, compression=CompressionType.LZ4)
        self._writer.start("ros2")
        self._channel_ids = {}
        for topic, type_name in message_types.items():
            definition, _ = get_typestore().generate_msgdef(type_name, ros_version=2)
            schema_id = self._writer.register_schema(type_name, "ros2msg", definition.encode())
            self._channel_ids[topic] = self._writer.register_channel(topic, "cdr", schema_id)

    def write_frame(self, messages: Mapping[str, Any], time_ns: int) -> None:
        """Write messages by topic, all with the log time `time_ns`."""
        for topic, message in messages.items():
            data = bytes(get_typestore().serialize_cdr(message, message.__msgtype__))
            self._writer.add_message(self._channel_ids[topic], time_ns, data, time_ns, self.frame_count)
        self._writer.flush()
        self.frame_count += 1

    def finish(self, metadata: dict[str, str]) -> None:
        """Write `metadata` as the record "egp3d", and then the file's index."""
        self._writer.add_metadata("egp3d", metadata)
        self._writer.finish()


class LogClock:
    """Converts camera times to MCAP log times, which must increase. The first frame gets `start_time_ns`."""

    def __init__(self, start_time_ns: int) -> None:
        self._log_time_ns = start_time_ns
        self._camera_time_s: float | None = None
        self._host_time_s: float | None = None
        self._frame_interval_s = 1 / 30

    def convert_time(self, camera_time_s: float | None) -> int:
        """Return the next frame's log time in nanoseconds.

        It advances by the camera's interval. If the camera's clock is absent, resets or jumps, it advances by the
        elapsed host time, and by at least one frame interval.
        """
        host_time_s = time.monotonic()
        if self._host_time_s is not None:
            elapsed_s = host_time_s - self._host_time_s
            step_s = 0.0
            if camera_time_s is not None and self._camera_time_s is not None:
                step_s = camera_time_s - self._camera_time_s
            if not 0 < step_s <= elapsed_s + _MAX_CLOCK_LEAD_S:
                step_s = max(elapsed_s, self._frame_interval_s)
            elif step_s < 1:
                self._frame_interval_s = step_s
            self._log_time_ns += max(round(step_s * 1e9), 1)
        self._camera_time_s, self._host_time_s = camera_time_s, host_time_s
        return self._log_time_ns
