"""Starting and stopping a recording."""

import time

from PySide6.QtCore import QSettings, Signal
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QWidget

from egp3d.app.widgets.factories import create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.errors import Egp3dError
from egp3d.pipeline.pipeline import Pipeline
from egp3d.pipeline.recorder import Recorder
from egp3d.utils.filesystem import get_unique_path

_START_LABEL = "Record\N{HORIZONTAL ELLIPSIS}"


class RecordButton(QWidget):
    finished = Signal(str)
    failed = Signal(object)

    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._settings = settings
        self.recorder: Recorder | None = None
        self.button = QPushButton(_START_LABEL)
        self.counts = create_label(role="dim")
        self.button.clicked.connect(self._toggle_recording)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.button)
        row.addWidget(self.counts)

    def refresh(self, camera_is_live: bool) -> None:
        """Update the counts, and report a recording that has finished. Call periodically."""
        self.button.setEnabled(camera_is_live or self.recorder is not None)
        if self.recorder is None:
            return
        stats = self.recorder.get_stats()
        counts = f"{stats.written:,} frames, {stats.dropped:,} dropped"
        self.counts.setText(f"\N{BLACK CIRCLE} {counts}")
        if stats.finished:
            self.recorder.stop()
            if stats.error:
                self.failed.emit(stats.error)
            else:
                self.finished.emit(f"Recorded {self.recorder.path.name}: {counts}")
            self.recorder = None
            self.counts.clear()
            self.button.setText(_START_LABEL)

    def stop(self) -> None:
        if self.recorder:
            self.recorder.finish()

    def _toggle_recording(self) -> None:
        if self.recorder:
            self.recorder.stop()
            return
        name = time.strftime("take-%Y%m%d-%H%M%S")
        if not (path := ask_for_save_path(self, self._settings, "Record to", name, ["mcap"])):
            return
        try:
            self.recorder = self._pipeline.record(get_unique_path(path))
        except Egp3dError as error:
            self.failed.emit(error)
            return
        self.button.setText("Stop recording")
