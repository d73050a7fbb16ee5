"""The page that selects an object and captures samples of it."""

from copy import deepcopy
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QLineEdit, QSpinBox, QVBoxLayout, QWidget

from egp3d.app.dataset.controller import DatasetController
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.widgets.factories import create_button, create_label, set_role
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.layouts import add_sections, create_sidebar_layout
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.datasets.dataset import Dataset, DatasetEntry, describe_entry, find_object_views, get_next_view_number
from egp3d.datasets.sample import DENSE_RATIO, MAX_SPARSE_POINTS, MIN_SPARSE_POINTS, count_sparse_points
from egp3d.geometry.morphology import dilate
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback
from egp3d.workflows.quality_measurement import check_flatness
from egp3d.workflows.sample_capture import (
    DEFAULT_BURST_FRAMES,
    MAX_BURST_FRAMES,
    MIN_BURST_FRAMES,
    capture_sample,
    set_demo_object,
)

_OUTLINE_RGB = 76, 208, 138


class SelectionTool(StrEnum):
    PICK = "pick"
    ADD = "add"
    ERASE = "erase"


class _CapturedSample(NamedTuple):
    entry: DatasetEntry
    replaced_entry: DatasetEntry | None


class _MaskPreview(NamedTuple):
    mask: Array
    image: Array


class CapturePage(QWidget):
    def __init__(self, controller: DatasetController, pipeline: Pipeline) -> None:
        super().__init__()
        self._controller = controller
        self._pipeline = pipeline
        self._undo_stack: list[_CapturedSample] = []
        self._demo_object_key: object = None
        self._has_camera = False
        self.object_mask: Array | None = None
        self.view = ImageView("The object's mask")
        self.name = QLineEdit(placeholderText="Name")
        self.category = QLineEdit(placeholderText="Category")
        self.next_view_label = create_label(role="dim")
        self.count_label = create_label()
        self.hint = create_label(role="warning", wrap=True)
        self.tool = SegmentedButton({tool: tool.capitalize() for tool in SelectionTool})
        self.auto_pick_button = create_button("Pick automatically")
        self.capture_button = create_button("Capture (Space)", primary=True)
        self.retake_button = create_button("Retake (R)")
        self.undo_button = create_button("Undo (U)")
        self.burst = QSpinBox(
            minimum=MIN_BURST_FRAMES, maximum=MAX_BURST_FRAMES, value=DEFAULT_BURST_FRAMES, suffix=" frames averaged"
        )
        self.flatness_button = create_button("Check flatness")
        self.result_label = create_label(role="dim", wrap=True)
        self._frame_worker = FrameWorker(pipeline, self._compute_mask_preview)
        self._build_layout()

        self._frame_worker.result_ready.connect(self._show_mask_preview)
        self._frame_worker.failed.connect(controller.task.failed)
        self.view.clicked.connect(self._edit_selection)
        self.auto_pick_button.clicked.connect(self._pick_automatically)
        self.capture_button.clicked.connect(lambda: self._capture_sample(None))
        self.retake_button.clicked.connect(lambda: self._capture_sample(self._undo_stack[-1].entry))
        self.undo_button.clicked.connect(self._undo_capture)
        self.flatness_button.clicked.connect(self._check_flatness)
        for key, button in ("Space", self.capture_button), ("R", self.retake_button), ("U", self.undo_button):
            QShortcut(QKeySequence(key), self, button.click, autoRepeat=False)
        for field in (self.name, self.category):
            field.setMaxLength(200)
            field.returnPressed.connect(self.view.setFocus)
        self.name.editingFinished.connect(self._fill_in_category)
        for signal in (self.name.textChanged, controller.changed, controller.task.changed):
            signal.connect(self._update_controls)
        self._update_controls()

    def stop(self) -> None:
        self._frame_worker.stop()

    def showEvent(self, event: QShowEvent) -> None:
        self._update_controls()

    def hideEvent(self, event: QHideEvent) -> None:
        self._update_controls()

    def _build_layout(self) -> None:
        sidebar = QWidget()
        main = QVBoxLayout()
        self.flatness_button.setToolTip("Fill the view with a bare wall, to see the error that averaging cannot remove")
        sections: dict[str, list[list[QWidget]]] = {
            "OBJECT": [[self.name], [self.category], [self.next_view_label]],
            "SELECTION TOOL": [[self.tool], [self.auto_pick_button], [self.count_label], [self.hint]],
            "SAMPLE": [[self.capture_button], [self.retake_button, self.undo_button], [self.result_label]],
            "REFERENCE": [[self.burst], [self.flatness_button]],
        }
        add_sections(sidebar, sections)
        self.hint.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self.hint.setAlignment(Qt.AlignmentFlag.AlignTop)
        main.addWidget(self.view)
        create_sidebar_layout(self, sidebar, main, flush=True)

    def _update_controls(self) -> None:
        controller = self._controller
        name = self.name.text().strip()
        dataset_path = controller.dataset.path if controller.dataset else None
        self._undo_stack = [sample for sample in self._undo_stack if sample.entry.directory.parents[1] == dataset_path]
        view_number = get_next_view_number(name, controller.entries)
        has_camera = self._has_camera = self._pipeline.has_live_camera
        if not has_camera:
            self.next_view_label.setText("Capturing needs a live camera.")
        else:
            self.next_view_label.setText(
                f"The next view is {view_number}." if name else "Name the object to capture it."
            )
        self.capture_button.setEnabled(controller.ready and has_camera and bool(name))
        self.flatness_button.setEnabled(has_camera and not controller.task.busy)
        self.burst.setEnabled(has_camera)
        self.retake_button.setEnabled(controller.ready and has_camera and bool(self._undo_stack))
        self.undo_button.setEnabled(controller.ready and bool(self._undo_stack))
        self._frame_worker.active = self.isVisible() and not controller.task.busy
        if not controller.task.busy:
            self._request_demo_object(name if self.isVisible() else "", view_number)

    def _request_demo_object(self, name: str, view_number: int) -> None:
        key = (self._pipeline.camera, name, view_number) if name else None
        if key != self._demo_object_key:
            self._demo_object_key = key
            self._pipeline.submit_command(lambda camera: set_demo_object(camera, name, view_number))

    def _fill_in_category(self) -> None:
        if entries := find_object_views(self.name.text(), self._controller.entries):
            self.category.setText(entries[0].category)

    def _compute_mask_preview(self, frame: Frame) -> _MaskPreview:
        """Outline the object, and darken everything else."""
        mask = self._pipeline.segmenter(frame)
        image = PointCloud.from_frame(frame, filtered=False).to_color_image()
        background = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] // 3
        image = np.where(mask[..., None], image, background)
        image[(dilate(mask.astype(np.uint8), 1) > 0) & ~mask] = _OUTLINE_RGB
        return _MaskPreview(mask, image)

    def _show_mask_preview(self, preview: _MaskPreview) -> None:
        if self._pipeline.has_live_camera != self._has_camera:
            self._update_controls()
        self.object_mask = preview.mask
        self.view.show_image(preview.image)
        point_count = count_sparse_points(int(preview.mask.sum()))
        self.count_label.setText(f"About {point_count:,} sparse, {DENSE_RATIO * point_count:,} dense")
        self.hint.setText(_get_point_count_hint(point_count))

    def _edit_selection(self, x: float, y: float, right_button: bool) -> None:
        if right_button or self.tool.value is SelectionTool.ERASE:
            self._pipeline.segmenter.erase(x, y)
        else:
            self._pipeline.segmenter.pick(x, y, add=self.tool.value is SelectionTool.ADD)
        self._frame_worker.invalidate()

    def _pick_automatically(self) -> None:
        self._pipeline.segmenter.reset()
        self._frame_worker.invalidate()

    def _capture_sample(self, replacing: DatasetEntry | None) -> None:
        name = replacing.object if replacing else self.name.text()
        category = replacing.category if replacing else self.category.text()
        view_number = replacing.view if replacing else get_next_view_number(name, self._controller.entries)
        segmenter = deepcopy(self._pipeline.segmenter)
        frame_count = self.burst.value()
        self._request_demo_object(name.strip(), view_number)

        def capture_and_store(dataset: Dataset, progress: ProgressCallback) -> DatasetEntry:
            with self._pipeline.subscribe() as camera:
                sample = capture_sample(camera, segmenter, frame_count, progress)
            return dataset.add(sample, name, category.strip(), replacing=replacing)

        def show_entry(entry: DatasetEntry) -> None:
            self._undo_stack.append(_CapturedSample(entry, replacing))
            self.result_label.setText(f"Saved view {entry.view} of {entry.object}. {describe_entry(entry)}")
            set_role(self.result_label, "warning" if entry.flags else "dim")

        self._controller.run_task("Capturing", capture_and_store, show_entry)

    def _undo_capture(self) -> None:
        entry, replaced_entry = self._undo_stack.pop()

        def revert_capture(dataset: Dataset, _: ProgressCallback) -> None:
            dataset.delete(entry)
            if replaced_entry is None:
                return
            for trashed_entry in dataset.entries(trashed=True):
                if trashed_entry.id == replaced_entry.id:
                    dataset.restore(trashed_entry)

        message = "The retake is undone." if replaced_entry else f"View {entry.view} of {entry.object} is in the trash."
        self._controller.run_task("Undoing", revert_capture, lambda _: self.result_label.setText(message))

    def _check_flatness(self) -> None:
        def measure_flatness(progress: ProgressCallback) -> object:
            with self._pipeline.subscribe() as camera:
                return check_flatness(camera, progress=progress)

        self._controller.task.start(
            "Averaging", measure_flatness, lambda flatness: self.result_label.setText(str(flatness))
        )


def _get_point_count_hint(point_count: int) -> str:
    if point_count == 0:
        return "No object is selected. Click on one."
    if point_count < MIN_SPARSE_POINTS:
        return f"Move closer: a sample needs {MIN_SPARSE_POINTS}."
    if point_count < MAX_SPARSE_POINTS:
        return f"Move closer for the full {MAX_SPARSE_POINTS:,}."
    return ""
