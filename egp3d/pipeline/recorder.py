"""Records frames on a thread, behind a bounded queue. Every frame that is lost is counted."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.camera import Camera
from egp3d.drivers.errors import CameraError
from egp3d.drivers.playback import Playback
from egp3d.errors import EndOfStream, WriteError
from egp3d.io.mcap_recording import RecordingWriter

logger = logging.getLogger(__name__)

MAX_QUEUED_FRAMES = 45
_RETRY_DELAY_S = 0.5


class RecordingStats(NamedTuple):
    written: int
    dropped: int  # because the disk fell behind or failed, or the camera lost them
    finished: bool
    error: Exception | None


class Recorder:
    """Writes the frames that it is given to a new MCAP file."""

    def __init__(self, path: Path, camera: Camera) -> None:
        self.path = path
        self._writer = RecordingWriter(path, camera.name, camera.simulated)
        self._changed = threading.Condition()
        self._queue: deque[tuple[RawFrame, int]] = deque()  # each frame, with the number dropped before it
        self._written_count = 0
        self._dropped_count = 0
        self._is_started = False
        self._is_stopping = False
        self._is_finished = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._write_frames, name="egp3d recording")
        self._thread.start()

    def put_frame(self, raw: RawFrame, wait: bool = False) -> None:
        """Queue a frame. If the queue is full, wait for the disk if `wait` is true, and else drop the frame."""
        with self._changed:
            if self._is_stopping:
                return
            self._changed.wait_for(lambda: not wait or len(self._queue) < MAX_QUEUED_FRAMES)
            if self._is_started:  # frames that were lost before the first one do not count
                self._dropped_count += raw.missed_frame_count
            self._is_started = True
            if self._error or len(self._queue) >= MAX_QUEUED_FRAMES:
                self._dropped_count += 1
            else:
                self._queue.append((raw, self._dropped_count))
                self._changed.notify_all()

    def get_stats(self) -> RecordingStats:
        return RecordingStats(self._written_count, self._dropped_count, self._is_finished, self._error)

    def stop(self) -> None:
        """Accept no more frames. Queued frames are still written."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify_all()

    def finish(self) -> RecordingStats:
        """Stop, and wait until the file is complete."""
        self.stop()
        self._thread.join()
        return self.get_stats()

    def _write_frames(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._queue or self._is_stopping)
                    if not self._queue:
                        break
                self._writer.write(*self._queue[0])
                with self._changed:
                    self._queue.popleft()
                    self._written_count += 1
                    self._changed.notify_all()
            self._writer.finish(self._dropped_count)
        except Exception as error:
            logger.info("Recording to %s failed: %s", self.path, error)
            with self._changed:
                self._error = error
                self._dropped_count += len(self._queue)
                self._queue.clear()
                self._changed.notify_all()
        finally:
            with suppress(WriteError):  # closing fails again on a full disk
                self._writer.close()
            self._is_finished = True


def record_camera(
    camera: Camera,
    first_frame: RawFrame,
    path: Path,
    *,
    max_frame_count: int | None,
    duration_s: float | None,
    cancel: threading.Event,
    report_progress: Callable[[int, RecordingStats], None],
    report_error: Callable[[str], None],
) -> RecordingStats:
    """Record `first_frame` and the camera's next frames, until a limit, the end of the source, or `cancel`.

    `report_progress` gets the number of frames read. A camera error is retried, and its message goes to
    `report_error` unless it repeats the previous one. A write error is raised.
    """
    recorder = Recorder(path, camera)
    start_s = time.monotonic()
    frame_count = 1
    last_message = ""
    try:
        recorder.put_frame(first_frame)
        while not (cancel.is_set() or frame_count == max_frame_count or recorder.get_stats().error):
            if duration_s and time.monotonic() - start_s >= duration_s:
                break
            try:
                recorder.put_frame(camera.grab(), wait=isinstance(camera, Playback))
            except EndOfStream:
                break
            except CameraError as error:
                if str(error) != last_message:
                    last_message = str(error)
                    report_error(last_message)
                cancel.wait(_RETRY_DELAY_S)
                continue
            frame_count += 1
            report_progress(frame_count, recorder.get_stats())
    finally:
        stats = recorder.finish()
    if stats.error:
        raise stats.error
    return stats
