"""Two methods' outputs for one frame: side by side, behind a wipe, as images, or as their difference."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QSizePolicy, QVBoxLayout, QWidget

from egp3d.app.live.cloud_pane import CloudPane
from egp3d.app.live.drawing import Detail, Drawing, DrawingRequest, ViewMode, format_caption, prepare_drawing
from egp3d.app.live.image_panel import ImagePanel
from egp3d.app.live.method_box import MethodBox
from egp3d.app.live.profile_plot import ProfilePlot
from egp3d.app.widgets.factories import create_label
from egp3d.pipeline.methods import DEFAULT_METHODS, MethodPair
from egp3d.pipeline.result import PipelineResult
from egp3d.utils.arrays import Array
from egp3d.visualization.framing import frame_subject
from egp3d.visualization.point_sprites import ColorMode, SpriteStyle

logger = logging.getLogger(__name__)

# Points per pane while the camera or the source moves.
_SOFTWARE_POINT_BUDGET = 100_000
_HARDWARE_POINT_BUDGET = 1_600_000
_CAMERA_SETTLE_S = 0.25
_STREAM_SETTLE_S = 0.6  # a stream that gives no new result for this long is drawn in full
_IDLE_PER_PAINT_TIME = 5  # leaves time for input events and the model when painting is slow
_MIN_IMAGE_INTERVAL_S = 0.1
_FIRST_VIEW_ANGLES = -10.0, 5.0  # azimuth and elevation; the sensor's own viewpoint would look flat


class ComparisonView(QWidget):
    """Both panes always show the same frame. What they draw is prepared off the GUI thread."""

    result_shown = Signal(object)  # a PipelineResult that is now on screen
    measured = Signal(list)  # the picked 3D points: none, one or two
    failed = Signal(object)  # the exception

    def __init__(self) -> None:
        super().__init__()
        self.mode = ViewMode.SIDE_BY_SIDE
        self.views = CloudPane(), CloudPane()
        self.images = ImagePanel()
        self.profile = ProfilePlot()
        self.method_boxes = MethodBox("Left pane", DEFAULT_METHODS[0]), MethodBox("Right pane", DEFAULT_METHODS[1])
        self.counts = create_label(role="dim"), create_label(role="dim")
        self.badge = create_label("SIMULATED", "badge")
        self._executor = ThreadPoolExecutor(1, "egp3d drawing")
        self._future: Future[Drawing] | None = None
        self._request: DrawingRequest | None = None  # the last one submitted
        self._drawing: Drawing | None = None
        self._pending_angles: tuple[float, float] | None = _FIRST_VIEW_ANGLES  # the camera needs to be reset
        self._camera_revision = 0
        self._camera_moved_at_s = 0.0
        self._result_shown_at_s = 0.0
        self._marks: list[Array] = []
        self._line: list[Array] = []  # the profile's end points, in depth pixels
        self._build_layout()

        for index, view in enumerate(self.views):
            view.moved.connect(lambda index=index: self._link_cameras(index))
            view.picked.connect(self.add_mark)
        self.images.pixel_clicked.connect(self._add_line_point)
        for box in self.method_boxes:
            box.failed.connect(self.failed)

    @property
    def result(self) -> PipelineResult | None:
        return self._drawing.request.result if self._drawing else None

    @property
    def methods(self) -> MethodPair:
        return self.method_boxes[0].method, self.method_boxes[1].method

    @property
    def is_fully_drawn(self) -> bool:
        """Whether every visible point is on screen, for the current camera and view mode."""
        if self._drawing is None or self._future or (self._pending_angles and self.mode.is_3d):
            return False
        request = self._drawing.request
        is_current = request.mode is self.mode and request.camera_revision in (None, self._camera_revision)
        return is_current and request.detail is Detail.FULL

    def set_mode(self, mode: ViewMode) -> None:
        self.mode = mode
        self.views[0].setVisible(mode.is_3d)
        self.views[1].setVisible(mode is ViewMode.SIDE_BY_SIDE)
        self.images.setVisible(not mode.is_3d)

    def clear(self, message: str) -> None:
        self._drawing = None
        self._request = None
        self._future = None
        self.reset_camera()
        self.badge.hide()
        self.add_mark(None)
        self.images.show_drawing(None)
        self.views[0].show_wipe_sprites(None)
        for view, count in zip(self.views, self.counts, strict=True):
            view.show_sprites(None, message)
            count.clear()

    def advance(self, result: PipelineResult, style: SpriteStyle, is_still: bool) -> None:
        """Call periodically with the latest result. `is_still` says that no further frame is about to replace it."""
        if future := self._future:
            if not future.done():
                return
            self._future = None
            if error := future.exception():
                self.failed.emit(error)
            else:
                self._accept_drawing(future.result())
        request = self._make_request(result, style, is_still)
        if request == self._request or (result is not self.result and not self._is_redraw_due()):
            return
        view = self.views[0]
        budget = _SOFTWARE_POINT_BUDGET if view.uses_software_rendering else _HARDWARE_POINT_BUDGET
        self._request = request
        self._future = self._executor.submit(prepare_drawing, request, view.get_viewport(), budget)

    def reset_camera(self, azimuth: float = _FIRST_VIEW_ANGLES[0], elevation: float = _FIRST_VIEW_ANGLES[1]) -> None:
        """Frame the subject with the next drawing. The angles are degrees from the sensor's viewpoint."""
        self._pending_angles = azimuth, elevation
        self._request = None
        self.images.reset_zoom()

    def add_mark(self, point: Array | None) -> None:
        """Start or finish a measurement at a 3D point. None clears it, and the profile."""
        marks = [] if point is None else [*self._marks[: len(self._marks) % 2], point]
        self._show_marks(marks)
        result = self.result
        self._show_line([result.frame.rig.depth.project(mark) for mark in marks] if result else [])

    def stop(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _build_layout(self) -> None:
        header = QHBoxLayout()
        for box, count in zip(self.method_boxes, self.counts, strict=True):
            count.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
            half = QHBoxLayout()
            half.addWidget(box)
            half.addWidget(count, 1)
            if box is self.method_boxes[0]:
                half.addWidget(self.badge, alignment=Qt.AlignmentFlag.AlignVCenter)
            header.addLayout(half, 1)
        body = QHBoxLayout()
        for widget in (*self.views, self.images):
            body.addWidget(widget, 1)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(header)
        column.addLayout(body, 1)
        column.addWidget(self.profile)
        self.badge.hide()
        self.images.hide()

    def _make_request(self, result: PipelineResult, style: SpriteStyle, is_still: bool) -> DrawingRequest:
        if not self.mode.is_3d:
            return DrawingRequest(
                result, self.mode, style, Detail.FULL, None, needs_subject=False, needs_depth_maps=True
            )
        now_s = time.monotonic()
        needs_subject = self._pending_angles is not None
        if needs_subject or now_s - self._camera_moved_at_s < _CAMERA_SETTLE_S:
            detail = Detail.OVERVIEW
        elif is_still or (result is self.result and now_s - self._result_shown_at_s > _STREAM_SETTLE_S):
            detail = Detail.FULL
        else:
            detail = Detail.IN_VIEW
        camera_revision = None if detail is Detail.OVERVIEW else self._camera_revision
        return DrawingRequest(result, self.mode, style, detail, camera_revision, needs_subject, len(self._line) == 2)

    def _is_redraw_due(self) -> bool:
        interval_s = _MIN_IMAGE_INTERVAL_S
        if self.mode.is_3d:
            interval_s = _IDLE_PER_PAINT_TIME * sum(view.paint_duration_s for view in self.views if view.isVisible())
        return time.monotonic() - self._result_shown_at_s > interval_s

    def _link_cameras(self, leader_index: int) -> None:
        self.views[1 - leader_index].copy_camera_from(self.views[leader_index])
        self._camera_revision += 1
        self._camera_moved_at_s = time.monotonic()

    def _accept_drawing(self, drawing: Drawing) -> None:
        request = drawing.request
        if request.mode is not self.mode or request.camera_revision not in (None, self._camera_revision):
            self._request = None
            return
        previous = self.result
        result = request.result
        self._drawing = drawing
        if drawing.subject and self._pending_angles:
            view = self.views[0]
            view.set_camera(frame_subject(drawing.subject, view.width() / view.height(), *self._pending_angles))
            self._pending_angles = None
        if previous and _has_new_subject(previous, result):
            self.reset_camera()
        self._show_drawing(drawing)
        if result is not previous:
            self._result_shown_at_s = time.monotonic()
            self.result_shown.emit(result)

    def _show_drawing(self, drawing: Drawing) -> None:
        request = drawing.request
        result = request.result
        captions = [format_caption(output, result.options.rate) for output in result.outputs]
        self.badge.setVisible(result.source.simulated)
        for index, output in enumerate(result.outputs):
            text = f"{len(output.cloud):,} points"
            if drawing.sprites and drawing.sprites[index].stride > 1:
                text += f" \N{MIDDLE DOT} drawing 1 in {drawing.sprites[index].stride ** 2}"
            self.counts[index].setText(text)
        for view, sprites, output, caption in zip(self.views, drawing.sprites, result.outputs, captions, strict=False):
            view.caption = caption
            view.color_scale = drawing.depth_scale if request.style.color_mode is ColorMode.DEPTH else None
            view.show_sprites(sprites, "" if len(output.cloud) else _describe_empty_cloud(result))
        self.views[0].show_wipe_sprites(drawing.sprites[1] if request.mode is ViewMode.WIPE else None, captions[1])
        if drawing.images:
            self.images.show_drawing(drawing)
        self._update_profile()

    def _add_line_point(self, pixel: Array | None) -> None:
        self._show_marks([])
        self._show_line([] if pixel is None else [*self._line[: len(self._line) % 2], pixel])

    def _show_marks(self, marks: list[Array]) -> None:
        self._marks = marks
        for view in self.views:
            view.show_marks(marks)
        self.measured.emit(marks)

    def _show_line(self, pixels: list[Array]) -> None:
        self._line = [pixel for pixel in pixels if np.isfinite(pixel).all()]
        self.images.show_line(np.reshape(self._line, (-1, 2)))
        self._update_profile()

    def _update_profile(self) -> None:
        drawing = self._drawing
        if not self._line:
            self.profile.hide()
        elif len(self._line) == 2 and drawing and drawing.depth_maps:
            result = drawing.request.result
            captions = [format_caption(output, result.options.rate) for output in result.outputs]
            self.profile.show_profiles(drawing.depth_maps, captions, np.array(self._line))


def _has_new_subject(previous: PipelineResult, result: PipelineResult) -> bool:
    has_first_points = not len(previous.sensor) and len(result.sensor) > 0
    return has_first_points or previous.options.isolate_object != result.options.isolate_object


def _describe_empty_cloud(result: PipelineResult) -> str:
    options = result.options
    if options.isolate_object:
        return "No object stands clear of its background."
    return f"No points between {options.near_m:g} and {options.far_m:g} m. Widen the depth range."
