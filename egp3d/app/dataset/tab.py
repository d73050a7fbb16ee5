"""The Dataset tab: which dataset is open, and its pages for capturing, reviewing and fine-tuning."""

from enum import IntEnum
from pathlib import Path

from PySide6.QtCore import QSettings, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QSizePolicy, QStackedWidget, QVBoxLayout, QWidget

from egp3d.app.dataset.capture_page import CapturePage
from egp3d.app.dataset.controller import DatasetController
from egp3d.app.dataset.fine_tuning_page import FineTuningPage
from egp3d.app.dataset.gallery_page import GalleryPage
from egp3d.app.settings import SettingsKey
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.factories import create_button, create_label, set_role
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.datasets.dataset import is_dataset
from egp3d.pipeline.pipeline import Pipeline
from egp3d.utils.text import format_count


class DatasetPage(IntEnum):
    CAPTURE = 0
    REVIEW = 1
    FINE_TUNE = 2


class DatasetTab(QWidget):
    status_message = Signal(str)
    opened = Signal(object)  # a CloudComparisonDialog
    model_selected = Signal(object)  # the path of a weights file, or None for the default model

    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self._settings = settings
        self.controller = DatasetController()
        self.banner = ErrorBanner()
        self.capture_page = CapturePage(self.controller, pipeline)
        self.gallery_page = GalleryPage(self.controller, settings)
        self.fine_tuning_page = FineTuningPage(self.controller)
        self.page = SegmentedButton(
            {DatasetPage.CAPTURE: "Capture", DatasetPage.REVIEW: "Review", DatasetPage.FINE_TUNE: "Fine-tune"}
        )
        self.open_button = create_button("Open or create...", primary=True)
        self._summary = create_label("No dataset is open. Choose an empty folder to start one.", "dim")
        self._summary.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        pages = QStackedWidget()
        for page in (self.capture_page, self.gallery_page, self.fine_tuning_page):
            pages.addWidget(page)
        header = QHBoxLayout()
        header.addWidget(self.page)
        header.addSpacing(24)
        header.addWidget(self.open_button)
        header.addWidget(self._summary, 1)
        header.addWidget(self.controller.task)
        column = QVBoxLayout(self)
        column.addLayout(header)
        column.addWidget(self.banner)
        column.addWidget(pages, 1)

        self.page.changed.connect(lambda: pages.setCurrentIndex(self.page.value))
        self.open_button.clicked.connect(self._ask_for_dataset)
        self.controller.changed.connect(self._show_summary)
        self.gallery_page.opened.connect(self.opened)
        self.fine_tuning_page.model_selected.connect(self.model_selected)
        for task in (self.controller.task, self.fine_tuning_page.task):
            task.failed.connect(self.banner.report)
            task.status_message.connect(self.status_message)
            task.changed.connect(lambda task=task: self.banner.hide() if task.busy else None)

    def open(self, path: Path) -> None:
        self.controller.open(path)

    def stop(self) -> None:
        self.capture_page.stop()
        self.fine_tuning_page.task.stop(cancel=True)
        self.controller.task.stop()

    def showEvent(self, event: QShowEvent) -> None:
        last_path = str(self._settings.value(SettingsKey.DATASET, ""))
        if self.controller.dataset is None and last_path and is_dataset(last_path) and not event.spontaneous():
            self.open(Path(last_path))

    def _ask_for_dataset(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a dataset, or choose an empty folder for a new one"):
            self.open(Path(path))

    def _show_summary(self) -> None:
        dataset = self.controller.dataset
        if dataset is None:
            return
        entries = self.controller.entries
        object_count = len({entry.object for entry in entries})
        summary = (
            f"{dataset.path.name}: {format_count(len(entries), 'sample')} of {format_count(object_count, 'object')}"
        )
        if dataset.damaged:
            summary += f", {len(dataset.damaged)} damaged (run egp3d dataset verify)"
        self._summary.setText(summary)
        self._settings.setValue(SettingsKey.DATASET, str(dataset.path.absolute()))
        set_role(self.open_button, "")
