"""A second reader of a camera that the capture thread owns."""

import queue
from contextlib import suppress

from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.camera import Camera
from egp3d.drivers.errors import CameraError, NoFrames

_MAX_QUEUED_FRAMES = 64
_TIMEOUT_S = 8


class FrameSubscriber(Camera):
    def __init__(self, camera: Camera) -> None:
        self.name = camera.name
        self.simulated = camera.simulated
        self.calibration = camera.calibration
        self._queue: queue.Queue[RawFrame | CameraError] = queue.Queue(_MAX_QUEUED_FRAMES)

    def put_frame(self, item: RawFrame | CameraError) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(item)

    def grab(self) -> RawFrame:
        try:
            item = self._queue.get(timeout=_TIMEOUT_S)
        except queue.Empty:
            raise NoFrames from None
        if isinstance(item, CameraError):
            raise item
        return item
