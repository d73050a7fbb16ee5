"""Orbbec .bag recordings. The bag's index lists the frames, and the SDK decodes them in its own process."""

import logging
from pathlib import Path

import numpy as np

from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.driver import combine_images
from egp3d.drivers.errors import SdkError, Unplugged
from egp3d.drivers.orbbec import SDK
from egp3d.drivers.orbbec_clock import StampedImage, estimate_clock_offset
from egp3d.drivers.orbbec_playback import OrbbecPlayback
from egp3d.drivers.playback import Playback, make_frame_names
from egp3d.drivers.subprocess_driver import DriverProcess
from egp3d.errors import InputError
from egp3d.io.frame_listing import describe_unpaired_frames
from egp3d.io.ros_bag import BagReader, has_topic
from egp3d.processing.synchronization import StreamType, match_timestamps

logger = logging.getLogger(__name__)

_TOPIC_PREFIX = "/cam/sensor_"
_SENSOR_IDS: dict[StreamType, tuple[int, ...]] = {"depth": (3,), "color": (2,), "infrared": (1, 6)}  # OBSensorType
_BATCH_SIZE = 8  # fits the SDK's queue of ten frames
_MAX_ATTEMPTS = 4


def is_orbbec_bag(path: Path) -> bool:
    return path.suffix.lower() == ".bag" and path.is_file() and has_topic(path, "/cam/deviceInfo")


def _read_index(path: Path) -> dict[int, list[int]]:
    """Return the ascending device times in microseconds of each sensor's frames, by sensor ID."""
    sensor_times_us = {}
    with BagReader(path) as bag:
        for topic in bag.topic_types:
            if topic.startswith(_TOPIC_PREFIX):
                sensor_id = int(topic.removeprefix(_TOPIC_PREFIX).partition("/")[0])
                sensor_times_us[sensor_id] = sorted({round(time_ns / 1000) for time_ns in bag.get_index_times(topic)})
    return sensor_times_us


class OrbbecReplay(Playback):
    def __init__(self, path: Path) -> None:
        self._path = path
        sensor_times_us = _read_index(path)
        self._times_us = {
            stream_type: sensor_times_us[sensor_id]
            for stream_type, sensor_ids in _SENSOR_IDS.items()
            for sensor_id in reversed(sensor_ids)
            if sensor_times_us.get(sensor_id)
        }
        if not {"depth", "color"} <= self._times_us.keys():
            raise InputError(f"{path} does not hold both depth and colour. Record it with both streams on.")
        self._start_us = min(times_us[0] for times_us in sensor_times_us.values() if times_us)
        self._cache: dict[StreamType, dict[int, StampedImage]] = {stream_type: {} for stream_type in self._times_us}
        self._process: DriverProcess | None = None
        try:
            self._pair_streams()
        except BaseException:
            self.close()
            raise
        super().__init__(path.name, make_frame_names(len(self._depth_indices)))
        self.notes = [
            *describe_unpaired_frames(len(self._times_us["depth"]), len(self)),
            "Orbbec .bag replay has been tested only on synthetic files.",
        ]

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _pair_streams(self) -> None:
        clock_offset_s = estimate_clock_offset(self._read_first_image("depth"), self._read_first_image("color"))
        self._has_shared_clock = clock_offset_s == 0
        times_s = {stream_type: np.array(times_us) / 1e6 for stream_type, times_us in self._times_us.items()}
        times_s["color"] -= clock_offset_s
        assert self._process
        mode = self._process.call("list_modes")[0]
        if "infrared" not in self._process.call("list_stream_types", mode):
            times_s.pop("infrared", None)
        self._matches = {
            stream_type: match_timestamps(times_s["depth"].tolist(), times.tolist(), 0.5 / mode.fps + 0.001)
            for stream_type, times in times_s.items()
        }
        self._depth_indices = list(self._matches["color"])
        if not self._depth_indices:
            raise InputError(f"{self._path}: No depth image has a colour image from the same moment. Record it again.")

    def _load_frame(self, index: int) -> RawFrame:
        depth_index = self._depth_indices[index]
        images = {
            stream_type: self._read_image(stream_type, matches[depth_index]).image
            for stream_type, matches in self._matches.items()
            if depth_index in matches
        }
        frame = combine_images(images)
        return frame if self._has_shared_clock else frame._replace(color_time_s=None)

    def _read_first_image(self, stream_type: StreamType) -> StampedImage:
        """Return any of a stream's first images, so that one damaged image does not reject the file."""
        self._fill_cache(stream_type, 0)
        return next(iter(self._cache[stream_type].values()), None) or self._read_image(stream_type, 0)

    def _read_image(self, stream_type: StreamType, index: int) -> StampedImage:
        time_us = self._times_us[stream_type][index]
        for _ in range(_MAX_ATTEMPTS):
            if time_us not in self._cache[stream_type]:
                self._fill_cache(stream_type, index)
        if time_us not in self._cache[stream_type]:
            assert self._process
            raise InputError(
                f"{self._path}: The Orbbec SDK does not deliver {stream_type} image {index + 1}, which may be damaged. "
                f"Its log is {self._process.log_path}."
            )
        return self._cache[stream_type][time_us]

    def _fill_cache(self, stream_type: StreamType, index: int) -> None:
        times_us = self._times_us[stream_type][index : index + _BATCH_SIZE]
        # The SDK skips the first message after a seek, so playback starts one frame early.
        start_ms = (self._times_us[stream_type][index - 1] - self._start_us) // 1000 - 1 if index else 0
        try:
            if self._process is None:
                self._process = DriverProcess(SDK)
                self._process.call("open", OrbbecPlayback, str(self._path))
            self._cache[stream_type] = self._process.call("read_images", stream_type, start_ms, times_us)
        except (SdkError, Unplugged) as error:
            assert self._process
            cause = str(error).rstrip(".") if isinstance(error, SdkError) else "it crashed or timed out"
            log_path = self._process.log_path
            self.close()
            raise InputError(
                f"{self._path}: The Orbbec SDK cannot read this ({cause}). Its log is {log_path}."
            ) from error
        logger.debug(
            "%s: read %d of %d %s images from %d",
            self._path,
            len(self._cache[stream_type]),
            len(times_us),
            stream_type,
            index,
        )
