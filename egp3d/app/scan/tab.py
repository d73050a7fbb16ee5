"""The Scan tab. The fusion modules are imported on first use, on the worker thread."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QSettings, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QMessageBox, QVBoxLayout, QWidget

from egp3d.app.background_task import BackgroundTask
from egp3d.app.dataset.controller import DatasetController
from egp3d.app.frame_worker import FrameWorker
from egp3d.app.scan.sidebar import ScanPhase, ScanSidebar
from egp3d.app.scan.sprites import build_preview_sprites, build_result_sprites
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.cloud_view import CloudView
from egp3d.app.widgets.factories import create_label, set_role
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.layouts import create_sidebar_layout
from egp3d.core.frame import Frame
from egp3d.datasets.dataset import Dataset
from egp3d.errors import InputError
from egp3d.models.base import Upsampler
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import get_unique_path
from egp3d.utils.progress import ProgressCallback
from egp3d.utils.text import format_count
from egp3d.visualization.point_sprites import PointSprites
from egp3d.workflows.scan_demo import set_demo_scan

if TYPE_CHECKING:
    from egp3d.fusion.keyframe_store import KeyframeStore
    from egp3d.fusion.result import ScanResult
    from egp3d.workflows.scan_session import ScanPreview, ScanSession

_IDLE_MESSAGE = "Aim the camera at one object and press Start. Then walk around it, or turn it on a turntable."
_LEGEND = "Blue: the camera's path, drawn closer than it is. Ring: green sides are seen, red ones are not."
_THUMBNAIL_WIDTH_PX = 480


class _Update(NamedTuple):
    image: Array | None
    preview: ScanPreview | None = None
    sprites: PointSprites | None = None


class ScanTab(QWidget):
    status_message = Signal(str)

    def __init__(
        self, pipeline: Pipeline, settings: QSettings, datasets: DatasetController, load_model: Callable[[], Upsampler]
    ) -> None:
        super().__init__()
        self._load_model = load_model
        self._pipeline, self._settings, self._datasets = pipeline, settings, datasets
        self.phase = ScanPhase.IDLE
        self.preview: ScanPreview | None = None
        self.result: ScanResult | None = None  # as shown, so watertight if that is checked
        self._measured_result: ScanResult | None = None
        self._session: ScanSession | None = None
        self._demo_key: object = None
        self._is_view_placed = False
        self.sidebar, self.banner, self.task = ScanSidebar(), ErrorBanner(), BackgroundTask()
        self.view, self.camera_view = CloudView(), ImageView("The camera's image")
        self._legend = create_label(role="dim", wrap=True)
        self._frame_worker = FrameWorker(pipeline, self._process_frame, interval_s=0.03)
        views, main = QHBoxLayout(), QVBoxLayout()
        views.addWidget(self.view, 3)
        views.addWidget(self.camera_view, 1)
        main.addWidget(self.banner)
        main.addLayout(views, 1)
        main.addWidget(self._legend)
        main.addWidget(self.task)
        create_sidebar_layout(self, self.sidebar, main)
        self._connect_signals()
        self._reset()

    def stop(self) -> None:
        self._frame_worker.stop()
        self.task.stop(cancel=True)

    def finish_saved_scan(self, directory: Path) -> None:
        def open_store() -> KeyframeStore:
            from egp3d.fusion.keyframe_store import KeyframeStore

            return KeyframeStore(directory)

        self._fuse(open_store)

    def showEvent(self, event: QShowEvent) -> None:
        self._update_controls()

    def hideEvent(self, event: QHideEvent) -> None:
        self._set_phase(ScanPhase.PAUSED if self.phase is ScanPhase.SCANNING else self.phase)

    def _connect_signals(self) -> None:
        bar = self.sidebar
        bar.start_button.clicked.connect(self._advance_phase)
        bar.undo_button.clicked.connect(self._undo)
        bar.discard_button.clicked.connect(self._discard)
        bar.finish_button.clicked.connect(self._finish)
        bar.open_button.clicked.connect(self._ask_for_saved_scan)
        bar.watertight.clicked.connect(self._set_watertight)
        bar.mesh_button.clicked.connect(lambda: self._export("mesh", ("ply", "obj", "glb"), lambda scan: scan.save))
        bar.cloud_button.clicked.connect(lambda: self._export("cloud", ("ply", "pcd"), lambda scan: scan.save_cloud))
        bar.trajectory_button.clicked.connect(lambda: self._export("path", ("txt",), lambda scan: scan.trajectory.save))
        bar.dataset_button.clicked.connect(self._add_to_dataset)
        for signal in (bar.name.textChanged, bar.demo_motion.changed, self.task.changed):
            signal.connect(self._update_controls)
        self._frame_worker.result_ready.connect(self._show_update)
        self._frame_worker.failed.connect(self._report_error)
        self.task.failed.connect(self._report_error)
        self.task.status_message.connect(self.status_message)

    def _set_phase(self, phase: ScanPhase) -> None:
        self.phase = phase
        self._update_controls()

    def _update_controls(self) -> None:
        has_keyframes = self.preview is not None and self.preview.keyframe_count > 0
        is_scene = self.result is not None and self.result.store.is_scene
        self.sidebar.show_phase(self.phase, self.task.busy, has_keyframes, is_scene)
        self.sidebar.watertight.setChecked(self.result is not self._measured_result)
        self.camera_view.setVisible(self.phase is not ScanPhase.FINISHED)
        is_watching = self.isVisible() and self.phase is not ScanPhase.FINISHED and not self.task.busy
        self._frame_worker.active = is_watching
        camera = self._pipeline.camera
        self.sidebar.demo_motion.setVisible(camera is not None and camera.simulated)
        # The demo's scan scenes are slow to render, so they run only while they are watched.
        motion = self.sidebar.demo_motion.value if is_watching else None
        if (key := motion and (camera, motion)) != self._demo_key:
            self._demo_key = key
            self._pipeline.submit_command(lambda camera: set_demo_scan(camera, motion))

    def _reset(self) -> None:
        self._session = self.preview = self.result = self._measured_result = None
        self._is_view_placed = False
        self.view.show_sprites(None, _IDLE_MESSAGE)
        for label in (self.sidebar.state_label, self.sidebar.coverage_label, self._legend):
            label.clear()
        self._set_phase(ScanPhase.IDLE)

    def _report_error(self, error: Exception) -> None:
        self.banner.report(error)
        self._set_phase(ScanPhase.PAUSED if self.phase is ScanPhase.SCANNING else self.phase)

    def _advance_phase(self) -> None:
        self.banner.hide()
        if self.phase is ScanPhase.IDLE:
            self._start()
        elif self.phase is ScanPhase.FINISHED:
            self._reset()
        else:
            self._set_phase(ScanPhase.PAUSED if self.phase is ScanPhase.SCANNING else ScanPhase.SCANNING)

    def _start(self) -> None:
        camera, is_scene = self._pipeline.camera, self.sidebar.is_scene.value

        def create_session(_: ProgressCallback) -> ScanSession:
            from egp3d.fusion.dependency import import_open3d
            from egp3d.workflows.scan_session import ScanSession

            import_open3d()
            if camera is None:
                raise InputError("No camera is open. Choose a source on the Live tab.")
            return ScanSession(is_scene, camera.name, camera.simulated)

        def begin(session: ScanSession) -> None:
            self._session = session
            self._set_phase(ScanPhase.SCANNING)

        self.task.start("Starting", create_session, begin)

    def _process_frame(self, frame: Frame) -> _Update:
        """Runs on the frame worker's thread."""
        stride = -(-frame.color.shape[1] // _THUMBNAIL_WIDTH_PX)
        image, session = frame.color[::stride, ::stride], self._session
        if session is None or self.phase is not ScanPhase.SCANNING:
            return _Update(image)
        return _create_update(image, session.add_frame(frame))

    def _show_update(self, update: _Update) -> None:
        if update.image is not None:
            self.camera_view.show_image(update.image)
        if update.preview is not None and self._session is not None:
            from egp3d.workflows.scan import STATE_MESSAGES

            self.preview = preview = update.preview
            self.sidebar.state_label.setText(STATE_MESSAGES[preview.state])
            set_role(self.sidebar.state_label, "" if preview.state == "tracking" else "warning")
            coverage_text = preview.coverage.describe() if preview.coverage else ""
            self.sidebar.coverage_label.setText(f"{format_count(preview.keyframe_count, 'keyframe')}. {coverage_text}")
            self._legend.setText(_LEGEND if preview.coverage else "")
            self._show_sprites(update.sprites)
        self._update_controls()

    def _show_sprites(self, sprites: PointSprites | None) -> None:
        self.view.show_sprites(sprites)
        if sprites is not None and not self._is_view_placed:
            self.view.look_at(sprites.points, elevation=28)
        self._is_view_placed = sprites is not None

    def _undo(self) -> None:
        if session := self._session:
            self.phase = ScanPhase.PAUSED
            self._frame_worker.invalidate()
            self.task.start("Undoing", lambda _: _create_update(None, session.undo()), self._show_update)

    def _discard(self) -> None:
        session, result = self._session, self.result
        answer = QMessageBox.question(self, "Discard scan", "Delete this scan's keyframes? Exported files are kept.")
        if answer != QMessageBox.StandardButton.Yes:
            return
        self._reset()
        if session is not None:
            self.task.start("Deleting", lambda _: session.discard(), lambda _: None)
        elif result is not None:
            self.task.start("Deleting", lambda _: shutil.rmtree(result.store.directory), lambda _: None)

    def _finish(self) -> None:
        if session := self._session:
            self.phase = ScanPhase.PAUSED
            self._fuse(session.read_store)

    def _ask_for_saved_scan(self) -> None:
        from egp3d.workflows.scan_session import get_scans_directory

        if path := QFileDialog.getExistingDirectory(self, "Choose a scan's keyframes", str(get_scans_directory())):
            self.finish_saved_scan(Path(path))

    def _fuse(self, open_store: Callable[[], KeyframeStore]) -> None:
        def fuse(progress: ProgressCallback) -> tuple[ScanResult, PointSprites]:
            from egp3d.workflows.scan import finish_scan

            result = finish_scan(open_store(), self._load_model(), progress=progress)
            return result, build_result_sprites(result)

        def show(outcome: tuple[ScanResult, PointSprites]) -> None:
            self._reset()
            self._measured_result = outcome[0]
            self._show_result(outcome)

        self.task.start("Fusing", fuse, show, "Cancelled. The keyframes are kept.")

    def _show_result(self, outcome: tuple[ScanResult, PointSprites]) -> None:
        self.result = result = outcome[0]
        self._show_sprites(outcome[1])
        self.sidebar.state_label.setText("\n\n".join(result.warnings) or "Finished.")
        set_role(self.sidebar.state_label, "warning" if result.warnings else "")
        self.sidebar.coverage_label.setText(result.describe())
        self._legend.setText(f"The keyframes are in {result.store.directory}")
        self._set_phase(ScanPhase.FINISHED)

    def _set_watertight(self, is_watertight: bool) -> None:
        if measured := self._measured_result:

            def build(_: ProgressCallback) -> tuple[ScanResult, PointSprites]:
                result = measured.make_watertight() if is_watertight else measured
                return result, build_result_sprites(result)

            self.task.start("Meshing", build, self._show_result)

    def _export(
        self, content: str, extensions: tuple[str, ...], get_writer: Callable[[ScanResult], Callable[[Path], None]]
    ) -> None:
        path = ask_for_save_path(self, self._settings, f"Export the {content}", f"scan-{content}", extensions)
        if path and self.result:
            write, path = get_writer(self.result), get_unique_path(path)
            self.task.start("Saving", lambda _: write(path), lambda _: self.status_message.emit(f"Saved {path}"))

    def _add_to_dataset(self) -> None:
        result, name, dataset = self.result, self.sidebar.name.text(), self._datasets.dataset
        title = "Open a dataset, or choose an empty folder for a new one"
        path = dataset.path if dataset else QFileDialog.getExistingDirectory(self, title)
        if not (path and result):
            return

        def add_samples(progress: ProgressCallback) -> int:
            from egp3d.workflows.scan_dataset import add_scan_to_dataset

            return len(add_scan_to_dataset(result, Dataset(path, create=True), name, progress=progress))

        def show_count(sample_count: int) -> None:
            self.status_message.emit(f"Added {format_count(sample_count, 'sample')} to {path}")
            self._datasets.open(Path(path))

        self.task.start("Rendering references", add_samples, show_count)


def _create_update(image: Array | None, preview: ScanPreview | None) -> _Update:
    return _Update(image, preview, build_preview_sprites(preview) if preview and len(preview.points) else None)
