"""The Live tab: it shows the pipeline's latest result, and forwards the controls to it."""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSettings, QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from egp3d.app.cloud_comparison_dialog import CloudComparisonDialog
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.live.comparison import ComparisonView
from egp3d.app.live.drawing import ViewMode
from egp3d.app.live.playback_bar import PlaybackBar
from egp3d.app.live.saving import CloudSaver
from egp3d.app.live.sidebar import Sidebar
from egp3d.app.live.still_upgrade import StillFrameUpgrade
from egp3d.app.live.stream_dialog import ask_for_streams
from egp3d.app.settings import SettingsKey
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.cloud_save_dialog import ask_for_cloud_output
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.layouts import create_sidebar_layout
from egp3d.app.widgets.progress_panel import ProgressPanel
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.calibration.alignment import Alignment, check_alignment
from egp3d.drivers.camera import Camera
from egp3d.drivers.discovery import DeviceDiscovery
from egp3d.drivers.source import open_camera, parse_source
from egp3d.errors import AmbiguousSourceError, format_error
from egp3d.models.base import Upsampler
from egp3d.pipeline.job_progress import JobProgress
from egp3d.pipeline.methods import DEFAULT_METHODS, DEFAULT_MODEL
from egp3d.pipeline.pipeline import Pipeline, PipelineStatus
from egp3d.pipeline.result import PipelineResult
from egp3d.workflows.cloud_comparison import fit_field_to_object

_ALIGNMENT_CHECK_INTERVAL_S = 5.0
_POLL_INTERVAL_MS = 15
_PROGRESS_DELAY_S = 1.0  # a frame that takes longer gets a progress bar
_METHOD_KEYS = SettingsKey.LEFT_METHOD, SettingsKey.RIGHT_METHOD
_VIEW_MODE_LABELS = {
    ViewMode.SIDE_BY_SIDE: "Side by side",
    ViewMode.WIPE: "Wipe",
    ViewMode.IMAGES: "2D images",
    ViewMode.DIFFERENCE: "Difference",
}


class LiveTab(QWidget):
    status_message = Signal(str)
    opened = Signal(object)  # a CloudComparisonDialog
    controls_updated = Signal()  # some may have been enabled or disabled

    def __init__(
        self, load_model: Callable[[], Upsampler], settings: QSettings, device: str | None, still_model: str | None
    ) -> None:
        super().__init__()
        self._settings = settings
        self._pipeline_error_message: str | None = None
        self.sidebar = Sidebar()
        self.sidebar.restore_settings(settings)
        self.pipeline = Pipeline(load_model, self.sidebar.options, device)
        self.discovery = DeviceDiscovery()
        self.comparison = ComparisonView()
        self.playback = PlaybackBar(self.pipeline, settings)
        self.saver = CloudSaver()
        self.upgrade = StillFrameUpgrade(self.pipeline.models, still_model)
        self.inference_progress = ProgressPanel()
        self.view_mode = SegmentedButton(_VIEW_MODE_LABELS)
        self.flip_button = create_button("Flip")
        self.flip_button.setToolTip("Alternate between the two clouds in one view")
        self.reset_button = create_button("Reset view")
        self.screenshot_button = create_button("Save screenshot...")
        self.fit_field_button = create_button("Fit implicit field...")
        self.fit_field_button.setToolTip("Pause, and fit EGP3D's field to the object in this frame")
        self.save_button = create_button("Save clouds...", primary=True)
        self.banner = ErrorBanner()
        self.misaligned = create_label(role="warning", wrap=True)
        self._alignment_worker = FrameWorker(self.pipeline, check_alignment, _ALIGNMENT_CHECK_INTERVAL_S)
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._build_layout()
        for box, key in zip(self.comparison.method_boxes, _METHOD_KEYS, strict=True):
            box.restore_method(settings.value(key))
        self._apply_methods()
        self._connect_signals()
        self._timer.start()

    def open(self, source: str | Camera | Callable[[], Camera] | None = None, mode: str | None = None) -> None:
        """Show a source string, a camera, or the camera that a function returns. None is the source last used."""
        source_box = self.sidebar.source
        if source is None:
            source = source_box.current or "demo"
        if isinstance(source, str):
            source_box.select(source if parse_source(source).is_live else str(Path(source).absolute()))
            self.pipeline.open(partial(open_camera, source, mode, isolated=True))
        else:
            source_box.select(None)
            self.pipeline.open((lambda: source) if isinstance(source, Camera) else source)
        self.discovery.in_use = source_box.current or ""
        self._pipeline_error_message = None
        self.banner.hide()
        self.misaligned.hide()
        self._alignment_worker.invalidate()
        self.upgrade.interrupt()
        self.playback.set_paused(False)
        self.comparison.clear("Starting\N{HORIZONTAL ELLIPSIS}")
        self._show_result(None)

    def select_model(self, weights_path: Path | None) -> None:
        """Show a weights file in the right pane. None selects the default model."""
        self.comparison.method_boxes[1].select_method(str(weights_path.absolute()) if weights_path else DEFAULT_MODEL)

    def stop(self) -> bool:
        """Save the settings and stop every thread. Return False if one is blocked."""
        self._timer.stop()
        self.sidebar.save_settings(self._settings)
        for key, method in zip(_METHOD_KEYS, self.comparison.methods, strict=True):
            self._settings.setValue(key, method)
        self.upgrade.stop(cancel=True)
        self.comparison.stop()
        self.saver.stop()
        self._alignment_worker.stop()
        self.playback.record.stop()
        self.discovery.stop()
        return self.pipeline.close()

    def _build_layout(self) -> None:
        toolbar = QHBoxLayout()
        toolbar.addWidget(self.view_mode)
        toolbar.addSpacing(12)
        toolbar.addWidget(self.flip_button)
        toolbar.addStretch()
        toolbar.addWidget(self.reset_button)
        toolbar.addWidget(self.screenshot_button)
        footer = QHBoxLayout()
        footer.addWidget(self.playback, 3)
        for panel in (self.inference_progress, self.upgrade, self.saver):
            panel.setFixedHeight(self.save_button.sizeHint().height())  # the views keep their size when it appears
            panel.label.setWordWrap(False)
            footer.addWidget(panel, 2)
        footer.addWidget(self.fit_field_button)
        footer.addWidget(self.save_button)
        main = QVBoxLayout()
        main.addWidget(self.banner)
        main.addLayout(toolbar)
        main.addWidget(self.comparison, 1)
        main.addWidget(self.misaligned)
        main.addLayout(footer)
        create_sidebar_layout(self, self.sidebar, main)
        self.misaligned.hide()
        self._show_result(None)

    def _connect_signals(self) -> None:
        self.sidebar.options_changed.connect(lambda: self.pipeline.configure(self.sidebar.options))
        self.sidebar.source.source_selected.connect(self.open)
        self.sidebar.camera.command_requested.connect(lambda command: self.pipeline.submit_command(command))
        self.sidebar.depth_thumbnail.clicked.connect(self._select_object)
        self.comparison.result_shown.connect(self._show_result)
        self.comparison.measured.connect(self.sidebar.show_measurement)
        for box in self.comparison.method_boxes:
            box.method_changed.connect(self._apply_methods)
        self.view_mode.changed.connect(lambda: self.comparison.set_mode(self.view_mode.value))
        self.flip_button.clicked.connect(self._flip)
        self.reset_button.clicked.connect(lambda: self.comparison.reset_camera())
        self.screenshot_button.clicked.connect(self._save_screenshot)
        self.fit_field_button.clicked.connect(self._fit_field)
        self.save_button.clicked.connect(self._save_clouds)
        self.inference_progress.cancel.clicked.connect(self._cancel_inference)
        self.saver.status_message.connect(self.status_message)
        self.playback.record.finished.connect(self.status_message)
        for job in (self.saver, self.upgrade, self.playback.record, self.comparison):
            job.failed.connect(self.banner.report)
        self._alignment_worker.result_ready.connect(self._show_alignment)
        self._timer.timeout.connect(self._poll_pipeline)

    def _poll_pipeline(self) -> None:
        result = self.pipeline.get_latest_result()
        status = self.pipeline.get_status()
        if result:
            is_still = result.source.length == 1 or self.playback.is_paused
            result = self.upgrade.get_best_result(result, can_run=is_still and not (status.busy or status.suspended))
            self.comparison.advance(result, self.sidebar.sprite_style, is_still)
        self._alignment_worker.active = result is not None and self.isVisible()
        has_clouds = self.comparison.result is not None
        self.save_button.setEnabled(has_clouds and not self.saver.busy)
        for button in (self.flip_button, self.reset_button, self.screenshot_button, self.fit_field_button):
            button.setEnabled(has_clouds)
        self.playback.record.refresh(result is not None and result.source.length is None)
        self.sidebar.update_controls(result, self.comparison.methods, self.comparison.mode.is_3d)
        self.sidebar.camera.show_settings(status.camera)
        if result or status.error:
            self.discovery.start()  # not sooner, so that it does not delay the first frame
            self.sidebar.source.show_devices(self.discovery.devices)
        self._show_inference_progress(status)
        self._show_pipeline_error(status.error, has_frames=result is not None)
        self.controls_updated.emit()

    def _show_inference_progress(self, status: PipelineStatus) -> None:
        progress = status.progress
        if progress is None or time.monotonic() - progress.started_at_s < _PROGRESS_DELAY_S:
            self.inference_progress.show_progress(None)
            return
        phase = "Computing" if progress.method == DEFAULT_MODEL else f"Computing {Path(progress.method).name}"
        self.inference_progress.show_progress(JobProgress(phase, progress.done, progress.total))

    def _cancel_inference(self) -> None:
        """Return the pane whose model is running to its default method. If it has that already, pause."""
        progress = self.pipeline.get_status().progress
        if progress is None:
            return
        if progress.method == DEFAULT_MODEL:
            self.playback.set_paused(True)
            self.pipeline.cancel_inference()
            if self.comparison.result is None:
                self.comparison.clear("Cancelled. Choose a model above.")
            return
        for box, default_method in zip(self.comparison.method_boxes, DEFAULT_METHODS, strict=True):
            if box.method == progress.method:
                box.select_method(default_method)

    def _show_pipeline_error(self, error: Exception | None, has_frames: bool) -> None:
        """Show an error once, so that it can be dismissed, and hide it when it has cleared."""
        message = format_error(error) if error else None
        if message == self._pipeline_error_message:
            return
        if isinstance(error, AmbiguousSourceError) and (source := self.sidebar.source.current):
            ask_for_streams(self, error, lambda streams: self.open(partial(open_camera, source, streams=streams)))
        if error:
            self.banner.report(error)
            if not has_frames:
                self.comparison.clear("Nothing to show")
        elif self._pipeline_error_message:
            self.banner.retract_message(self._pipeline_error_message)
        self._pipeline_error_message = message

    def _show_result(self, result: PipelineResult | None) -> None:
        self.sidebar.show_result(result)
        self.playback.show_result(result)
        if result:
            self.sidebar.source.select(self.sidebar.source.current, result.source.name, has_frames=True)

    def _show_alignment(self, alignment: Alignment) -> None:
        """An "unknown" verdict leaves the previous one on screen."""
        if alignment.verdict != "unknown":
            self.misaligned.setText(f"Misaligned. {alignment.message} The Calibration tab can correct it.")
            self.misaligned.setVisible(alignment.verdict == "misaligned")

    def _apply_methods(self) -> None:
        if any(box.method_needs_object for box in self.comparison.method_boxes):
            self.playback.set_paused(True)
            self.sidebar.isolate_object.setChecked(True)
        self.pipeline.select_methods(self.comparison.methods)

    def _flip(self) -> None:
        self.view_mode.set_value(ViewMode.WIPE)
        self.comparison.views[0].flip()

    def _select_object(self, x_fraction: float, y_fraction: float) -> None:
        if result := self.comparison.result:
            intrinsics = result.frame.rig.depth
            self.pipeline.segmenter.pick(x_fraction * intrinsics.width, y_fraction * intrinsics.height)
            self.sidebar.isolate_object.setChecked(True)
            self.pipeline.configure(self.sidebar.options)

    def _fit_field(self) -> None:
        if result := self.comparison.result:
            self.playback.set_paused(True)
            work = partial(fit_field_to_object, result.frame, deepcopy(self.pipeline.segmenter))
            self.opened.emit(CloudComparisonDialog(self, self._settings, "Implicit field", work, result.options.rate))

    def _save_clouds(self) -> None:
        result = self.comparison.result  # the frame on screen now, however long the dialog stays open
        if result is None:
            return
        if output := ask_for_cloud_output(self, self._settings, "Save both clouds", _get_stem(result), has_grid=True):
            self.saver.save(result, *output)

    def _save_screenshot(self) -> None:
        result = self.comparison.result
        if result is None:
            return
        screenshot = self.comparison.grab().toImage()
        path = ask_for_save_path(self, self._settings, "Save screenshot", _get_stem(result), ["png"])
        if path:
            self.saver.save_screenshot(screenshot, path)


def _get_stem(result: PipelineResult) -> str:
    return "demo" if result.source.simulated else Path(result.source.name).stem
