"""The wizard's second page: both cameras' images, the coverage so far, and the next instruction."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QLabel, QProgressBar, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.widgets.factories import create_label
from egp3d.app.widgets.image_view import ImageView
from egp3d.calibration.coverage import TARGET_VIEWS, Coverage
from egp3d.calibration.detection import Corners
from egp3d.calibration.view_collector import CollectorStep, ViewCollector
from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.utils.arrays import Array
from egp3d.visualization.alignment_overlay import downscale_image

_CAMERA_NAMES = "Infrared", "Colour"
_COLOR_PREVIEW_WIDTH_PX = 800
# The arrow of each of `Coverage.covered_tilts`, with its row and column.
_TILT_INDICATORS = {
    "\N{LEFTWARDS ARROW}": (1, 0),
    "\N{RIGHTWARDS ARROW}": (1, 2),
    "\N{UPWARDS ARROW}": (0, 1),
    "\N{DOWNWARDS ARROW}": (2, 1),
}


class CameraPreview(NamedTuple):
    camera: Intrinsics
    image: Array  # uint8, possibly downscaled
    corners: Corners | None
    collected_pixels: Array  # (N, 2) corners of all accepted views


class CollectorPreview(NamedTuple):
    step: CollectorStep
    cameras: tuple[CameraPreview, CameraPreview]  # infrared and colour


def compute_collector_preview(collector: ViewCollector, frame: Frame) -> CollectorPreview:
    """Process `frame` and prepare its display, so that no image work is left for the GUI thread."""
    step = collector.process_frame(frame)
    assert frame.infrared is not None
    intensity = frame.infrared / max(np.percentile(frame.infrared[::4, ::4], 99.5), 1)
    infrared = CameraPreview(
        frame.rig.depth,
        (np.sqrt(intensity.clip(0, 1)) * 255).astype(np.uint8),
        step.detection.infrared,
        _stack_pixels(view.infrared for view in collector.views),
    )
    color = CameraPreview(
        frame.rig.color,
        downscale_image(frame.color, _COLOR_PREVIEW_WIDTH_PX),
        step.detection.color,
        _stack_pixels(view.color for view in collector.views),
    )
    return CollectorPreview(step, (infrared, color))


class CollectPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.advice_label = create_label(role="title", wrap=True)
        self.advice_label.setFixedHeight(2 * self.advice_label.fontMetrics().lineSpacing() + 12)
        self.views = [ImageView(name) for name in _CAMERA_NAMES]
        self.captions = [create_label(role="dim") for _ in _CAMERA_NAMES]
        self.view_count_bar = QProgressBar(maximum=TARGET_VIEWS)
        self._distance_bar = QProgressBar(maximum=100, textVisible=False)
        self._cell_indicators = [_create_indicator("") for _ in range(9)]
        self._tilt_indicators = [_create_indicator(arrow) for arrow in _TILT_INDICATORS]

        images = QGridLayout()
        for index, view in enumerate(self.views):
            images.addWidget(self.captions[index], 0, index)
            images.addWidget(view, 1, index)
            images.setColumnStretch(index, 2 + index)
        layout = QVBoxLayout(self)
        layout.addWidget(self.advice_label)
        layout.addLayout(images, 1)
        layout.addLayout(self._create_coverage_layout())
        self.clear()

    def clear(self) -> None:
        self.advice_label.setText("Waiting for the camera\N{HORIZONTAL ELLIPSIS}")
        self._show_coverage(Coverage())

    def show_preview(self, preview: CollectorPreview) -> None:
        self.advice_label.setText(preview.step.message)
        for name, view, caption, each in zip(_CAMERA_NAMES, self.views, self.captions, preview.cameras, strict=True):
            view.show_image(each.image, (each.camera.width, each.camera.height))
            view.mark(each.collected_pixels, theme.ACCENT, 3)
            if each.corners:
                view.mark(each.corners.pixels, theme.GOOD, 7)
            caption.setText(f"{name}: {_describe_corners(each.corners)}")
        self._show_coverage(preview.step.coverage)

    def _create_coverage_layout(self) -> QHBoxLayout:
        cells = QGridLayout()
        for index, indicator in enumerate(self._cell_indicators):
            cells.addWidget(indicator, *divmod(index, 3))
        tilts = QGridLayout()
        for indicator, (row, column) in zip(self._tilt_indicators, _TILT_INDICATORS.values(), strict=True):
            tilts.addWidget(indicator, row, column)
        bars = QVBoxLayout()
        for widget in (self.view_count_bar, create_label("DISTANCE", "heading"), self._distance_bar):
            bars.addWidget(widget)
        layout = QHBoxLayout()
        layout.setSpacing(24)
        for heading, content, stretch in ("POSITION", cells, 0), ("TILT", tilts, 0), ("VIEWS", bars, 1):
            content.setSpacing(3)
            section = QVBoxLayout()
            section.addWidget(create_label(heading, "heading"))
            section.addLayout(content)
            layout.addLayout(section, stretch)
        return layout

    def _show_coverage(self, coverage: Coverage) -> None:
        count = coverage.view_count
        self.view_count_bar.setValue(min(count, TARGET_VIEWS))
        self.view_count_bar.setFormat(f"{count} of {TARGET_VIEWS}" if count < TARGET_VIEWS else str(count))
        self._distance_bar.setValue(round(100 * coverage.distance_fraction))
        indicators = self._cell_indicators + self._tilt_indicators
        for indicator, is_covered in zip(indicators, coverage.covered_cells + coverage.covered_tilts, strict=True):
            background, foreground = (theme.GOOD, theme.BACKGROUND) if is_covered else (theme.FIELD, theme.DIM)
            style = f"background: {background}; color: {foreground}; border-radius: 3px"
            if indicator.styleSheet() != style:  # setting a style sheet is slow
                indicator.setStyleSheet(style)


def _stack_pixels(detections: Iterable[Corners]) -> Array:
    return np.vstack([np.zeros((0, 2)), *(corners.pixels for corners in detections)])


def _describe_corners(corners: Corners | None) -> str:
    if corners is None:
        return "no board"
    count = f"{len(corners.ids)} corners"
    return f"{count}, {corners.layout} layout" if corners.layout else count


def _create_indicator(text: str) -> QLabel:
    indicator = create_label(text)
    indicator.setAlignment(Qt.AlignmentFlag.AlignCenter)
    indicator.setFixedSize(30, 22)
    return indicator
