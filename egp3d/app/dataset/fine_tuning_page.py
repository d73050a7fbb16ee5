"""The page that fine-tunes the live model on the open dataset, and selects the result for the Live tab."""

from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QSpinBox, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.background_task import BackgroundTask
from egp3d.app.dataset.controller import DatasetController
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.layouts import add_sections, create_sidebar_layout
from egp3d.app.widgets.plot import Plot
from egp3d.app.widgets.table import TextTable
from egp3d.datasets.dataset import Dataset
from egp3d.utils.progress import ProgressCallback
from egp3d.utils.text import format_count

if TYPE_CHECKING:
    from egp3d.training.fine_tuning import FineTuneResult

_METRIC_LABELS = {"cd": "CD (mm)", "hd": "HD (mm)", "p2f": "Point-to-surface distance (mm)"}
_METHOD_LABELS = {"interpolation": "Plain interpolation", "before": "Shipped model", "after": "Fine-tuned model"}


class _RunState(Enum):
    NEW = auto()
    RESUMABLE = auto()  # a run has started and not finished


class FineTuningPage(QWidget):
    model_selected = Signal(object)  # the path of a weights file, or None for the default model

    def __init__(self, controller: DatasetController) -> None:
        super().__init__()
        self._controller = controller
        self._run_state = _RunState.NEW
        self.loss_by_step: dict[int, float] = {}  # the training thread adds to it
        self.weights_path: Path | None = None
        self.task = BackgroundTask()
        self.summary = create_label(role="dim", wrap=True)
        self.result_label = create_label(role="dim", wrap=True)
        self.steps = QSpinBox(minimum=10, maximum=100_000, value=1000, singleStep=500, suffix=" steps")
        self.start_button = create_button("Fine-tune", primary=True)
        self.use_fine_tuned_button = create_button("Use fine-tuned model")
        self.use_default_button = create_button("Use default model")
        self.plot = Plot("Step", "Loss")
        self.curve = self.plot.plot(pen=theme.ACCENT)
        self.scores = TextTable(["Method", *_METRIC_LABELS.values()])
        self._timer = QTimer(self, interval=500)
        self._build_layout()

        self._timer.timeout.connect(self._plot_losses)
        self.start_button.clicked.connect(self._start_training)
        self.use_fine_tuned_button.clicked.connect(lambda: self._select_model(self.weights_path))
        self.use_default_button.clicked.connect(lambda: self._select_model(None))
        for signal in (controller.changed, self.task.changed):
            signal.connect(self._update_controls)
        self._update_controls()

    def _build_layout(self) -> None:
        sections: dict[str, list[list[QWidget]]] = {
            "TRAINING": [[self.summary], [self.steps], [self.start_button]],
            "RESULT": [[self.result_label], [self.use_fine_tuned_button], [self.use_default_button]],
        }
        sidebar = QWidget()
        add_sections(sidebar, sections)
        self.scores.setFixedHeight(120)
        main = QVBoxLayout()
        main.addWidget(self.task)
        main.addWidget(self.plot, 1)
        main.addWidget(create_label("ERROR ON HELD-OUT OBJECTS, AGAINST THEIR AVERAGED REFERENCE", "heading"))
        main.addWidget(self.scores)
        create_sidebar_layout(self, sidebar, main, flush=True)

    def _update_controls(self) -> None:
        splits = [entry.split for entry in self._controller.entries]
        self.summary.setText(
            f"{format_count(splits.count('train'), 'sample')} to train on and {splits.count('test'):,} to test on. "
            "A thousand steps take a few minutes on two cores."
        )
        self.start_button.setText("Resume" if self._run_state is _RunState.RESUMABLE else "Fine-tune")
        self.start_button.setEnabled("train" in splits and not self.task.busy)
        self.steps.setEnabled(not self.task.busy)
        for button in (self.use_fine_tuned_button, self.use_default_button):
            button.setEnabled(self.weights_path is not None)
        if self.task.busy:
            self._timer.start()
        else:
            self._timer.stop()
        self._plot_losses()

    def _plot_losses(self) -> None:
        loss_by_step = self.loss_by_step.copy()
        self.curve.setData(list(loss_by_step), list(loss_by_step.values()))

    def _start_training(self) -> None:
        assert self._controller.dataset
        dataset_path = self._controller.dataset.path
        step_count = self.steps.value()

        def record_loss(step: int, loss: float) -> None:
            self.loss_by_step[step] = loss

        def run_fine_tuning(progress: ProgressCallback) -> FineTuneResult:
            from egp3d.training.fine_tuning import fine_tune

            dataset = Dataset(dataset_path)
            return fine_tune(dataset, steps=step_count, progress=progress, loss=record_loss, phase=self.task.set_phase)

        if self._run_state is _RunState.NEW:
            self.loss_by_step.clear()
        self._run_state = _RunState.RESUMABLE
        self.result_label.setText("Cancel saves a checkpoint, from which Resume continues.")
        self.task.start("Loading PyTorch", run_fine_tuning, self._show_result, "Stopped. Resume continues from here.")

    def _show_result(self, result: FineTuneResult) -> None:
        self.weights_path = result.weights
        self._run_state = _RunState.NEW
        outcome = "Saved" if self.loss_by_step else "These samples and steps were already trained, and saved"
        self.result_label.setText(f"{outcome} as models/{result.weights.name}. {result.verdict}")
        self.scores.fill(
            [
                [_METHOD_LABELS[str(row["method"])], *(f"{row[metric]:.3f}" for metric in _METRIC_LABELS)]
                for row in result.scores
            ]
        )

    def _select_model(self, weights_path: Path | None) -> None:
        self.model_selected.emit(weights_path)
        self.task.status_message.emit(f"The Live tab uses the {'fine-tuned' if weights_path else 'default'} model.")
