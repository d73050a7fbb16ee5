"""The controls and thumbnails beside the views."""

import cv2
import numpy as np
from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QLabel, QSizePolicy, QSlider, QWidget

from egp3d.app.live.camera_panel import CameraPanel
from egp3d.app.live.source_box import SourceBox
from egp3d.app.settings import SettingsKey, read_bool, read_positive_float
from egp3d.app.widgets.factories import create_button, create_label, to_pixmap
from egp3d.app.widgets.layouts import add_sections
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.models.live.config import SCALES
from egp3d.pipeline.methods import SENSOR, MethodPair
from egp3d.pipeline.preview import PreviewOptions
from egp3d.pipeline.result import PipelineResult
from egp3d.utils.arrays import Array
from egp3d.utils.text import format_count
from egp3d.visualization.colormap import apply_depth_colormap, compute_depth_range
from egp3d.visualization.point_sprites import ColorMode, SpriteStyle

_BINNING_NOTE = "The preview is binned {0}x{0} to keep up. Paused frames and saved clouds are at full resolution."
_MIN_DEPTH_SPAN_M = 0.01
_THUMBNAIL_HEIGHT_PX = 110


class _Thumbnail(QLabel):
    clicked = Signal(float, float)  # x and y as fractions of the image's size

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setProperty("role", "image")
        self.setAccessibleName(name)
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setFixedHeight(_THUMBNAIL_HEIGHT_PX)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def resize_image(self, image: Array, interpolation: int) -> Array:
        """Return `image`, scaled to fit this widget."""
        height, width = image.shape[:2]
        scale = min(self.width() / width, self.height() / height) * self.devicePixelRatioF()
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        return cv2.resize(image, size, interpolation=interpolation)

    def show_image(self, rgb: Array) -> None:
        pixmap = to_pixmap(rgb)
        pixmap.setDevicePixelRatio(self.devicePixelRatioF())
        self.setPixmap(pixmap)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        size = self.pixmap().deviceIndependentSize()
        if size.isEmpty():
            return
        x = (event.position().x() - self.width() / 2) / size.width() + 0.5
        y = (event.position().y() - self.height() / 2) / size.height() + 0.5
        if 0 < x < 1 and 0 < y < 1:
            self.clicked.emit(x, y)


class Sidebar(QWidget):
    options_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.source = SourceBox()
        self.browse_button = create_button("Open...")
        self.camera = CameraPanel()
        self.notes = create_label(role="dim", wrap=True)
        self.rate = SegmentedButton({rate: f"{rate}\N{MULTIPLICATION SIGN} points" for rate in SCALES})
        self.temporal_filter = _create_check_box(
            "Temporal filter", "Average earlier frames from a camera wherever the scene is static", checked=True
        )
        self.isolate_object = _create_check_box(
            "Isolate object", "Remove the table and walls. Click the depth thumbnail to select another object"
        )
        self.fill_holes = _create_check_box(
            "Fill holes", "Close holes that lie within one surface. Adds unmeasured points"
        )
        self.near = _create_depth_box("Near limit", PreviewOptions.near_m)
        self.far = _create_depth_box("Far limit", PreviewOptions.far_m)
        self.color_mode = SegmentedButton(
            {ColorMode.RGB: "RGB", ColorMode.DEPTH: "Depth", ColorMode.SHADING: "Shading"}
        )
        self.lighting = _create_check_box("Lighting", "Shade the colours by each point's normal", checked=True)
        self.hide_uncolored = _create_check_box("Hide uncoloured points", "Those that the colour camera cannot see")
        self.point_size = QSlider(Qt.Orientation.Horizontal)
        self.point_size.setRange(20, 300)  # percent
        self.point_size.setValue(100)
        self.point_size.setAccessibleName("Point size")
        self.flying_pixel_filter = _create_check_box(
            "Flying-pixel filter", "Remove the points that the sensor puts between two surfaces", checked=True
        )
        self.removed_count = create_label(role="dim")
        self.measurement = create_label(role="dim", wrap=True)
        self.measurement.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.measurement.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.measurement.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.color_thumbnail = _Thumbnail("Colour image")
        self.depth_thumbnail = _Thumbnail("Depth image")
        sections: dict[str, list[list[QWidget]]] = {
            "SOURCE": [[self.source, self.browse_button], [self.camera], [self.notes]],
            "SUPER-RESOLUTION": [[self.rate], [self.temporal_filter], [self.isolate_object], [self.fill_holes]],
            "DEPTH RANGE": [[self.near, create_label("to", "dim"), self.far]],
            "DISPLAY": [
                [self.color_mode],
                [self.lighting],
                [self.hide_uncolored],
                [create_label("Point size"), self.point_size],
            ],
            "SENSOR CLOUD": [[self.flying_pixel_filter], [self.removed_count]],
            "MEASURE": [[self.measurement]],
            "COLOUR AND DEPTH": [[self.color_thumbnail], [self.depth_thumbnail]],
        }
        add_sections(self, sections)

        self.near.setMaximum(self.far.maximum() - _MIN_DEPTH_SPAN_M)
        self.far.setMinimum(_MIN_DEPTH_SPAN_M)
        self.near.valueChanged.connect(lambda near: self.far.setValue(max(self.far.value(), near + _MIN_DEPTH_SPAN_M)))
        self.far.valueChanged.connect(lambda far: self.near.setValue(min(self.near.value(), far - _MIN_DEPTH_SPAN_M)))
        for signal in (self.rate.changed, self.near.valueChanged, self.far.valueChanged):
            signal.connect(self.options_changed)
        for box in (self.flying_pixel_filter, self.isolate_object, self.temporal_filter, self.fill_holes):
            box.toggled.connect(self.options_changed)
        self.show_measurement([])

    @property
    def options(self) -> PreviewOptions:
        return PreviewOptions(
            rate=self.rate.value,
            near_m=self.near.value(),
            far_m=self.far.value(),
            flying_pixel_filter=self.flying_pixel_filter.isChecked(),
            isolate_object=self.isolate_object.isChecked(),
            temporal_filter=self.temporal_filter.isChecked(),
            fill_holes=self.fill_holes.isChecked(),
        )

    @property
    def sprite_style(self) -> SpriteStyle:
        return SpriteStyle(
            color_mode=self.color_mode.value,
            lighting=self.lighting.isChecked(),
            point_size=self.point_size.value() / 100,
            hide_uncolored=self.hide_uncolored.isChecked(),
        )

    def restore_settings(self, settings: QSettings) -> None:
        self.rate.set_value(settings.value(SettingsKey.RATE))
        self.color_mode.set_value(settings.value(SettingsKey.COLOR_MODE))
        self.far.setValue(read_positive_float(settings, SettingsKey.FAR_M, self.far.value()))
        self.near.setValue(read_positive_float(settings, SettingsKey.NEAR_M, self.near.value()))
        point_size = read_positive_float(settings, SettingsKey.POINT_SIZE, 1.0)
        self.point_size.setValue(round(min(100 * point_size, self.point_size.maximum())))
        for key, box in self._get_stored_check_boxes().items():
            box.setChecked(read_bool(settings, key, box.isChecked()))
        self.source.restore(settings.value(SettingsKey.RECENT_SOURCES, [], list), settings.value(SettingsKey.SOURCE))

    def save_settings(self, settings: QSettings) -> None:
        settings.setValue(SettingsKey.RATE, self.rate.value)
        settings.setValue(SettingsKey.COLOR_MODE, str(self.color_mode.value))
        settings.setValue(SettingsKey.FAR_M, self.far.value())
        settings.setValue(SettingsKey.NEAR_M, self.near.value())
        settings.setValue(SettingsKey.POINT_SIZE, self.sprite_style.point_size)
        for key, box in self._get_stored_check_boxes().items():
            settings.setValue(key, box.isChecked())
        settings.setValue(SettingsKey.RECENT_SOURCES, self.source.recent)
        settings.setValue(SettingsKey.SOURCE, self.source.current)

    def update_controls(self, result: PipelineResult | None, methods: MethodPair, is_3d: bool) -> None:
        """Disable the controls that have no effect on this source, these methods, or this view mode."""
        has_model = any(method != SENSOR for method in methods)
        self.rate.setEnabled(has_model)
        self.fill_holes.setEnabled(has_model)
        self.temporal_filter.setEnabled(has_model and result is not None and result.source.length is None)
        self.flying_pixel_filter.setEnabled(SENSOR in methods)
        self.lighting.setEnabled(not is_3d or self.color_mode.value is not ColorMode.SHADING)
        for widget in (self.color_mode, self.point_size, self.hide_uncolored):
            widget.setEnabled(is_3d)

    def show_result(self, result: PipelineResult | None) -> None:
        notes = list(result.source.notes) if result else []
        if result and result.prepared.binning > 1:
            notes.append(_BINNING_NOTE.format(result.prepared.binning))
        self.notes.setText("\n".join(notes))
        self.notes.setVisible(bool(notes))
        if result is None:
            for widget in (self.removed_count, self.color_thumbnail, self.depth_thumbnail):
                widget.clear()
            return
        if result.options.flying_pixel_filter:
            self.removed_count.setText(f"{format_count(result.sensor.removed, 'flying pixel')} removed")
        else:
            self.removed_count.setText("Flying pixels are shown")
        frame = result.frame
        self.color_thumbnail.show_image(self.color_thumbnail.resize_image(frame.color, cv2.INTER_LINEAR))
        depth = self.depth_thumbnail.resize_image(frame.depth, cv2.INTER_NEAREST)
        self.depth_thumbnail.show_image(apply_depth_colormap(depth, compute_depth_range(frame)))

    def show_measurement(self, points: list[Array]) -> None:
        lines = ["({:.4f}, {:.4f}, {:.4f}) m".format(*point) for point in points]
        if len(points) == 2:
            lines.append(f"Distance {1000 * np.linalg.norm(points[1] - points[0]):.1f} mm")
        elif points:
            lines.append("Pick a second point.")
        else:
            lines.append("Click to pick a point. Two give their distance and a depth profile.")
        self.measurement.setText("\n".join(lines))

    def _get_stored_check_boxes(self) -> dict[SettingsKey, QCheckBox]:
        """Object isolation and hole filling are not stored: each run starts with the whole, measured scene."""
        return {
            SettingsKey.FLYING_PIXEL_FILTER: self.flying_pixel_filter,
            SettingsKey.TEMPORAL_FILTER: self.temporal_filter,
            SettingsKey.LIGHTING: self.lighting,
            SettingsKey.HIDE_UNCOLORED: self.hide_uncolored,
        }


def _create_check_box(text: str, tool_tip: str, checked: bool = False) -> QCheckBox:
    box = QCheckBox(text)
    box.setToolTip(tool_tip)
    box.setChecked(checked)
    return box


def _create_depth_box(name: str, value_m: float) -> QDoubleSpinBox:
    box = QDoubleSpinBox(suffix=" m", decimals=2, singleStep=0.05, maximum=1000, value=value_m)
    box.setKeyboardTracking(False)
    box.setAccessibleName(name)
    return box
