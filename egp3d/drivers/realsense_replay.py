"""RealSense .bag and .db3 recordings, through the SDK's playback.

Each stream is played separately, as fast as it is read. The SDK's own matching drops and repeats frames at that
pace, so frames are paired here, from the timestamps of a first pass.
"""

import math
import queue
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from egp3d.core.raw_frame import RawFrame
from egp3d.core.rig import Rig
from egp3d.drivers.driver import Image, combine_images
from egp3d.drivers.playback import Playback, make_frame_names
from egp3d.drivers.realsense import SDK, copy_image, list_streams, read_factory_rig
from egp3d.errors import InputError
from egp3d.io.frame_listing import describe_unpaired_frames
from egp3d.io.ros_bag import has_topic
from egp3d.processing.synchronization import StreamType, match_timestamps

_STREAM_TYPES: tuple[StreamType, ...] = ("depth", "color", "infrared")
_QUEUE_TIMEOUT_S = 0.05


def is_realsense_bag(path: Path) -> bool:
    return path.suffix.lower() in (".bag", ".db3") and path.is_file() and has_topic(path, "/device_0/info")


class RealSenseReplay(Playback):
    def __init__(self, path: Path) -> None:
        device = _load_device(path)
        profiles = {
            stream_type: streams[0][1]
            for stream_type in _STREAM_TYPES
            if (streams := list_streams(device, stream_type))
        }
        if not {"depth", "color"} <= profiles.keys():
            raise InputError(f"{path} does not hold both depth and colour. Record it with both streams on.")
        rig = read_factory_rig(profiles["depth"], profiles["color"])
        if "infrared" in profiles and not _is_usable_infrared(profiles["infrared"], rig):
            del profiles["infrared"]
        self._readers = {stream_type: _StreamReader(path, stream_type, rig) for stream_type in profiles}
        depth_times_s = self._readers["depth"].times_s
        self._matches = {  # by stream type, its image index for each depth index
            stream_type: match_timestamps(depth_times_s, reader.times_s, 1 / profiles["depth"].fps())
            for stream_type, reader in self._readers.items()
        }
        self._depth_indices = list(self._matches["color"])
        if not self._depth_indices:
            raise InputError(f"{path}: No depth image has a colour image from the same moment. Record it again.")
        super().__init__(path.name, make_frame_names(len(self._depth_indices)))
        self.notes = describe_unpaired_frames(len(depth_times_s), len(self._depth_indices))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def _load_frame(self, index: int) -> RawFrame:
        depth_index = self._depth_indices[index]
        images = {
            stream_type: self._readers[stream_type].read_image(matches[depth_index])
            for stream_type, matches in self._matches.items()
            if depth_index in matches
        }
        return combine_images(images)


class _StreamReader:
    """Reads one stream's images by index. Reading an earlier image plays the stream again from its start."""

    def __init__(self, path: Path, stream_type: StreamType, rig: Rig) -> None:
        with closing(_play_stream(path, stream_type, lambda frame: frame.timestamp / 1000)) as times_s:
            self.times_s: list[float] = sorted(set(times_s))
        self._play_images = partial(_play_stream, path, stream_type, lambda frame: copy_image(frame, rig))
        self._images: Generator[Image, None, None] = self._play_images()
        self._position_s = -1.0

    def read_image(self, index: int) -> Image:
        time_s = self.times_s[index]
        if time_s <= self._position_s:
            self.close()
            self._images = self._play_images()
        self._position_s = time_s
        for image in self._images:
            if image.time_s == time_s:
                return image
        self._position_s = math.inf
        raise InputError("The recording's timestamps are out of order. Record it again.")

    def close(self) -> None:
        self._images.close()


def _is_usable_infrared(profile: Any, rig: Rig) -> bool:
    has_depth_size = (profile.width(), profile.height()) == (rig.depth.width, rig.depth.height)
    return has_depth_size and profile.format().name == "y8"


def _load_device(path: Path) -> Any:
    try:
        return SDK.load().context().load_device(str(path))
    except RuntimeError as error:
        raise InputError(f"{path}: The RealSense SDK cannot read this ({error}). Record it again.") from error


def _play_stream(
    path: Path, stream_type: StreamType, convert_frame: Callable[[Any], Any]
) -> Generator[Any, None, None]:
    """Yield `convert_frame` of every frame of one stream, in order. The SDK's thread blocks until each is taken."""
    device = _load_device(path)
    device.set_real_time(False)
    sensor, profile = list_streams(device, stream_type)[0]
    results: queue.Queue[Any] = queue.Queue(2)
    is_closed = threading.Event()

    def deliver_frame(frame: Any) -> None:
        try:
            result = convert_frame(frame)
        except Exception as error:
            result = error
        while not is_closed.is_set():
            with suppress(queue.Full):
                results.put(result, timeout=_QUEUE_TIMEOUT_S)
                return

    sensor.open(profile)
    sensor.start(deliver_frame)
    try:
        while True:
            is_finished = device.current_status().name == "stopped"
            try:
                result = results.get(timeout=_QUEUE_TIMEOUT_S)
            except queue.Empty:
                if is_finished:
                    return
                continue
            if isinstance(result, Exception):
                raise result
            yield result
    finally:
        is_closed.set()
        with suppress(RuntimeError):  # the sensor stops by itself at the end of the file
            sensor.stop()
        sensor.close()
