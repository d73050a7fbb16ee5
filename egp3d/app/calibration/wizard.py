"""The calibration wizard: select a board, collect or load views, review, apply."""

from collections.abc import Callable
from enum import IntEnum
from pathlib import Path

from PySide6.QtCore import QSettings, QSize, Qt, Signal
from PySide6.QtWidgets import QDialog, QFileDialog, QHBoxLayout, QStackedWidget, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.background_task import BackgroundTask
from egp3d.app.calibration.board_page import BoardPage
from egp3d.app.calibration.collect_page import CollectorPreview, CollectPage, compute_collector_preview
from egp3d.app.calibration.review_page import ReviewPage
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.calibration import offline
from egp3d.calibration.board import Board
from egp3d.calibration.coverage import MIN_VIEWS
from egp3d.calibration.result import Calibration
from egp3d.calibration.solver import get_image_sizes
from egp3d.calibration.view_collector import ViewCollector
from egp3d.core.frame import Frame
from egp3d.io.rig_file import write_rig
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.filesystem import get_unique_path
from egp3d.utils.progress import ProgressCallback
from egp3d.workflows.board_capture import prepare_camera_for_board

_NO_INFRARED_MESSAGE = (
    "This source has no infrared image, so views cannot be collected from it. Use a mode that has one, or load a "
    "directory of views."
)


class WizardStep(IntEnum):
    BOARD = 0
    COLLECT = 1
    REVIEW = 2


_STEP_TITLES = {
    WizardStep.BOARD: "1  Choose a board",
    WizardStep.COLLECT: "2  Collect views",
    WizardStep.REVIEW: "3  Review",
}
_NEXT_LABELS = {WizardStep.BOARD: "Collect views", WizardStep.COLLECT: "Solve", WizardStep.REVIEW: "Apply"}


class Wizard(QDialog):
    applied = Signal(object, object)  # a rig, and its `Calibration.evidence()`

    def __init__(self, parent: QWidget, pipeline: Pipeline, settings: QSettings, frame: Frame) -> None:
        """`frame` is a recent frame of the source."""
        super().__init__(parent)
        self._pipeline = pipeline
        self._settings = settings
        self._has_infrared = frame.infrared is not None
        self._factory = (pipeline.camera.calibration.factory if pipeline.camera else None) or frame.rig
        self.collector: ViewCollector | None = None
        self.calibration: Calibration | None = None
        self._restore_callbacks: list[Callable[[], None]] = []  # used only on the capture thread
        self._solves_when_complete = True

        self.banner = ErrorBanner()
        self.task = BackgroundTask()
        self.board_page = BoardPage(settings, self.task)
        self.collect_page = CollectPage()
        self.review_page = ReviewPage()
        self.load_button = create_button("Load a directory of views...")
        self.save_button = create_button("Save rig.json...")
        self.back_button = create_button("")
        self.next_button = create_button("", primary=True)
        self._pages = QStackedWidget()
        self._title_labels = {step: create_label(title, "title") for step, title in _STEP_TITLES.items()}
        self._frame_worker = FrameWorker(pipeline, self._process_frame, interval_s=0.08)
        self._build_layout()

        self._frame_worker.result_ready.connect(self._show_preview)
        self._frame_worker.failed.connect(self.banner.report)
        self.task.failed.connect(self.banner.report)
        self.task.changed.connect(self._update_controls)
        self.board_page.changed.connect(self._update_controls)
        self.load_button.clicked.connect(self._load_views)
        self.save_button.clicked.connect(self._save_calibration)
        self.back_button.clicked.connect(self._go_back)
        self.next_button.clicked.connect(self._go_forward)
        self._update_controls()
        if not self._has_infrared:
            self.banner.show_message(_NO_INFRARED_MESSAGE)

    @property
    def step(self) -> WizardStep:
        if self.calibration:
            return WizardStep.REVIEW
        return WizardStep.COLLECT if self.collector else WizardStep.BOARD

    def done(self, result: int) -> None:
        self._frame_worker.stop()
        self.task.stop(cancel=True)
        self._pipeline.submit_command(self._restore_camera)
        super().done(result)

    def _build_layout(self) -> None:
        self.setWindowTitle("Calibration wizard")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(self.screen().availableSize().boundedTo(QSize(1100, 700)))
        header = QHBoxLayout()
        header.setContentsMargins(9, 4, 0, 0)
        header.setSpacing(32)
        for label in self._title_labels.values():
            header.addWidget(label)
        header.addStretch()
        for page in (self.board_page, self.collect_page, self.review_page):
            self._pages.addWidget(page)
        close_button = create_button("Close")
        close_button.clicked.connect(self.reject)
        footer = QHBoxLayout()
        footer.addWidget(close_button)
        footer.addStretch()
        for widget in (self.task, self.load_button, self.save_button, self.back_button, self.next_button):
            footer.addWidget(widget)
        layout = QVBoxLayout(self)
        layout.addLayout(header)
        layout.addWidget(self.banner)
        layout.addWidget(self._pages, 1)
        layout.addLayout(footer)

    def _update_controls(self) -> None:
        step = self.step
        is_idle = not self.task.busy
        if step != self._pages.currentIndex():
            self._pages.setCurrentIndex(step)
            self._configure_camera(self.collector.board if self.collector and step is WizardStep.COLLECT else None)
        for each_step, label in self._title_labels.items():
            label.setStyleSheet(f"color: {theme.ACCENT if each_step is step else theme.DIM}")
        self._frame_worker.active = step is WizardStep.COLLECT and is_idle
        self.next_button.setText(_NEXT_LABELS[step])
        self.next_button.setEnabled(is_idle and self._can_go_forward())
        self.back_button.setText("Add views" if self.calibration and self.collector else "Start again")
        self.back_button.setVisible(step is not WizardStep.BOARD)
        self.back_button.setEnabled(is_idle)
        self.load_button.setVisible(step is WizardStep.BOARD)
        self.load_button.setEnabled(is_idle and self.board_page.board is not None)
        self.save_button.setVisible(step is WizardStep.REVIEW)

    def _can_go_forward(self) -> bool:
        if self.calibration:
            return get_image_sizes(self.calibration.rig) == get_image_sizes(self._factory)
        if self.collector:
            return len(self.collector.views) >= MIN_VIEWS
        return self._has_infrared and self.board_page.board is not None

    def _configure_camera(self, board: Board | None) -> None:
        """Prepare the camera to see `board`, or with None restore its settings."""
        if board is None:
            self._pipeline.submit_command(self._restore_camera)
        else:
            self._pipeline.submit_command(
                lambda camera: self._restore_callbacks.append(prepare_camera_for_board(camera, board))
            )

    def _restore_camera(self, _: object) -> None:
        while self._restore_callbacks:
            self._restore_callbacks.pop()()

    def _process_frame(self, frame: Frame) -> CollectorPreview | None:
        collector = self.collector
        return compute_collector_preview(collector, frame) if collector else None

    def _show_preview(self, preview: CollectorPreview | None) -> None:
        if preview is None or self.step is not WizardStep.COLLECT:
            return
        self.collect_page.show_preview(preview)
        if preview.step.accepted:
            self._update_controls()
            if preview.step.coverage.complete and self._solves_when_complete:
                self._solve_collected_views()

    def _go_back(self) -> None:
        if self.calibration:
            self.calibration = None
        else:
            self.collector = None
        self.banner.hide()
        self._frame_worker.invalidate()
        self._update_controls()

    def _go_forward(self) -> None:
        if self.calibration:
            self.applied.emit(self.calibration.rig, self.calibration.evidence())
            self.accept()
        elif self.collector:
            self._solve_collected_views()
        elif self.board_page.board:
            self.collector = ViewCollector(self.board_page.board)
            self._solves_when_complete = True
            self.collect_page.clear()
            self._update_controls()

    def _solve_collected_views(self) -> None:
        if (collector := self.collector) is None:
            return
        lens = self.board_page.lens.currentData()
        self._solves_when_complete = False
        self.banner.hide()
        self.task.start(
            "Solving", lambda progress: collector.solve(self._factory, lens, progress), self._show_calibration
        )

    def _load_views(self) -> None:
        directory = QFileDialog.getExistingDirectory(self, "Load a directory of views")
        if not directory:
            return
        board = self.board_page.board
        lens = self.board_page.lens.currentData()

        def calibrate_directory(progress: ProgressCallback) -> Calibration:
            matches_source = offline.read_image_sizes(Path(directory)) == get_image_sizes(self._factory)
            factory = self._factory if matches_source else None
            return offline.calibrate(directory, board, lens=lens, factory=factory, progress=progress)

        self.banner.hide()
        self.task.start("Calibrating", calibrate_directory, self._show_calibration)

    def _show_calibration(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.review_page.show_calibration(calibration)
        if not self._can_go_forward():
            self.banner.show_message(
                f"These views are {get_image_sizes(calibration.rig)}, and the source is "
                f"{get_image_sizes(self._factory)}. The result can be saved, but not applied to this source."
            )

    def _save_calibration(self) -> None:
        calibration, camera = self.calibration, self._pipeline.camera
        if calibration and (path := ask_for_save_path(self, self._settings, "Save the calibration", "rig", ["json"])):
            identity = camera.calibration.identity if camera and self.collector else {}
            evidence = {**calibration.evidence(), **identity}
            self.banner.run_and_report_errors(lambda: write_rig(calibration.rig, get_unique_path(path), evidence))
