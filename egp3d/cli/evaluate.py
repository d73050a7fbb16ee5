"""The `evaluate` command."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from egp3d.cli.options import DeviceOption, JsonOption, RatesOption, resolve_rates
from egp3d.cli.output import print_json, print_table, show_progress
from egp3d.errors import InputError
from egp3d.utils import text

if TYPE_CHECKING:
    from egp3d.evaluation.objects import ObjectCase, ResultRow

ProgressTracker = Callable[
    [Iterable[Any], int], Iterator[Any]
]  # passes on the cases of so many inputs, and shows progress
_MODEL_HELP = "live, large, eva, field, or a file from `egp3d train`. [default: large on a GPU, live on a CPU]"
_SIMULATED = ("scenes", "objects", "shapes")


def evaluate(
    source: Annotated[
        str | None, Argument(help="A dataset, frames, meshes, or simulated 'scenes', 'objects' or 'shapes'.")
    ] = None,
    rates: RatesOption = None,
    scenes: Annotated[int, Option(min=1, max=10_000, metavar="N", help="How many simulated cases.")] = 24,
    model: Annotated[str | None, Option(metavar="NAME|FILE", help=_MODEL_HELP)] = None,
    split: Annotated[str, Option(metavar="test|train|all", help="Of a dataset.")] = "test",
    native: Annotated[bool, Option("--native", help="Enlarge a dataset's frames without binning them.")] = False,
    points: Annotated[int, Option(min=64, max=20_000, metavar="N", help="Input points on a mesh or shape.")] = 2048,
    noise: Annotated[float, Option(min=0, max=0.2, metavar="X", help="On those, as a fraction of the radius.")] = 0,
    device: DeviceOption = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Score a model against a reference, beside plain interpolation."""
    from egp3d.datasets.dataset import Dataset, is_dataset
    from egp3d.evaluation.objects import generate_simulated_objects, load_captured_objects, summarize_rows
    from egp3d.evaluation.scenes import ALL_FAMILIES
    from egp3d.io.csv_table import format_csv
    from egp3d.models.registry import get_model_spec, select_default_model

    rates = resolve_rates(rates)
    model = model or select_default_model(device)
    uses_grid = get_model_spec(model).uses_grid
    path = Path(source) if source and (source not in _SIMULATED or Path(source).exists()) else None
    simulated = None if path else source or ("scenes" if uses_grid else "objects")
    with show_progress("Scoring", None) as update:

        def track_progress(cases: Iterable[Any], count: int) -> Iterator[Any]:
            for done, case in enumerate(cases, 1):
                yield case
                update(done, of=max(done, count * len(rates)))

        if path and is_dataset(path):
            if not (entries := [entry for entry in Dataset(path).entries() if split in (entry.split, "all")]):
                raise InputError(f"{path} has no {split} samples. Capture a second object, or add --split all.")
            rows = _score_objects(
                track_progress(load_captured_objects(entries, rates, native), len(entries)), model, device
            )
            caption = "Captured samples, against their averaged reference. Distances are in mm"
        elif simulated == "objects":
            names = [f"object {number + 1}" for number in range(scenes)]
            rows = _score_objects(track_progress(generate_simulated_objects(names, rates), scenes), model, device)
            caption = "Simulated objects with exact depth. Distances are in mm"
        elif simulated == "shapes" or (path and not uses_grid):
            rows = _score_shapes(path, scenes, rates, points, noise, track_progress, model, device)
            caption = "Whole shapes. Distances are in thousandths of the radius"
        else:
            caption, rows = _score_scenes(path, scenes, rates, track_progress, model, device)
    for mean in summarize_rows(rows) if "category" in rows[0] else ():
        rows.append(dict.fromkeys(rows[0], "") | {"sample": f"mean of {mean.pop('samples')}"} | mean)
    if as_csv:
        print(format_csv(rows), end="")
    elif as_json and "family" in rows[0]:
        overall = [row for row in rows if row["family"] == ALL_FAMILIES]
        print_json(f"{caption}; lower is better.", rows=overall, families=rows[len(overall) :])
    else:
        print_table(f"{caption}; lower is better.", rows, as_json)


def _score_objects(cases: Iterable["ObjectCase"], model: str, device: str | None) -> list["ResultRow"]:
    from egp3d.evaluation.baselines import InterpolationBaseline
    from egp3d.evaluation.objects import score_objects
    from egp3d.models.registry import load_model

    return score_objects({"model": load_model(model, device), "interpolation": InterpolationBaseline()}, cases)


def _score_shapes(
    path: Path | None, count: int, rates: list[int], points: int, noise: float, track_progress: ProgressTracker,
    model: str, device: str | None,
) -> list["ResultRow"]:  # fmt: skip
    from egp3d.evaluation.baselines import upsample_midpoints
    from egp3d.evaluation.shapes import generate_test_meshes, sample_shape_cases, score_shapes
    from egp3d.models.registry import load_point_model
    from egp3d.simulation import mesh_sampling

    upsample = load_point_model(model, device).upsample
    meshes = (
        [(file.stem, mesh_sampling.load_mesh(file)) for file in mesh_sampling.find_mesh_files(path)]
        if path
        else [*generate_test_meshes(count)]
    )
    if not meshes:
        raise InputError(f"{path} holds no meshes. Score {model} on meshes, a dataset, 'objects' or 'shapes'.")
    return score_shapes(
        {"model": upsample, "midpoints": upsample_midpoints},
        track_progress(sample_shape_cases(meshes, rates, points, noise), len(meshes)),
    )


def _score_scenes(
    path: Path | None, count: int, rates: list[int], track_progress: ProgressTracker, model: str, device: str | None
) -> tuple[str, list["ResultRow"]]:
    from egp3d.evaluation import scenes
    from egp3d.io.frame_directory import find_frames
    from egp3d.models.registry import load_grid_model

    if path:
        directories = find_frames(path)
        count = len(directories)
        cases = scenes.generate_binned_cases(directories, rates)
        caption = f"{text.format_count(count, 'binned frame')}. The reference is the unbinned depth, with its noise."
    else:
        cases = scenes.generate_simulated_cases(count, rates)
        caption = f"{text.format_count(count, 'simulated scene')} with exact depth."
    table = scenes.evaluate_scenes(load_grid_model(model, device), track_progress(cases, count))
    rows: list[ResultRow] = [
        {"rate": rate, "method": method, **metrics.to_dict(), **({} if path else {"family": family})}
        for (family, rate, method), metrics in table.items()
    ]
    return f"{caption} cd and hd are in mm per metre of depth, the others in %", rows
