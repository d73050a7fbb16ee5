"""The page that lists, renames, deletes and exports samples."""

from collections import Counter
from enum import Enum, auto
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QSettings, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeySequence, QPixmap, QShortcut
from PySide6.QtWidgets import QLineEdit, QListView, QMenu, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.cloud_comparison_dialog import CloudComparisonDialog
from egp3d.app.dataset.controller import DatasetController
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.layouts import add_sections, create_sidebar_layout
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.app.widgets.table import TextTable
from egp3d.datasets.dataset import Dataset, DatasetEntry, describe_entry
from egp3d.datasets.exports import EXPORT_LAYOUTS, export
from egp3d.datasets.sample import THUMBNAIL_SIZE_PX
from egp3d.errors import InputError
from egp3d.utils.filesystem import get_unique_path
from egp3d.utils.text import format_count
from egp3d.workflows.cloud_comparison import load_sample_clouds


class GalleryScope(Enum):
    SAMPLES = auto()
    TRASH = auto()


class SampleListModel(QAbstractListModel):
    """Thumbnails are read only as they scroll into view."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[DatasetEntry] = []
        self._load_thumbnail = lru_cache(maxsize=600)(_load_thumbnail)

    def set_entries(self, entries: list[DatasetEntry]) -> None:
        self.beginResetModel()
        self.entries = entries
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | QPersistentModelIndex = QModelIndex()) -> int:  # noqa: B008
        return len(self.entries)

    def data(self, index: QModelIndex | QPersistentModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.entries[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{entry.object}\nview {entry.view} \N{MIDDLE DOT} {entry.flags[0] if entry.flags else entry.split}"
        if role == Qt.ItemDataRole.DecorationRole:
            return self._load_thumbnail(entry.directory)
        if role == Qt.ItemDataRole.SizeHintRole:
            return QSize(THUMBNAIL_SIZE_PX + 16, THUMBNAIL_SIZE_PX + 44)
        return QColor(theme.MARK) if role == Qt.ItemDataRole.ForegroundRole and entry.flags else None


def _load_thumbnail(sample_directory: Path) -> QPixmap:
    return QPixmap(str(sample_directory / "thumbnail.jpg"))


def _get_search_text(entry: DatasetEntry) -> str:
    return " ".join([entry.object, entry.category, entry.split, *entry.flags]).casefold()


class GalleryPage(QWidget):
    opened = Signal(object)  # a CloudComparisonDialog

    def __init__(self, controller: DatasetController, settings: QSettings) -> None:
        super().__init__()
        self._controller = controller
        self._settings = settings
        self.samples = SampleListModel()
        self.list = QListView()
        self.search = QLineEdit(placeholderText="Name, category or flag")
        self.scope = SegmentedButton({GalleryScope.SAMPLES: "Samples", GalleryScope.TRASH: "Trash"})
        self.counts = TextTable(["Category", "Objects", "Samples"])
        self.name = QLineEdit(placeholderText="Name")
        self.category = QLineEdit(placeholderText="Category")
        self.open_button = create_button("Open")
        self.delete_button = create_button("Delete")
        self.rename_button = create_button("Rename all its views")
        self.details = create_label(role="dim", wrap=True)
        self.export_button = create_button("Export", primary=True)
        self.verify_button = create_button("Verify")
        self._build_layout()

        for signal in (controller.changed, self.scope.changed, self.search.textChanged):
            signal.connect(self._show_entries)
        controller.task.changed.connect(self._update_controls)
        self.list.selectionModel().selectionChanged.connect(self._show_selection)
        self.list.activated.connect(self.open_button.click)
        self.open_button.clicked.connect(self._open_sample)
        self.delete_button.clicked.connect(self._delete_or_restore)
        self.rename_button.clicked.connect(self._rename_object)
        self.verify_button.clicked.connect(
            lambda: controller.run_task("Verifying", Dataset.verify, self._report_verification)
        )
        QShortcut(QKeySequence.StandardKey.Delete, self.list, self.delete_button.click)
        self._show_entries()

    @property
    def selected_entries(self) -> list[DatasetEntry]:
        return [self.samples.entries[index.row()] for index in self.list.selectionModel().selectedIndexes()]

    @property
    def _shows_trash(self) -> bool:
        return self.scope.value is GalleryScope.TRASH

    def export_to(self, layout: str, path: Path) -> None:
        self._controller.run_task(
            "Exporting",
            lambda dataset, progress: export(dataset, layout, path, progress=progress),
            lambda entries: self._controller.show_status_message(
                f"Exported {format_count(len(entries), 'sample')} to {path.name}"
            ),
        )

    def _build_layout(self) -> None:
        self.list.setModel(self.samples)
        self.list.setViewMode(QListView.ViewMode.IconMode)
        self.list.setMovement(QListView.Movement.Static)
        self.list.setResizeMode(QListView.ResizeMode.Adjust)
        self.list.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.list.setUniformItemSizes(True)
        self.list.setSpacing(4)
        self.search.setClearButtonEnabled(True)
        menu = QMenu(self)
        for layout, name in EXPORT_LAYOUTS.items():
            menu.addAction(name, partial(self._ask_for_export_path, layout))
        self.export_button.setMenu(menu)
        sections: dict[str, list[list[QWidget]]] = {
            "SHOW": [[self.scope], [self.search]],
            "SELECTED": [
                [self.open_button, self.delete_button],
                [self.name],
                [self.category],
                [self.rename_button],
                [self.details],
            ],
            "DATASET": [[self.export_button, self.verify_button], [self.counts]],
        }
        sidebar = QWidget()
        add_sections(sidebar, sections)
        main = QVBoxLayout()
        main.addWidget(self.list)
        create_sidebar_layout(self, sidebar, main, flush=True)

    def _show_entries(self) -> None:
        entries = self._controller.trash if self._shows_trash else self._controller.entries
        query = self.search.text().casefold()
        self.samples.set_entries([entry for entry in reversed(entries) if query in _get_search_text(entry)])
        object_counts = Counter(category for category, _ in {(entry.category, entry.object) for entry in entries})
        sample_counts = sorted(Counter(entry.category for entry in entries).items())
        self.counts.fill(
            [(category, f"{object_counts[category]:,}", f"{count:,}") for category, count in sample_counts]
        )
        self._show_selection()

    def _show_selection(self) -> None:
        first = next(iter(self.selected_entries), None)
        self.name.setText(first.object if first else "")
        self.category.setText(first.category if first else "")
        self.details.setText(describe_entry(first) if first else "")
        self._update_controls()

    def _update_controls(self) -> None:
        self.delete_button.setText("Restore" if self._shows_trash else "Delete")
        for widget in (self.open_button, self.delete_button, self.name, self.category, self.rename_button):
            widget.setEnabled(self._controller.ready and self.list.selectionModel().hasSelection())
        for widget in (self.export_button, self.verify_button):
            widget.setEnabled(self._controller.ready and bool(self._controller.entries))

    def _open_sample(self) -> None:
        entry = self.selected_entries[0]
        self.opened.emit(
            CloudComparisonDialog(
                self, self._settings, f"{entry.object}, view {entry.view}", partial(load_sample_clouds, entry)
            )
        )

    def _delete_or_restore(self) -> None:
        entries = self.selected_entries
        restoring = self._shows_trash
        message = f"{len(entries):,} {'restored' if restoring else 'moved to the trash'}."
        move = Dataset.restore_all if restoring else Dataset.delete_all
        self._controller.run_task(
            "Moving", lambda dataset, _: move(dataset, entries), lambda _: self._controller.show_status_message(message)
        )

    def _rename_object(self) -> None:
        old_name = self.selected_entries[0].object
        new_name = self.name.text()
        category = self.category.text().strip()
        self._controller.run_task("Renaming", lambda dataset, _: dataset.rename(old_name, new_name, category))

    def _report_verification(self, problems: list[str]) -> None:
        if problems:
            self._controller.task.failed.emit(InputError(f"Faults found: {len(problems)}. The first: {problems[0]}"))
        else:
            self._controller.show_status_message("Every sample matches its checksums.")

    def _ask_for_export_path(self, layout: str) -> None:
        if path := ask_for_save_path(self, self._settings, "Export to a new folder", layout, [""]):
            self.export_to(layout, get_unique_path(path))
