"""The alignment verdict, refinement of the extrinsics, and the calibration that is in use."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QMenu, QMessageBox, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.background_task import BackgroundTask
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.layouts import add_sections, create_sidebar_layout
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.calibration.alignment import Alignment, Refinement, check_alignment, propose_refinement
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.drivers.camera import Camera
from egp3d.drivers.source import DEMOS
from egp3d.errors import Cancelled
from egp3d.io.calibration_store import CalibrationStore, CameraMismatchError
from egp3d.io.rig_file import write_rig
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import get_unique_path
from egp3d.visualization.alignment_overlay import OVERLAY_STYLES, render_alignment_overlay

if TYPE_CHECKING:
    from egp3d.app.calibration.wizard import Wizard

_VERDICT_COLORS = {"aligned": theme.GOOD, "misaligned": theme.BAD, "unknown": theme.DIM}
_EDGE_LEGEND = "Foreground depth edges are green where they lie on a colour edge, and red where they do not."
_LEGENDS = {
    "outlines": _EDGE_LEGEND,
    "blend": "Depth is tinted over the colour image. Each tint should stop at its object's edge.",
    "edges": f"{_EDGE_LEGEND} Colour edges are grey.",
}
_EXPORT_EXTENSIONS = {"rig.json": "json", "OpenCV YAML": "yml", "ROS camera_info": ""}
_MAX_SCENES = 12


class _AlignmentPreview(NamedTuple):
    frame: Frame
    alignment: Alignment
    overlay: Array


class AlignmentPage(QWidget):
    status_message = Signal(str)
    source_requested = Signal(str)

    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._settings = settings
        self.frame: Frame | None = None
        self.alignment: Alignment | None = None
        self.wizard: Wizard | None = None
        self._scenes: list[Frame] = []
        self._refinement: Refinement | None = None
        self._overlay_style = next(iter(OVERLAY_STYLES))  # a copy of the selector's value, for the worker thread

        self.view = ImageView("Depth over colour")
        self.banner = ErrorBanner()
        self.task = BackgroundTask()
        self.source_label = create_label("No source", wrap=True)
        self.demo_button = create_button("Try a miscalibrated demo")
        self.verdict_label = create_label("", "verdict")
        self.message_label = create_label(role="dim", wrap=True)
        self.style_selector = SegmentedButton(OVERLAY_STYLES)
        self._legend_label = create_label(_LEGENDS[self._overlay_style], "dim", wrap=True)
        self.refine_button = create_button("Refine extrinsics")
        self.add_scene_button = create_button("Add scene")
        self.refinement_label = create_label(role="dim", wrap=True)
        self.apply_button = create_button("Apply the new extrinsics", primary=True)
        self.calibration_label = create_label(role="dim", wrap=True)
        self.wizard_button = create_button("Calibration wizard...", primary=True)
        self.revert_button = create_button("Revert to factory")
        self.import_button = create_button("Import")
        self.export_button = create_button("Export")
        self._frame_worker = FrameWorker(pipeline, self._compute_preview, interval_s=0.15)
        self._build_menus()
        self._build_layout()

        self._frame_worker.result_ready.connect(self._show_preview)
        self._frame_worker.failed.connect(self.banner.report)
        self.task.failed.connect(self.banner.report)
        self.task.status_message.connect(self.status_message)
        self.style_selector.changed.connect(self._update_overlay_style)
        self.demo_button.clicked.connect(lambda: self.source_requested.emit("demo:miscalibrated"))
        self.add_scene_button.clicked.connect(self._add_scene)
        self.refine_button.clicked.connect(self._refine_extrinsics)
        self.apply_button.clicked.connect(self._apply_refinement)
        self.wizard_button.clicked.connect(self._open_wizard)
        self.revert_button.clicked.connect(self._revert_calibration)
        self._update_controls()

    def apply_rig(self, rig: Rig, evidence: Mapping[str, Any] | None = None) -> None:
        """Use `rig` for the current source."""
        self._change_calibration(lambda camera: camera.calibration.apply(rig, evidence), "The calibration is applied.")

    def stop(self) -> None:
        if self.wizard:
            self.wizard.close()
        self._frame_worker.stop()
        self.task.stop(cancel=True)

    def showEvent(self, event: QShowEvent) -> None:
        self._frame_worker.active = self.wizard is None

    def hideEvent(self, event: QHideEvent) -> None:
        self._frame_worker.active = False

    def _build_menus(self) -> None:
        import_menu = QMenu(self)
        import_menu.addAction("File: rig.json, OpenCV, Kalibr or Open3D", self._import_file)
        import_menu.addAction("Directory: ROS camera_info or iai_kinect2", self._import_directory)
        self.import_button.setMenu(import_menu)
        export_menu = QMenu(self)
        for label, extension in _EXPORT_EXTENSIONS.items():
            export_menu.addAction(label, partial(self._export_calibration, extension))
        self.export_button.setMenu(export_menu)

    def _build_layout(self) -> None:
        self.add_scene_button.setToolTip("Keep this frame, so that the refinement uses several scenes")
        self.message_label.setMinimumHeight(6 * self.fontMetrics().lineSpacing())
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        sections: dict[str, list[list[QWidget]]] = {
            "SOURCE": [[self.source_label], [self.demo_button]],
            "ALIGNMENT": [[self.verdict_label], [self.message_label]],
            "OVERLAY": [[self.style_selector]],
            "REFINE FROM THE SCENE": [
                [self.refine_button, self.add_scene_button],
                [self.task],
                [self.refinement_label],
                [self.apply_button],
            ],
            "CALIBRATION": [
                [self.calibration_label],
                [self.wizard_button],
                [self.revert_button],
                [self.import_button, self.export_button],
            ],
        }
        sidebar = QWidget()
        add_sections(sidebar, sections)
        main = QVBoxLayout()
        main.addWidget(self.banner)
        main.addWidget(self.view, 1)
        main.addWidget(self._legend_label)
        create_sidebar_layout(self, sidebar, main, flush=True)

    def _compute_preview(self, frame: Frame) -> _AlignmentPreview:
        return _AlignmentPreview(frame, check_alignment(frame), render_alignment_overlay(frame, self._overlay_style))

    def _show_preview(self, preview: _AlignmentPreview) -> None:
        if self.frame and self.frame.rig != preview.frame.rig:
            self._scenes = []
            self._refinement = None
        self.frame = preview.frame
        self.alignment = preview.alignment
        self.verdict_label.setText(preview.alignment.verdict.capitalize())
        self.verdict_label.setStyleSheet(f"color: {_VERDICT_COLORS[preview.alignment.verdict]}")
        self.message_label.setText(preview.alignment.message)
        self.view.show_image(preview.overlay)
        self._update_controls()

    def _update_controls(self) -> None:
        has_frame = self.frame is not None
        for button in (self.refine_button, self.wizard_button, self.import_button, self.export_button):
            button.setEnabled(has_frame)
        self.add_scene_button.setEnabled(has_frame and len(self._scenes) < _MAX_SCENES)
        self.apply_button.setVisible(bool(self._refinement and self._refinement.rig))
        self.refinement_label.setVisible(bool(self._refinement or self._scenes))
        if self._refinement:
            self.refinement_label.setText(self._refinement.message)
        else:
            self.refinement_label.setText(f"Scenes kept: {len(self._scenes)}. Point the camera at another, or refine.")
        camera = self._pipeline.camera
        self.demo_button.setVisible(camera is not None and camera.name == DEMOS["demo"])
        self.revert_button.setEnabled(camera is not None and camera.calibration.applied)
        if camera:
            self.source_label.setText(camera.name)
            self.calibration_label.setText(_describe_calibration(camera))

    def _update_overlay_style(self) -> None:
        self._overlay_style = self.style_selector.value
        self._legend_label.setText(_LEGENDS[self._overlay_style])
        self._frame_worker.invalidate()

    def _add_scene(self) -> None:
        if self.frame:
            self._scenes.append(self.frame)
            self._refinement = None
            self._update_controls()

    def _refine_extrinsics(self) -> None:
        if self.frame is None:
            return
        frames = [*self._scenes, self.frame]

        def show_refinement(refinement: Refinement) -> None:
            if self.frame and self.frame.rig == frames[0].rig:
                self._refinement = refinement
                self._update_controls()

        self.task.start("Refining", lambda _: propose_refinement(frames), show_refinement)

    def _apply_refinement(self) -> None:
        if self._refinement and self._refinement.rig:
            self.apply_rig(self._refinement.rig)

    def _revert_calibration(self) -> None:
        self._change_calibration(lambda camera: camera.calibration.revert(), "The factory calibration is back in use.")

    def _change_calibration(self, change: Callable[[Camera], object], success_message: str) -> None:
        camera = self._pipeline.camera
        if camera and self.banner.run_and_report_errors(lambda: change(camera)):
            self._pipeline.reload_frame()
            self.status_message.emit(success_message)

    def _open_wizard(self) -> None:
        from egp3d.app.calibration.wizard import Wizard  # deferred: it imports the solver and the plots

        if self.frame is None:
            return
        self._frame_worker.active = False
        self.wizard = Wizard(self, self._pipeline, self._settings, self.frame)
        self.wizard.applied.connect(self.apply_rig)
        self.wizard.finished.connect(self._handle_wizard_closed)
        self.wizard.open()

    def _handle_wizard_closed(self) -> None:
        self.wizard = None
        self._frame_worker.active = self.isVisible()

    def _import_file(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Import a calibration", "", "Calibrations (*.json *.yml *.yaml)")
        if path:
            self._import_calibration(Path(path))

    def _import_directory(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Import a directory of calibration files"):
            self._import_calibration(Path(path))

    def _import_calibration(self, path: Path) -> None:
        def apply_file(camera: Camera) -> None:
            try:
                camera.calibration.apply_file(path)
            except CameraMismatchError as error:
                if not self._confirm(f"{error} Apply it anyway?"):
                    raise Cancelled(f"{error} It was not applied.") from error
                camera.calibration.apply_file(path, force=True)

        self._change_calibration(apply_file, "The calibration is applied.")

    def _confirm(self, question: str) -> bool:
        buttons = QMessageBox.StandardButton
        dialog = QMessageBox(QMessageBox.Icon.Warning, "Import a calibration", question, buttons.Yes | buttons.No, self)
        dialog.setTextFormat(Qt.TextFormat.PlainText)
        dialog.setDefaultButton(buttons.No)
        return dialog.exec() == buttons.Yes

    def _export_calibration(self, extension: str) -> None:
        frame, camera = self.frame, self._pipeline.camera
        if frame is None or camera is None:
            return
        if selected_path := ask_for_save_path(self, self._settings, "Export", "rig", [extension]):
            path = get_unique_path(selected_path)
            if self.banner.run_and_report_errors(
                lambda: write_rig(frame.rig, path, camera.calibration.get_evidence(frame.rig))
            ):
                self.status_message.emit(f"Saved {path.name}")


def _describe_calibration(camera: Camera) -> str:
    is_persistent = isinstance(camera.calibration, CalibrationStore)
    if not camera.calibration.applied:
        return "Calibration: factory" if is_persistent else "Calibration: from file"
    return (
        "Calibration: custom" if is_persistent else "Calibration: custom, until the source closes. Export to keep it."
    )
