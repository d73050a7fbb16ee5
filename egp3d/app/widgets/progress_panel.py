"""A progress bar with a job's phase, step and remaining time, and a Cancel button."""

import time

from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QVBoxLayout, QWidget

from egp3d.app.widgets.factories import create_button, create_label
from egp3d.pipeline.job_progress import JobProgress, RemainingTimeEstimator, format_progress

_BAR_STEPS = 1000


class ProgressPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.label = create_label(role="dim", wrap=True)
        self.cancel = create_button("Cancel")
        self._bar = QProgressBar(textVisible=False, maximum=_BAR_STEPS)
        self._bar.setFixedHeight(6)
        self._estimator = RemainingTimeEstimator()
        column = QVBoxLayout()
        column.setSpacing(2)
        column.addWidget(self.label)
        column.addWidget(self._bar)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addLayout(column, 1)
        row.addWidget(self.cancel)
        self.hide()

    def show_progress(self, progress: JobProgress | None, cancelling: bool = False) -> None:
        """Call periodically while a job runs. None hides the panel."""
        self.setVisible(progress is not None)
        if progress is None:
            self._estimator = RemainingTimeEstimator()
            return
        remaining_s = self._estimator.estimate_seconds(progress, time.monotonic())
        self.label.setText(
            "Cancelling\N{HORIZONTAL ELLIPSIS}" if cancelling else format_progress(progress, remaining_s)
        )
        self._bar.setValue(_BAR_STEPS * progress.done // progress.total if progress.total else 0)
