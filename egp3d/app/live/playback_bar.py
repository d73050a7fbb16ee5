"""Pause, Record and the frame slider."""

from PySide6.QtCore import QSettings, QSignalBlocker, Qt
from PySide6.QtWidgets import QHBoxLayout, QSlider, QWidget

from egp3d.app.live.record_button import RecordButton
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.pipeline.pipeline import Pipeline
from egp3d.pipeline.result import PipelineResult


class PlaybackBar(QWidget):
    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self._pipeline = pipeline
        self.pause_button = create_button("Pause")
        self.pause_button.setCheckable(True)
        self.pause_button.setMinimumWidth(80)
        self.record = RecordButton(pipeline, settings)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(1)
        self.slider.setAccessibleName("Frame")
        self.position = create_label(role="dim")
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.pause_button)
        row.addWidget(self.record)
        row.addWidget(self.slider, 100)
        row.addWidget(self.position)
        row.addStretch(1)

        self.pause_button.toggled.connect(self._apply_pause)
        self.slider.valueChanged.connect(self._seek)
        self.show_result(None)

    @property
    def is_paused(self) -> bool:
        return self.pause_button.isChecked()

    def set_paused(self, paused: bool) -> None:
        """A source with one frame is never paused."""
        self.pause_button.setChecked(paused and self.pause_button.isEnabled())

    def step(self, frame_count: int) -> None:
        self.slider.setValue(self.slider.value() + frame_count)

    def show_result(self, result: PipelineResult | None) -> None:
        length = result.source.length if result else 1
        is_sequence = length is not None and length > 1
        self.pause_button.setEnabled(length != 1)
        self.record.setVisible(length is None)
        self.slider.setEnabled(is_sequence)
        self.slider.setVisible(is_sequence)
        self.position.setVisible(is_sequence)
        if result is None or length is None:
            return
        self.position.setText(f"Frame {result.index + 1} of {length}")
        is_seeking = self.slider.isSliderDown() or (self.is_paused and self._pipeline.get_status().busy)
        if not is_seeking:
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, length - 1)
                self.slider.setValue(result.index)

    def _apply_pause(self, paused: bool) -> None:
        self.pause_button.setText("Play" if paused else "Pause")
        self._pipeline.pause(paused)

    def _seek(self, index: int) -> None:
        self.set_paused(True)
        self._pipeline.seek(index)
