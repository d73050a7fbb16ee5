"""The main window: tabs, menus, the status line, and opening files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QSettings, QSize, Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtWidgets import QFileDialog, QMainWindow, QMessageBox, QTabWidget, QVBoxLayout, QWidget

import egp3d
from egp3d.app.calibration.tab import CalibrationTab
from egp3d.app.cloud_comparison_dialog import CloudComparisonDialog
from egp3d.app.dataset.tab import DatasetTab
from egp3d.app.live.menu_commands import MenuCommand, MenuEntries, get_save_commands, get_view_commands
from egp3d.app.live.tab import LiveTab
from egp3d.app.pair_dialog import IMAGE_FILE_FILTER, PairDialog
from egp3d.app.scan.tab import ScanTab
from egp3d.app.settings import SettingsKey, open_user_settings
from egp3d.app.status_line import format_status
from egp3d.app.warning_forwarder import WarningForwarder
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.factories import create_label
from egp3d.drivers.camera import Camera
from egp3d.drivers.source import SourceKind, parse_source
from egp3d.io.point_cloud_reader import READABLE_FORMATS
from egp3d.models import devices
from egp3d.models.base import Upsampler
from egp3d.workflows.cloud_comparison import upsample_cloud_file

_CLOUD_FILE_FILTER = f"Clouds ({' '.join(f'*.{extension}' for extension in READABLE_FORMATS)})"
_RECORDING_FILE_FILTER = "Recordings and frames (*.mcap *.bag *.db3 frame.json depth.png)"
_MOUSE_HELP = """Drag: rotate
Right-drag: pan
Scroll: zoom to the cursor
Click: pick a point; a second gives the distance and a depth profile
Double-click: rotate about that point

The menus show each command's key."""
_STATUS_MESSAGE_TIMEOUT_MS = 10_000


class MainWindow(QMainWindow):
    def __init__(
        self,
        load_model: Callable[[], Upsampler],
        settings: QSettings | None = None,
        rate: int | None = None,
        *,
        device: str | None = None,
        still_model: str | None = None,
    ) -> None:
        """`load_model` returns the default model, and `device` is for the others that the user chooses.

        If the default model runs on the CPU, the model named `still_model` replaces its output for a still frame.
        """
        super().__init__()
        self._settings = settings or open_user_settings()
        self._controls_by_action: dict[QAction, QWidget] = {}
        self.stopped_cleanly = True
        self.windows: list[CloudComparisonDialog] = []
        self.banner = ErrorBanner()
        self._device_warnings = WarningForwarder(devices.__name__, self)  # before the model starts to load
        self._device_warnings.warning_logged.connect(self.banner.show_message)
        self.live = LiveTab(load_model, self._settings, device, still_model)
        self.live.sidebar.rate.set_value(rate)
        self.calibration = CalibrationTab(self.live.pipeline, self._settings)
        self.dataset = DatasetTab(self.live.pipeline, self._settings)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.live, "Live")
        self.tabs.addTab(self.calibration, "Calibration")
        self.tabs.addTab(self.dataset, "Dataset")
        self.scan = ScanTab(self.live.pipeline, self._settings, self.dataset.controller, load_model)
        self.tabs.addTab(self.scan, "Scan")
        self.status = create_label()
        self._build_layout()
        self._add_menus()

        for tab in (self.live, self.dataset):
            tab.opened.connect(self._show_dialog)
        for page in (self.live, self.calibration, self.dataset, self.scan):
            page.status_message.connect(lambda text: self.statusBar().showMessage(text, _STATUS_MESSAGE_TIMEOUT_MS))
        self.dataset.model_selected.connect(self.live.select_model)
        self.calibration.source_requested.connect(self.live.open)
        self.tabs.currentChanged.connect(self._handle_tab_change)
        self.live.sidebar.browse_button.clicked.connect(self._ask_for_directory)
        self.live.controls_updated.connect(self._update_actions)
        self._timer = QTimer(self, interval=500)
        self._timer.timeout.connect(self._show_status)
        self._timer.start()

    def start(self, source: str | Camera | None, mode: str | None) -> None:
        if isinstance(source, str) and parse_source(source) in (SourceKind.CLOUD, SourceKind.DATASET):
            self.open_paths([source])
            source = None
        self.live.open(source, mode)

    def open_paths(self, paths: list[str]) -> None:
        """Open a cloud, a dataset, a recording or frames. For plain image files, ask for their unit and intrinsics."""
        kind = parse_source(paths[0])
        if kind is SourceKind.CLOUD:
            work = partial(upsample_cloud_file, Path(paths[0]))
            self._show_dialog(CloudComparisonDialog(self, self._settings, Path(paths[0]).stem, work, rate=4))
        elif kind is SourceKind.DATASET:
            self.tabs.setCurrentWidget(self.dataset)
            self.dataset.open(Path(paths[0]))
        elif all(parse_source(path) is SourceKind.DEPTH_IMAGE for path in paths):
            self._open_image_pair(*sorted(paths, key=_rank_as_depth_image)[:2])
        else:
            self.live.open(paths[0])

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]:
            self.open_paths(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._timer.isActive():
            self._timer.stop()
            self._settings.setValue(SettingsKey.GEOMETRY, self.saveGeometry())
            self.hide()
            for dialog in list(self.windows):
                dialog.close()
            self.calibration.stop()
            self.scan.stop()
            self.dataset.stop()
            self.stopped_cleanly = self.live.stop()
            self._device_warnings.close()
            self._settings.sync()
        event.accept()

    def _build_layout(self) -> None:
        central_widget = QWidget()
        self.setCentralWidget(central_widget)
        layout = QVBoxLayout(central_widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.banner)
        layout.addWidget(self.tabs, 1)
        self.statusBar().addPermanentWidget(self.status)
        self.setWindowTitle("egp3d")
        self.setAcceptDrops(True)
        self.resize(self.screen().availableSize().boundedTo(QSize(1400, 830)))
        if isinstance(geometry := self._settings.value(SettingsKey.GEOMETRY), QByteArray):
            self.restoreGeometry(geometry)
        self.live.comparison.views[0].setFocus()

    def _add_menus(self) -> None:
        about_text = f"egp3d {egp3d.__version__}\n\n{egp3d.__doc__}"
        menus: dict[str, MenuEntries] = {
            "&File": [
                MenuCommand("Open &folder...", "Ctrl+O", self._ask_for_directory),
                MenuCommand("Open f&ile...", "Ctrl+Shift+O", self._ask_for_files),
                MenuCommand("Open depth and colour &pair...", "", self._open_image_pair),
                MenuCommand("&Demo camera", "Ctrl+D", lambda: self.live.open("demo")),
                None,
                *get_save_commands(self.live),
                None,
                MenuCommand("&Quit", "Ctrl+Q", self.close),
            ],
            "&View": get_view_commands(self.live),
            "&Help": [
                MenuCommand("&Mouse controls", "F1", lambda: QMessageBox.about(self, "Mouse controls", _MOUSE_HELP)),
                MenuCommand("&About", "", lambda: QMessageBox.about(self, "egp3d", about_text)),
            ],
        }
        for title, commands in menus.items():
            menu = self.menuBar().addMenu(title)
            for command in commands:
                if command is None:
                    menu.addSeparator()
                    continue
                action = menu.addAction(command.text.replace("...", "\N{HORIZONTAL ELLIPSIS}"))
                action.setShortcut(QKeySequence(command.shortcut))
                action.triggered.connect(lambda _=False, command=command: command.action())
                if command.control:
                    self._controls_by_action[action] = command.control

    def _update_actions(self) -> None:
        for action, control in self._controls_by_action.items():
            action.setEnabled(control.isEnabled() and control.isVisible())

    def _show_dialog(self, dialog: CloudComparisonDialog) -> None:
        self.windows.append(dialog)
        dialog.finished.connect(lambda: self.windows.remove(dialog))
        for signal in (dialog.finished, dialog.task.changed):
            signal.connect(self._update_inference_suspension)
        self._update_inference_suspension()
        dialog.show()

    def _update_inference_suspension(self) -> None:
        """Suspend inference while the Live tab is hidden, or a dialog is computing a cloud."""
        is_hidden = self.tabs.currentWidget() is not self.live
        self.live.pipeline.suspend_inference(is_hidden or any(dialog.task.busy for dialog in self.windows))

    def _handle_tab_change(self) -> None:
        self._update_inference_suspension()
        self._update_actions()
        if self.tabs.currentWidget() is not self.live and self.live.pipeline.has_live_camera:
            self.live.playback.set_paused(False)  # the other tabs need its frames

    def _ask_for_directory(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a frame folder or a sequence"):
            self.live.open(path)

    def _ask_for_files(self) -> None:
        name_filters = ";;".join([_RECORDING_FILE_FILTER, IMAGE_FILE_FILTER, _CLOUD_FILE_FILTER])
        paths, _ = QFileDialog.getOpenFileNames(self, "Open a frame", "", name_filters)
        if paths:
            self.open_paths(paths)

    def _open_image_pair(self, *paths: str) -> None:
        dialog = PairDialog(self, *paths)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.accepted.connect(lambda: self.live.open(dialog.make_camera_factory()))
        dialog.open()

    def _show_status(self) -> None:
        pipeline = self.live.pipeline
        is_paused = self.live.playback.is_paused
        self.status.setText(format_status(pipeline.get_status(), pipeline.get_latest_result(), is_paused))


def _rank_as_depth_image(path: str) -> tuple[bool, bool]:
    """A sort key that puts names containing "depth" first, and then PNG files."""
    return "depth" not in Path(path).name.lower(), not path.lower().endswith(".png")
