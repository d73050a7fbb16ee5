"""Fine-tuning the shipped `live` on a dataset, and comparing the result with it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from egp3d.datasets.dataset import Dataset
from egp3d.evaluation.objects import ResultRow, evaluate_test_split
from egp3d.models.live.weights import load_weights
from egp3d.models.registry import get_model_spec, load_model
from egp3d.training.config import FINE_TUNING_CONFIG
from egp3d.training.fine_tuning_task import FineTuningTask, compute_fingerprint, get_training_entries
from egp3d.training.trainer import train
from egp3d.utils.progress import ProgressCallback, ignore_progress


class FineTuneResult(NamedTuple):
    weights: Path
    scores: list[ResultRow]  # on the test split; empty if there is none

    @property
    def verdict(self) -> str:
        if not self.scores:
            return "No object is set aside for testing yet, so the gain is unknown. Capture a second object."
        before, after = (cast(float, row["cd"]) for row in self.scores[1:])
        return f"On unseen objects, CD is {abs(after / before - 1):.0%} {'lower' if after < before else 'higher'}."


def fine_tune(
    dataset: Dataset,
    output: Path | None = None,
    *,
    steps: int = FINE_TUNING_CONFIG.steps,
    device: str | None = None,
    progress: ProgressCallback = ignore_progress,
    loss: Callable[[int, float], None] = lambda step, loss: None,
    phase: Callable[[str], None] = lambda name: None,
) -> FineTuneResult:
    """Fine-tune the shipped `live`, by default into the dataset's `models` directory.

    `phase` gets the name of each phase as it starts, and `progress` the steps of that phase. `progress` may raise to
    cancel. Called again with the same samples and steps, it continues.
    """
    spec = get_model_spec("live")
    fingerprint = compute_fingerprint(get_training_entries(dataset), spec.weights_path.read_bytes())
    path = output or dataset.path / "models" / f"live-{fingerprint}-{steps}.safetensors"

    def report_step(step: int, value: float) -> None:
        loss(step, value)
        progress(step, steps)

    if output or not path.exists():
        phase("Preparing data")
        task = FineTuningTask(dataset, load_weights(spec.weights_path, spec.model_type), progress)
        phase("Training")
        progress(0, steps)
        train(task, path, replace(FINE_TUNING_CONFIG, steps=steps), device=device, progress=report_step)
    phase("Evaluating")
    return compare_models(dataset, "live", path, device, progress)


def compare_models(
    dataset: Dataset, before: str, after: Path, device: str | None, progress: ProgressCallback = ignore_progress
) -> FineTuneResult:
    scores = evaluate_test_split(dataset.entries(), load_model(before, device), load_model(after, device), progress)
    return FineTuneResult(after, scores)
