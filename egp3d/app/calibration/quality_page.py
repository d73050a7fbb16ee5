"""The depth quality page: metrics and residual heat maps of a flat wall, for the sensor and for a model."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QComboBox, QDoubleSpinBox, QGridLayout, QHBoxLayout, QSpinBox, QVBoxLayout, QWidget

from egp3d.app.calibration.region_selector import RegionSelector
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.factories import create_button, create_label, to_pixmap
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.layouts import add_sections, create_sidebar_layout
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.app.widgets.table import TextTable
from egp3d.calibration.depth_quality import Region
from egp3d.core.frame import Frame
from egp3d.drivers.playback import Playback
from egp3d.drivers.source import DEMOS
from egp3d.models.base import Upsampler
from egp3d.models.registry import MODEL_SPECS
from egp3d.pipeline.methods import DEFAULT_MODEL
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import get_unique_path
from egp3d.visualization.residual_map import colorize_residuals, compute_residual_limit_mm, render_residual_map
from egp3d.workflows.quality_measurement import DEFAULT_FRAME_COUNT, QualityMeter, QualityReport

_INSTRUCTIONS = "Fill the rectangle with a flat, matte wall, and keep the camera still. Drag the rectangle to move it."


class ResidualMode(Enum):
    LAST_FRAME = auto()
    MEAN = auto()


class _HeatMaps(NamedTuple):
    sensor: Array
    upsampled: Array
    limit_mm: float


class _QualityPreview(NamedTuple):
    report: QualityReport
    heat_maps: dict[ResidualMode, _HeatMaps]


class _Measurement:
    """Accumulates distinct frames of one source. `process_frame` runs on the worker thread."""

    def __init__(self, load_model: Callable[[], Upsampler], region: Region, max_frame_count: int) -> None:
        self._load_model = load_model
        self._region = region
        self._max_frame_count = max_frame_count
        self._meter: QualityMeter | None = None
        self._checksums: set[int] = set()

    def process_frame(self, frame: Frame) -> _QualityPreview | None:
        """Return None for a frame that adds nothing, as when stored frames loop."""
        checksum = zlib.crc32(frame.depth.data)
        if checksum in self._checksums or len(self._checksums) >= self._max_frame_count:
            return None
        self._checksums.add(checksum)
        if self._meter is None:
            self._meter = QualityMeter(self._load_model(), frame, self._region)
        else:
            self._meter.add_frame(frame)
        report = self._meter.create_report()
        return _QualityPreview(report, {mode: _render_heat_maps(report, mode) for mode in ResidualMode})


class QualityPage(QWidget):
    status_message = Signal(str)
    source_requested = Signal(str)

    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._settings = settings
        self._preview: _QualityPreview | None = None
        self._source_key: object = None

        self.banner = ErrorBanner()
        self.source_label = create_label("No source", wrap=True)
        self.demo_button = create_button("Try a simulated wall")
        self.model_selector = QComboBox()
        self.model_selector.addItem("Default", DEFAULT_MODEL)
        for name in (name for name, spec in MODEL_SPECS.items() if spec.uses_grid):
            self.model_selector.addItem(name, name)
        self.frame_count = QSpinBox(minimum=1, maximum=1000, value=DEFAULT_FRAME_COUNT)
        self.frame_count.setKeyboardTracking(False)
        self.true_distance = QDoubleSpinBox(suffix=" m", decimals=4, maximum=100, singleStep=0.01)
        self.true_distance.setSpecialValueText("Not measured")
        self.true_distance.setToolTip("From the depth camera's centre to the wall, along the optical axis")
        self.restart_button = create_button("Measure again", primary=True)
        self.progress_label = create_label(role="dim", wrap=True)
        self.mode_selector = SegmentedButton({ResidualMode.LAST_FRAME: "One frame", ResidualMode.MEAN: "Mean"})
        self.export_button = create_button("Export CSV...")
        self.sensor_view = ImageView("Sensor residuals")
        self.upsampled_view = ImageView("Super-resolved residuals")
        self.region_selector = RegionSelector(self.sensor_view)
        self.table = TextTable(["Metric", "Sensor", "Super-resolved"])
        self.notes_label = create_label(role="warning", wrap=True)
        self._upsampled_caption = create_label("Super-resolved", "title")
        self._near_limit_label = create_label(role="dim")
        self._far_limit_label = create_label(role="dim")
        self._frame_worker = FrameWorker(pipeline, self._process_frame, interval_s=0.03)
        self._build_layout()

        self._frame_worker.result_ready.connect(self._handle_result)
        self._frame_worker.failed.connect(self.banner.report)
        self.demo_button.clicked.connect(lambda: self.source_requested.emit("demo:wall"))
        self.restart_button.clicked.connect(self._restart_measurement)
        self.region_selector.changed.connect(self._restart_measurement)
        self.model_selector.currentIndexChanged.connect(self._restart_measurement)
        self.frame_count.valueChanged.connect(self._restart_measurement)
        self.true_distance.valueChanged.connect(self._show_report)
        self.mode_selector.changed.connect(self._show_report)
        self.export_button.clicked.connect(self._export_csv)
        self._restart_measurement()

    @property
    def report(self) -> QualityReport | None:
        """The metrics so far, with the entered distance."""
        if self._preview is None:
            return None
        return replace(self._preview.report, true_distance_m=self.true_distance.value() or None)

    def stop(self) -> None:
        self._frame_worker.stop()

    def showEvent(self, event: QShowEvent) -> None:
        self._frame_worker.active = True
        if not event.spontaneous():  # the camera may have moved since this page was last shown
            self._restart_measurement()

    def hideEvent(self, event: QHideEvent) -> None:
        self._frame_worker.active = False

    def _build_layout(self) -> None:
        sections: dict[str, list[list[QWidget]]] = {
            "SOURCE": [[self.source_label], [self.demo_button], [create_label(_INSTRUCTIONS, "dim", wrap=True)]],
            "MEASUREMENT": [
                [create_label("Model"), self.model_selector],
                [create_label("Frames"), self.frame_count],
                [create_label("True distance"), self.true_distance],
                [self.restart_button],
                [self.progress_label],
                [self.export_button],
            ],
            "RESIDUALS": [[self.mode_selector]],
        }
        sidebar = QWidget()
        add_sections(sidebar, sections)
        maps = QGridLayout()
        maps.addWidget(create_label("Sensor", "title"), 0, 0)
        maps.addWidget(self._upsampled_caption, 0, 1)
        for column, view in enumerate((self.sensor_view, self.upsampled_view)):
            maps.addWidget(view, 1, column)
            maps.setColumnStretch(column, 1)
        color_bar = create_label()
        color_bar.setPixmap(to_pixmap(colorize_residuals(np.tile(np.linspace(-1, 1, 256), (12, 1)), 1)))
        legend = QHBoxLayout()
        legend.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        for widget in (self._near_limit_label, color_bar, self._far_limit_label):
            legend.addWidget(widget)
        self.table.horizontalHeader().setSectionResizeMode(self.table.horizontalHeader().ResizeMode.Stretch)
        self.table.setSizeAdjustPolicy(self.table.SizeAdjustPolicy.AdjustToContents)
        main = QVBoxLayout()
        main.addWidget(self.banner)
        main.addLayout(maps, 1)
        main.addLayout(legend)
        main.addWidget(self.notes_label)
        main.addWidget(self.table)
        create_sidebar_layout(self, sidebar, main, flush=True)

    def _restart_measurement(self) -> None:
        self._measurement = _Measurement(
            partial(self._pipeline.models.load, self.model_selector.currentData()),
            self.region_selector.region,
            self.frame_count.value(),
        )
        self._preview = None
        self.export_button.setEnabled(False)
        self.progress_label.setText("Measuring\N{HORIZONTAL ELLIPSIS}")
        self.banner.hide()
        self._frame_worker.invalidate()

    def _process_frame(self, frame: Frame) -> tuple[object, _QualityPreview | None]:
        """Return what identifies the frame's source and mode, and a new result unless they have changed."""
        source_key = self._pipeline.camera, frame.depth.shape, frame.rig.depth_scale, frame.rig.depth_offset_m
        return source_key, self._measurement.process_frame(frame) if source_key == self._source_key else None

    def _handle_result(self, result: tuple[object, _QualityPreview | None]) -> None:
        source_key, preview = result
        if source_key != self._source_key:
            self._source_key = source_key
            self._restart_measurement()
        elif preview:
            self._preview = preview
            self._show_report()

    def _show_report(self) -> None:
        report, camera = self.report, self._pipeline.camera
        if report is None or self._preview is None or camera is None:
            return
        heat_maps = self._preview.heat_maps[self.mode_selector.value]
        size = report.last_frame.rig.depth.width, report.last_frame.rig.depth.height
        self.sensor_view.show_image(heat_maps.sensor, size)
        self.upsampled_view.show_image(heat_maps.upsampled, size)
        self.region_selector.set_image_size(*size)
        self._upsampled_caption.setText(f"Super-resolved: {report.model_name}, {report.rate}\N{MULTIPLICATION SIGN}")
        self._near_limit_label.setText(f"Nearer than the plane: \N{MINUS SIGN}{heat_maps.limit_mm:g} mm")
        self._far_limit_label.setText(f"Farther: +{heat_maps.limit_mm:g} mm. Holes are black.")
        self.table.fill(report.format_rows())
        self.notes_label.setText(" ".join(report.notes))
        self.source_label.setText(camera.name)
        self.demo_button.setVisible(camera.simulated and camera.name != DEMOS["demo:wall"])
        available_count = len(camera) if isinstance(camera, Playback) else self.frame_count.value()
        total = min(available_count, self.frame_count.value())
        self.progress_label.setText(f"Frames measured: {report.sensor.frame_count} of {total}")
        self.export_button.setEnabled(True)

    def _export_csv(self) -> None:
        report = self.report
        if report and (selected_path := ask_for_save_path(self, self._settings, "Export", "depth-quality", ["csv"])):
            path = get_unique_path(selected_path)
            if self.banner.run_and_report_errors(lambda: report.save_csv(path)):
                self.status_message.emit(f"Saved {path.name}")


def _render_heat_maps(report: QualityReport, mode: ResidualMode) -> _HeatMaps:
    """Both maps share the sensor's colour scale."""
    sensor, upsampled = (
        quality.mean_residuals_mm if mode is ResidualMode.MEAN else quality.last_residuals_mm
        for quality in (report.sensor, report.upsampled)
    )
    limit_mm = compute_residual_limit_mm(sensor)
    return _HeatMaps(
        render_residual_map(report.last_frame, report.region, sensor, limit_mm),
        render_residual_map(report.last_frame, report.region, upsampled, limit_mm),
        limit_mm,
    )
