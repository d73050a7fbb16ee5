"""Building the training data and the task for a model type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egp3d.datasets.dataset import Dataset
from egp3d.datasets.exports import extract_patches
from egp3d.errors import InputError
from egp3d.models.live.model import check_rate
from egp3d.models.live.weights import load_weights
from egp3d.models.points.weights import create_network
from egp3d.models.registry import MODEL_SPECS, get_model_spec
from egp3d.simulation import mesh_sampling
from egp3d.training.data import patches, tiles
from egp3d.training.fine_tuning_task import FineTuningTask, get_training_entries
from egp3d.training.grid_task import GridTask
from egp3d.training.point_tasks import PointTask
from egp3d.training.task import TrainingTask
from egp3d.utils.arrays import Array, subsample_indices
from egp3d.utils.progress import ProgressCallback

_MAX_SAMPLE_COUNT = 1000


@dataclass(frozen=True)
class TaskOptions:
    model_type: str
    source: Dataset | Path | Sequence[Path]  # a dataset, a file from `egp3d render`, or frames or meshes
    example_count: int  # tiles or patches to generate
    seed: int
    start_from: str | None = None
    form: str = "default"
    rate: int | None = None


def make_training_data(
    model_type: str, data: Sequence[Path], count: int, seed: int, progress: Callable[[int], None]
) -> dict[str, Array]:
    """Return tiles for a grid model, or patches for a point model."""
    if _uses_grid(model_type):
        return tiles.make_tiles(count, seed, data, progress)
    if empty_paths := [path for path in data if not mesh_sampling.find_mesh_files(path)]:
        raise InputError(f"{empty_paths[0]} holds no meshes. Give PLY, OBJ, STL or OFF files, or a dataset.")
    meshes = [mesh_sampling.load_mesh(file) for path in data for file in mesh_sampling.find_mesh_files(path)]
    return patches.make_patches(count, seed, meshes, progress)


def make_task(options: TaskOptions, progress: ProgressCallback) -> TrainingTask:
    uses_grid = _uses_grid(options.model_type)
    start_path = get_model_spec(options.start_from).weights_path if options.start_from else None
    if options.rate is not None and not (check_rate(options.rate) and start_path and options.model_type == "live"):
        raise InputError("--rate trains one network of a live model, and keeps the other. Add --start-from live.")
    if options.form != "default":
        create_network(options.model_type, options.form)  # raises before the work if there is no such form
    return (_make_grid_task if uses_grid else _make_point_task)(options, start_path, progress)


def _make_grid_task(options: TaskOptions, start_path: Path | None, progress: ProgressCallback) -> TrainingTask:
    source = options.source
    weights = load_weights(start_path, options.model_type) if start_path else None
    if isinstance(source, Dataset):
        if weights is None:
            raise InputError(
                f"Training on a dataset needs weights to start from. Add --start-from {options.model_type}."
            )
        return FineTuningTask(source, weights, progress, options.rate)
    data = tiles.load_tiles(source) if isinstance(source, Path) else _generate_data(options, source, progress)
    return GridTask(options.model_type, data, weights, options.rate)


def _make_point_task(options: TaskOptions, start_path: Path | None, progress: ProgressCallback) -> TrainingTask:
    source = options.source
    if isinstance(source, Dataset):
        entries = get_training_entries(source)
        pairs = [extract_patches(entries[index]) for index in subsample_indices(len(entries), _MAX_SAMPLE_COUNT)]
        data = patches.make_measured_patches(*map(np.concatenate, zip(*pairs, strict=True)))
    elif isinstance(source, Path):
        data = patches.load_patches(source)
    else:
        data = _generate_data(options, source, progress)
    return PointTask(options.model_type, data, options.form, start_path)


def _generate_data(options: TaskOptions, paths: Sequence[Path], progress: ProgressCallback) -> dict[str, Array]:
    count = options.example_count
    return make_training_data(options.model_type, paths, count, options.seed, lambda done: progress(done, count))


def _uses_grid(model_type: str) -> bool:
    model_types = list(dict.fromkeys(spec.model_type for spec in MODEL_SPECS.values()))
    if model_type not in model_types:
        raise InputError(f"There is no model {model_type!r} to train. Use one of {', '.join(model_types)}.")
    return MODEL_SPECS[model_type].uses_grid
