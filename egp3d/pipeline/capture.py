"""The capture thread of one source. It passes the newest frame to inference, and every frame to a recorder."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from egp3d.core.frame import Frame
from egp3d.drivers.camera import Camera
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.drivers.driver import Control, Mode
from egp3d.drivers.errors import CameraError, NoFrames
from egp3d.drivers.playback import Playback
from egp3d.errors import InputError
from egp3d.pipeline.frame_subscriber import FrameSubscriber
from egp3d.pipeline.recorder import Recorder

logger = logging.getLogger(__name__)

_PLAYBACK_FPS = 15
_STALL_TIMEOUT_S = 1.5  # a read that blocks for longer is reported as `NoFrames`
_READ_RETRY_DELAY_S = 0.5
_OPEN_RETRY_DELAY_S = 2.0
_FPS_WINDOW_S = 2.0


class SourceInfo(NamedTuple):
    name: str
    simulated: bool
    length: int | None  # of a sequence; None for a camera
    notes: Sequence[str]


class PendingFrame(NamedTuple):
    source: SourceInfo
    position: int  # the frame's index in its source
    decode: Callable[[], Frame]
    received_at: float  # in `time.monotonic` seconds


class CameraSettings(NamedTuple):
    modes: list[Mode]
    mode: Mode
    controls: dict[str, Control]


class FpsCounter:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=240)

    def tick(self) -> None:
        self._times.append(time.monotonic())

    def get_fps(self) -> float:
        """Return the rate over the last two seconds or the last two ticks, whichever is longer; 0 after a stall."""
        now_s = time.monotonic()
        times_s = list(self._times)
        recent_s = [time_s for time_s in times_s[:-2] if time_s > now_s - _FPS_WINDOW_S] + times_s[-2:]
        if len(recent_s) < 2:
            return 0.0
        last_interval_s = recent_s[-1] - recent_s[-2]
        if now_s - recent_s[-1] > max(_FPS_WINDOW_S, 2 * last_interval_s):
            return 0.0
        return (len(recent_s) - 1) / (recent_s[-1] - recent_s[0] or 1)


class Capture:
    """The state of one open source, shared with `Pipeline`. Every change that a thread awaits notifies `changed`."""

    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self.ended = False
        self.paused = False
        self.suspended = False  # inference is off, and capture continues
        self.warm = False  # the model has processed its first frame
        self.waiting: PendingFrame | None = None  # the frame that inference takes next
        self.last: PendingFrame | None = None
        self.seek: int | None = None  # the requested frame index of a sequence
        self.commands: deque[Callable[[Any], object]] = deque()  # each is called with the camera, on its thread
        self.subscribers: list[FrameSubscriber] = []
        self.settings: CameraSettings | None = None
        self.recorder: Recorder | None = None
        self.rate = FpsCounter()
        self.dropped = 0  # live frames that were replaced before inference took them
        self.timeouts = 0
        self.error: Exception | None = None  # cleared by the next command
        self._outage: CameraError | None = None  # cleared by the next frame
        self._read_start_s: float | None = None
        self._camera: Camera | None = None

    def get_error(self) -> Exception | None:
        """Return the error to show, if there is one."""
        read_start_s = self._read_start_s
        is_stalled = read_start_s is not None and time.monotonic() - read_start_s > _STALL_TIMEOUT_S
        return self._outage or (NoFrames() if is_stalled else self.error)

    def requeue_last_frame(self) -> None:
        """Queue the latest frame for inference again, unless another is waiting."""
        if self.last and not self.waiting:
            self.waiting = self.last._replace(received_at=time.monotonic())

    @property
    def camera(self) -> Camera | None:
        return self._camera

    def record(self, path: Path) -> Recorder:
        if self._camera is None or isinstance(self._camera, Playback):
            raise InputError("There is no live camera to record. Choose one as the source.")
        self.recorder = Recorder(path, self._camera)
        return self.recorder

    def run(self, open_camera: Callable[[], Camera]) -> None:
        """Open the source, and read it until `ended` is set. This is the thread's body."""
        try:
            while not self.ended and self._camera is None:
                try:
                    self._camera = open_camera()
                except CameraError as error:  # the camera may yet be plugged in, or released
                    self._wait_after_error(error, _OPEN_RETRY_DELAY_S)
            if self._camera is not None:
                with self._camera as camera:
                    if isinstance(camera, Playback):
                        self._play_sequence(camera)
                    else:
                        self._stream_camera(camera)
        except Exception as error:
            logger.info("Capture ended with %r", error)
            self.error = error
            self._outage = None
            self._read_start_s = None
        finally:
            if self.recorder:
                self.recorder.stop()

    def _wait_after_error(self, error: CameraError, delay_s: float) -> None:
        with self._changed:
            self._outage = error
            if isinstance(error, NoFrames):
                self.timeouts += 1
            self._changed.wait_for(lambda: self.ended, delay_s)

    def _stream_camera(self, camera: Camera) -> None:
        """Read frames, even while paused, so that the camera's own queue never holds stale ones."""
        frame_index = 0
        while not self.ended:
            try:
                self._run_commands(camera)
                self._read_start_s = time.monotonic()
                raw = camera.grab()
            except CameraError as error:
                for subscriber in self.subscribers:
                    subscriber.put_frame(error)
                self._wait_after_error(error, 0 if isinstance(error, NoFrames) else _READ_RETRY_DELAY_S)
                continue
            finally:
                self._read_start_s = None
            if self.recorder:
                self.recorder.put_frame(raw)
            for subscriber in self.subscribers:
                subscriber.put_frame(raw)
            source = SourceInfo(camera.name, camera.simulated, None, camera.notes)
            self._publish_frame(source, frame_index, raw.decode, skip_inference=self.paused and frame_index > 0)
            frame_index += 1
            with self._changed:  # the model initializes on the first frame, which is faster while capture is idle
                self._changed.wait_for(lambda: self.ended or self.warm or self.suspended or self.recorder)
        with suppress(CameraError):
            self._run_commands(camera)  # the last ones, such as switching the emitter back on

    def _run_commands(self, camera: Camera) -> None:
        needs_settings = bool(self.commands) or not self.settings
        try:
            while self.commands:
                self.commands.popleft()(camera)
        except (CameraError, ValueError) as error:
            self.error = error
        if needs_settings and isinstance(camera, DeviceCamera) and not self.ended:
            self.settings = CameraSettings(camera.modes, camera.mode, camera.controls())

    def _play_sequence(self, camera: Playback) -> None:
        """Loop a sequence, no faster than inference takes it. A damaged frame is reported and skipped."""
        source = SourceInfo(camera.name, camera.simulated, len(camera), camera.notes)
        frame_index = 0

        def is_interrupted() -> bool:
            return self.ended or self.seek is not None

        def can_advance() -> bool:
            return is_interrupted() or not (self.paused or self.waiting or len(camera) == 1)

        while not self.ended:
            next_frame_at = time.monotonic() + 1 / _PLAYBACK_FPS
            try:
                self._publish_stored_frame(source, camera, frame_index)
            except (OSError, ValueError) as error:
                self.error = error
            with self._changed:
                self._changed.wait_for(is_interrupted, next_frame_at - time.monotonic())
                self._changed.wait_for(can_advance)
                frame_index = (frame_index + 1) % len(camera) if self.seek is None else self.seek
                self.seek = None

    def _publish_stored_frame(self, source: SourceInfo, camera: Playback, frame_index: int) -> None:
        camera.seek(frame_index)
        frame = camera.read()
        self._publish_frame(source, frame_index, lambda: frame)

    def _publish_frame(
        self, source: SourceInfo, frame_index: int, decode: Callable[[], Frame], skip_inference: bool = False
    ) -> None:
        with self._changed:
            self._outage = None
            self.rate.tick()
            if skip_inference:
                return
            if source.length is None and self.waiting is not None and not self.suspended:
                self.dropped += 1
            self.waiting = self.last = PendingFrame(source, frame_index, decode, time.monotonic())
            self._changed.notify_all()
