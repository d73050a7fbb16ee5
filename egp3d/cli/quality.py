"""The `quality` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from egp3d.cli.options import DeviceOption, JsonOption, ModeOption, parse_numbers
from egp3d.cli.output import print_notes, print_table, show_progress
from egp3d.cli.source_options import (
    SOURCE_HELP,
    ColorOption,
    DepthUnitOption,
    IntrinsicsOption,
    RigOption,
    StreamsOption,
)

if TYPE_CHECKING:
    from egp3d.workflows.quality_measurement import QualityReport

_DEFAULT_REGION = "0.2,0.2,0.8,0.8"


def quality(
    source: Annotated[str, Argument(help=SOURCE_HELP)],
    region: Annotated[
        str, Option("--region", metavar="L,T,R,B", help="The region of interest, in fractions of the depth image.")
    ] = _DEFAULT_REGION,
    distance_m: Annotated[
        float | None, Option("--distance", metavar="METRES", help="The true distance along the optical axis.")
    ] = None,
    frame_count: Annotated[
        int | None, Option("--frames", min=1, metavar="N", help="[default: all stored frames, or 30 from a camera]")
    ] = None,
    model_name: Annotated[
        str | None, Option("--model", metavar="NAME|FILE", help="A grid model. [default: the best for the device]")
    ] = None,
    rate: Annotated[int, Option("--rate", metavar="4|16")] = 4,
    device: DeviceOption = None,
    csv_path: Annotated[Path | None, Option("--csv", metavar="FILE", help="Also write the metrics as CSV.")] = None,
    picture_path: Annotated[
        Path | None, Option("--picture", metavar="FILE.png", help="Save the last frame's residual heat maps.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the outputs if they exist.")] = False,
    mode: ModeOption = None,
    color: ColorOption = None,
    depth_unit: DepthUnitOption = None,
    intrinsics: IntrinsicsOption = None,
    rig: RigOption = None,
    streams: StreamsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure fill rate, noise and accuracy on a flat wall, for the sensor and the super-resolved depth."""
    from egp3d.calibration.depth_quality import Region
    from egp3d.drivers.source import open_camera
    from egp3d.models.registry import load_grid_model, select_default_model
    from egp3d.utils.filesystem import check_not_exists
    from egp3d.utils.text import format_count
    from egp3d.workflows.quality_measurement import measure_quality

    parsed_region = Region(*parse_numbers("--region", region, _DEFAULT_REGION)).validate()
    for path in (csv_path, picture_path):
        if path and not overwrite:
            check_not_exists(path)
    model = load_grid_model(model_name or select_default_model(device), device)
    with (
        open_camera(
            source,
            mode,
            isolated=True,
            color=color,
            depth_unit_m=depth_unit,
            intrinsics=parse_numbers("--intrinsics", intrinsics, "525,525,319.5,239.5") if intrinsics else None,
            rig=rig,
            streams=streams or (),
        ) as camera,
        show_progress("Measuring", None) as progress,
    ):
        report = measure_quality(
            camera, model, region=parsed_region, distance_m=distance_m, rate=rate, frame_count=frame_count,
            progress=progress,
        )  # fmt: skip
    if as_json:
        print(json.dumps(report.to_dict(), indent=1))
    else:
        columns = "metric", "sensor", f"{report.model_name} {rate}x"
        rows = [dict[str, object](zip(columns, row, strict=True)) for row in report.format_rows()]
        print_table(f"{camera.name}, {format_count(report.sensor.frame_count, 'frame')}.", rows, as_json=False)
    print_notes([*camera.notes, *report.notes])
    if csv_path:
        report.save_csv(csv_path, overwrite=overwrite)
    if picture_path:
        _write_heat_maps(report, picture_path, overwrite)


def _write_heat_maps(report: "QualityReport", path: Path, overwrite: bool) -> None:
    from PIL import Image

    from egp3d.utils.filesystem import write_atomically
    from egp3d.visualization.residual_map import compute_residual_limit_mm, render_residual_figure, render_residual_map

    limit_mm = compute_residual_limit_mm(report.sensor.last_residuals_mm)
    maps = [
        (title, render_residual_map(report.last_frame, report.region, metrics.last_residuals_mm, limit_mm))
        for title, metrics in (("Sensor", report.sensor), ("Super-resolved", report.upsampled))
    ]
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        Image.fromarray(render_residual_figure(maps, limit_mm)).save(temporary_path, "PNG")
