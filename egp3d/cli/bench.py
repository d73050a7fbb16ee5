"""The `bench` command."""

import math
import tempfile
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from egp3d.cli.options import DeviceOption, JsonOption, ModelOption, RatesOption, resolve_rates
from egp3d.cli.output import print_notes, print_table, show_progress
from egp3d.errors import Egp3dError

_WORKLOAD_SCALES = (1, 10)
_TIMING_COLUMNS = ("library", "command", "window", "longest freeze")


def bench(
    source: Annotated[str, Argument(help="A frame directory, a directory of them, or 'demo'.")] = "demo",
    rates: RatesOption = None,
    repeats: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Timed runs of each job.")] = 20,
    model: ModelOption = "live",
    device: DeviceOption = None,
    as_json: JsonOption = False,
    all_features: Annotated[
        bool, Option("--all", help="Time every feature through each interface, with the defaults.")
    ] = False,
) -> None:
    """Time each job on this machine, from a frame in memory."""
    from egp3d.benchmark import timing
    from egp3d.drivers.source import open_camera
    from egp3d.models.devices import select_device
    from egp3d.models.registry import load_model

    if all_features:
        feature_rows = [row for scale in _WORKLOAD_SCALES for row in _time_all_features(scale)]
        print_table(f"Seconds for one run, on {timing.describe_hardware(select_device())}.", feature_rows, as_json)
        return
    rates = resolve_rates(rates)
    upsampler = load_model(model, device)
    with open_camera(source) as camera:
        frame = camera.read()
    rows: list[dict[str, object]] = []
    with timing.create_timing_jobs(upsampler, frame, rates) as jobs, show_progress("Timing", len(jobs)) as update:
        for name, job in jobs.items():
            result = timing.time_job(job, repeats)
            rows.append(
                {
                    "job": name,
                    "points": result.point_count,
                    "first ms": 1000 * result.first_s,
                    "median ms": 1000 * result.median_s,
                    "per second": 1 / result.median_s,
                }
            )
            update(len(rows))
    size = f"{frame.rig.depth.width}x{frame.rig.depth.height}"
    print_table(f"{camera.name}, {size} depth, on {timing.describe_hardware(upsampler.device)}.", rows, as_json)


def _time_all_features(scale: int) -> list[dict[str, object]]:
    """Return a row of durations in seconds for each feature, NaN where an interface lacks it."""
    from egp3d.app.launch import check_desktop
    from egp3d.benchmark.features import build_features
    from egp3d.benchmark.workloads import BenchmarkJob, Workload

    rows: dict[str, dict[str, object]] = {}

    def time_job(feature_name: str, column: str, job: BenchmarkJob) -> object:
        start_time = time.perf_counter()
        result = job()
        rows[feature_name][column] = time.perf_counter() - start_time
        return result

    with (
        show_progress(f"Timing at {scale}x the usual size", None) as update,
        tempfile.TemporaryDirectory() as directory,
    ):
        workload = Workload(Path(directory), scale)
        features = build_features(workload)
        step_count = 2 * len(features)
        for name, feature in features.items():
            update(len(rows), step_count)
            rows[name] = {"feature": name, "size": feature.size, **dict.fromkeys(_TIMING_COLUMNS, math.nan)}
            if feature.library:
                time_job(name, "library", feature.library)
            if feature.command:
                time_job(name, "command", feature.command)
        try:
            check_desktop()
        except Egp3dError as error:
            print_notes([f"The window is not timed. {error}"])
            return list(rows.values())
        from egp3d.app.benchmark import create_window_jobs

        with create_window_jobs(workload) as window_jobs:
            for finished_count, (name, job) in enumerate(window_jobs.items(), len(features)):
                update(finished_count, step_count)
                rows[name]["longest freeze"] = time_job(name, "window", job)
    return list(rows.values())
