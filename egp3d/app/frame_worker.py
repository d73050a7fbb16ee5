"""Running a function on the source's latest frame, off the GUI thread."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from PySide6.QtCore import QObject, QTimer, Signal

from egp3d.core.frame import Frame
from egp3d.pipeline.capture import PendingFrame
from egp3d.pipeline.pipeline import Pipeline


class FrameWorker(QObject):
    """While `active`, process the latest frame when idle, at most once per `interval_s` and never twice."""

    result_ready = Signal(object)  # the return value of `work`
    failed = Signal(object)  # the exception

    def __init__(self, pipeline: Pipeline, work: Callable[[Frame], object], interval_s: float = 0.1) -> None:
        super().__init__()
        self.active = False
        self._pipeline = pipeline
        self._process_frame = work
        self._interval_s = interval_s
        self._executor = ThreadPoolExecutor(1, "egp3d frame worker")
        self._future: Future[object] | None = None
        self._last_frame: PendingFrame | None = None
        self._next_start_s = 0.0
        self._timer = QTimer(self, interval=15)
        self._timer.timeout.connect(self._poll)
        self._timer.start()

    def invalidate(self) -> None:
        """Discard the pending result, and process the latest frame even if it has been processed before."""
        self._future = None
        self._last_frame = None
        self._next_start_s = 0.0

    def stop(self) -> None:
        self._timer.stop()
        self._executor.shutdown(cancel_futures=True)

    def _poll(self) -> None:
        if (future := self._future) and future.done():
            self._future = None
            if error := future.exception():
                self.failed.emit(error)
            else:
                self.result_ready.emit(future.result())
        if not self.active or self._future or time.monotonic() < self._next_start_s:
            return
        pending_frame = self._pipeline.take_latest_frame()
        if pending_frame and pending_frame is not self._last_frame:
            self._last_frame = pending_frame
            self._next_start_s = time.monotonic() + self._interval_s
            self._future = self._executor.submit(lambda: self._process_frame(pending_frame.decode()))
