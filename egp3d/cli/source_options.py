"""The options that describe a source of frames, and opening it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from egp3d.cli.options import parse_numbers

if TYPE_CHECKING:
    from egp3d.drivers.camera import Camera


SOURCE_HELP = "A camera, 'demo', a recording, a folder of frames, or a 16-bit depth image with --color."
ColorOption = Annotated[Path | None, Option(metavar="IMAGE", help="The colour image for a bare depth image.")]
DepthUnitOption = Annotated[
    float | None, Option(metavar="METRES", help="Metres per step of depth images; 0.001 for mm.")
]
IntrinsicsOption = Annotated[
    str | None, Option(metavar="FX,FY,CX,CY", help="Of depth images that are aligned with their colour.")
]
StreamsOption = Annotated[
    list[str] | None,
    Option("--stream", metavar="NAME", help="A topic, subdirectory or sensor to read, if the source has several."),
]
RigOption = Annotated[
    Path | None, Option(metavar="FILE", help="A calibration: for a bare pair, or to replace the frames' own.")
]


def open_source_with_options(
    source: str,
    color: Path | None,
    depth_unit_m: float | None,
    intrinsics: str | None,
    rig: Path | None,
    streams: list[str] | None = None,
) -> "Camera":
    from egp3d.drivers.source import open_camera

    return open_camera(
        source,
        color=color,
        depth_unit_m=depth_unit_m,
        intrinsics=parse_numbers("--intrinsics", intrinsics, "525,525,319.5,239.5") if intrinsics else None,
        rig=rig,
        streams=streams or (),
    )
