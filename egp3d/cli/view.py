"""The `view` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from egp3d.cli.options import DeviceOption, ModeOption
from egp3d.cli.source_options import (
    SOURCE_HELP,
    ColorOption,
    DepthUnitOption,
    IntrinsicsOption,
    RigOption,
    StreamsOption,
    open_source_with_options,
)

if TYPE_CHECKING:
    from egp3d.drivers.camera import Camera


def view(
    source: Annotated[str | None, Argument(help=f"{SOURCE_HELP} [default: the last one used]")] = None,
    rate: Annotated[int | None, Option(metavar="4|16", help="Points per depth pixel.")] = None,
    mode: ModeOption = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="live, large, or a file from `egp3d train`. [default: large on a GPU, else live]"
        ),
    ] = None,
    device: DeviceOption = None,
    color: ColorOption = None,
    depth_unit: DepthUnitOption = None,
    intrinsics: IntrinsicsOption = None,
    rig: RigOption = None,
    streams: StreamsOption = None,
) -> None:
    """Show a source and its super-resolved cloud side by side."""
    from egp3d.app.launch import run_application
    from egp3d.drivers.driver import Mode
    from egp3d.drivers.playback import RecordingCamera
    from egp3d.drivers.source import SourceKind, parse_source
    from egp3d.models.devices import select_device
    from egp3d.models.live.model import check_rate
    from egp3d.models.registry import get_grid_model_spec

    # Invalid options are reported here, before the window opens.
    check_rate(4 if rate is None else rate)
    if model:
        get_grid_model_spec(model)
    if device:
        select_device(device)
    window_source: str | Camera | None = source
    if mode:
        Mode.parse(mode)
    kind = parse_source(source or "demo")
    has_options = any((color, depth_unit, intrinsics, rig, streams))
    if source and (has_options or kind in (SourceKind.RECORDING, SourceKind.FRAMES, SourceKind.DEPTH_IMAGE)):
        camera = open_source_with_options(source, color, depth_unit, intrinsics, rig, streams)
        if has_options or (kind is SourceKind.RECORDING and not isinstance(camera, RecordingCamera)):  # slow to open
            window_source = camera
        else:
            with camera:
                camera.read()
    raise Exit(run_application(window_source, model, device, rate, mode))
