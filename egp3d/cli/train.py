"""Commands that make a model: `train` and `render`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from egp3d.cli.options import DeviceOption
from egp3d.cli.output import catch_interrupts, print_table, show_progress
from egp3d.errors import InputError

DataOption = Annotated[
    list[Path] | None,
    Option(
        metavar="PATH",
        help="A dataset to fine-tune on; frames for live and large; meshes for eva and field. May be repeated.",
    ),
]
ModelTypeOption = Annotated[
    str | None, Option("--model", metavar="live|large|eva|field", help="[default: live, or as --start-from]")
]
SeedOption = Annotated[int, Option(min=0, max=2**31, metavar="N", help="The same seed gives the same result.")]
ScenesOption = Annotated[
    int, Option(min=1, max=50_000, metavar="N", help="Tiles of 0.6 MB, or patches of 28 kB, to make.")
]


def train(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="[default: MODEL.safetensors]")
    ] = None,
    model_type: ModelTypeOption = None,
    data: DataOption = None,
    rendered: Annotated[Path | None, Option(metavar="FILE", help="From `egp3d render`, instead of new data.")] = None,
    scenes: ScenesOption = 1000,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="[default: 4000; 1000 on a dataset]")] = None,
    batch: Annotated[int, Option(min=1, max=1024, metavar="N", help="Samples per batch, over all processes.")] = 8,
    size: Annotated[int, Option(metavar="PIXELS", help="Side of a sample for a grid model, up to 256.")] = 128,
    learning_rate: Annotated[float | None, Option(metavar="X", help="[default: 0.004; 0.001 to fine-tune]")] = None,
    start_from: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="Fine-tune these weights. [default on a dataset: the shipped ones]"),
    ] = None,
    form: Annotated[
        str, Option(metavar="NAME", help="Of eva: default, published, first-order or duplication.")
    ] = "default",
    rate: Annotated[int | None, Option(metavar="4|16", help="Train only this network of live. [default: both]")] = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
) -> None:
    """Train or fine-tune a model. Ctrl+C saves a checkpoint, and the same command continues from it."""
    from egp3d.datasets.dataset import Dataset, is_dataset
    from egp3d.models.devices import select_device
    from egp3d.models.registry import get_model_spec
    from egp3d.training import fine_tuning, task_factory, trainer
    from egp3d.training.checkpoint import get_checkpoint_path
    from egp3d.training.config import DEFAULT_CONFIG, FINE_TUNING_CONFIG, TrainingConfig
    from egp3d.utils.filesystem import check_not_exists

    data = data or []
    model_type = model_type or get_model_spec(start_from or "live").model_type
    output = output or Path(f"{model_type}.safetensors")
    dataset = next((Dataset(path) for path in data if is_dataset(path)), None)
    if data and rendered:
        raise InputError("--rendered already holds its frames. Give --data to `egp3d render` instead.")
    if dataset and len(data) > 1:
        raise InputError("A dataset must be the only --data. Leave the others out.")
    if dataset and form == "default":
        start_from = start_from or model_type
    if learning_rate is None:
        learning_rate = (FINE_TUNING_CONFIG if dataset or start_from else DEFAULT_CONFIG).learning_rate
    steps = steps or (FINE_TUNING_CONFIG if dataset else DEFAULT_CONFIG).steps
    config = TrainingConfig(steps, batch, size, learning_rate, seed)
    device = select_device(device)
    check_not_exists(output)

    options = task_factory.TaskOptions(model_type, dataset or rendered or data, scenes, seed, start_from, form, rate)
    with show_progress("Preparing", None) as update:
        task = task_factory.make_task(options, update)
    is_main_process = os.environ.get("RANK", "0") == "0"
    checkpoint_path = get_checkpoint_path(output)
    if is_main_process and checkpoint_path.exists():
        print(f"Continuing from {checkpoint_path}")
    with catch_interrupts() as cancel, show_progress(f"Training on {device}", config.steps) as update:

        def report_step(step: int, loss: float) -> None:
            update(step, note=f"loss {loss:.3f}")

        is_finished = trainer.train(task, output, config, device=device, cancel=cancel, progress=report_step)
    if not is_finished:
        if is_main_process:
            print(f"Stopped, and saved {checkpoint_path}. The same command continues from it.")
        raise Exit(130)
    if is_main_process:
        print(f"Wrote {output}")
    if is_main_process and dataset and start_from:
        result = fine_tuning.compare_models(dataset, start_from, output, device)
        print_table(f"{result.verdict} Distances are in mm.", result.scores, False)


def render(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The new data, as safetensors.")],
    model_type: ModelTypeOption = None,
    data: DataOption = None,
    scenes: ScenesOption = 1000,
    seed: SeedOption = 0,
) -> None:
    """Make training data ahead, for `egp3d train --rendered`."""
    from egp3d.training import task_factory
    from egp3d.training.data import patches, tiles
    from egp3d.utils.filesystem import check_not_exists

    check_not_exists(output)
    with show_progress("Rendering", scenes) as update:
        arrays = task_factory.make_training_data(model_type or "live", data or [], scenes, seed, update)
    save: Any = tiles.save_tiles if "depth" in arrays else patches.save_patches
    save(arrays, output)
    print(f"Wrote {scenes:,} {'tiles' if 'depth' in arrays else 'patches'} to {output}")
