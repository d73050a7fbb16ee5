"""The open dataset, shared by the pages. Disk access runs in the background, one run_job at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from egp3d.app.background_task import BackgroundTask
from egp3d.datasets.dataset import Dataset, DatasetEntry
from egp3d.utils.progress import ProgressCallback


class DatasetController(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.task = BackgroundTask()
        self.dataset: Dataset | None = None
        self.entries: list[DatasetEntry] = []
        self.trash: list[DatasetEntry] = []

    @property
    def ready(self) -> bool:
        return self.dataset is not None and not self.task.busy

    def open(self, path: Path) -> None:
        self._start_task("Opening", lambda: Dataset(path, create=True), lambda *_: None, lambda _: None)

    def run_task(
        self,
        title: str,
        work: Callable[[Dataset, ProgressCallback], Any],
        finish: Callable[[Any], object] = lambda _: None,
    ) -> None:
        """Run `work` on the open dataset, then reload its entries and pass the result to `finish`."""
        if dataset := self.dataset:
            self._start_task(title, lambda: dataset, work, finish)

    def show_status_message(self, text: str) -> None:
        self.task.status_message.emit(text)

    def _start_task(
        self,
        title: str,
        get_dataset: Callable[[], Dataset],
        work: Callable[[Dataset, ProgressCallback], Any],
        finish: Callable[[Any], object],
    ) -> None:
        def run_job(progress: ProgressCallback) -> tuple[Any, ...]:
            dataset = get_dataset()
            return dataset, work(dataset, progress), dataset.entries(), dataset.entries(trashed=True)

        def apply_results(results: tuple[Any, ...]) -> None:
            self.dataset, result, self.entries, self.trash = results
            finish(result)
            self.changed.emit()

        self.task.start(title, run_job, apply_results)
