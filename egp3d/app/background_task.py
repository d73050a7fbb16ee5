"""Running a long job off the GUI thread, with a progress bar and a Cancel button."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PySide6.QtCore import QTimer, Signal

from egp3d.app.widgets.progress_panel import ProgressPanel
from egp3d.errors import Cancelled
from egp3d.pipeline.job_progress import JobProgress
from egp3d.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)


class BackgroundTask(ProgressPanel):
    """Runs one job at a time, and is visible only while it does."""

    status_message = Signal(str)
    failed = Signal(object)  # the exception
    changed = Signal()  # a job has started or ended

    def __init__(self) -> None:
        super().__init__()
        self.cancelled = threading.Event()
        self._executor = ThreadPoolExecutor(1, "egp3d task")
        self._progress = JobProgress("")
        self._timer = QTimer(self, interval=20)
        self._timer.timeout.connect(self._poll)
        self.cancel.clicked.connect(self.cancelled.set)

    @property
    def busy(self) -> bool:
        return self._timer.isActive()

    def start(
        self,
        title: str,
        work: Callable[[ProgressCallback], Any],
        finish: Callable[[Any], object],
        cancelled_message: str = "Cancelled. Nothing was saved.",
    ) -> None:
        """Run `work` on the worker thread, then pass its result to `finish` on the GUI thread. No-op while `busy`."""
        if self.busy:
            return
        logger.debug("Starting the task %r", title)
        self.cancelled.clear()
        self._on_finished = finish
        self._cancelled_message = cancelled_message
        self._progress = JobProgress(title)
        self.show_progress(self._progress)
        self._future = self._executor.submit(work, self._report_progress)
        self._timer.start()
        self.changed.emit()

    def set_phase(self, phase: str) -> None:
        """Name the job's next phase, which restarts the estimate of the time left. The job's thread may call this."""
        if phase != self._progress.phase:
            self._progress = JobProgress(phase)

    def stop(self, cancel: bool = False) -> None:
        """Wait for the running job, so that closing the window does not lose a save."""
        self._timer.stop()
        if cancel:
            self.cancelled.set()
        self._executor.shutdown()

    def _report_progress(self, done: int, total: int) -> None:
        self._progress = self._progress._replace(done=done, total=total)
        if self.cancelled.is_set():
            raise Cancelled

    def _poll(self) -> None:
        if not self._future.done():
            self.show_progress(self._progress, cancelling=self.cancelled.is_set())
            return
        self._timer.stop()
        self.show_progress(None)
        error = self._future.exception()
        if isinstance(error, Cancelled):
            self.status_message.emit(self._cancelled_message)
        elif error:
            logger.debug("The task %r failed", self._progress.phase, exc_info=error)
            self.failed.emit(error)
        else:
            self._on_finished(self._future.result())
        self.changed.emit()
