"""The `upsample` command."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from egp3d.cli.options import DeviceOption, parse_numbers
from egp3d.cli.output import print_notes, show_progress
from egp3d.cli.source_options import (
    SOURCE_HELP,
    ColorOption,
    DepthUnitOption,
    IntrinsicsOption,
    RigOption,
    StreamsOption,
    open_source_with_options,
)
from egp3d.errors import InputError

if TYPE_CHECKING:
    from egp3d.io.point_cloud_writer import SaveOptions

_OUTPUT_HELP = "Points (.ply .pcd .xyz .npz), a mesh (.obj .glb), depth (.png .tiff), a bag (.mcap) or a directory."
_MODEL_HELP = (
    "live, large, eva, field, eva:published, field:paper, or a file. "
    "[default: large on a GPU, live on a CPU; eva for a cloud]"
)
_RATE_HELP = "Times as many points: 4 or 16 for live and large, else 2 to 16."
_ALIGN_HELP = "The camera of a depth image. realsense is color with rs.align's values. [default: depth]"
_COLUMNS_HELP = "A cloud file's columns in order, such as id,x,y,z,r,g,b; _ skips one."


def upsample(
    source: Annotated[str, Argument(metavar="INPUT", help=f"{SOURCE_HELP} Or a cloud file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help=_OUTPUT_HELP)],
    rate: Annotated[int, Option("--rate", metavar="N", help=_RATE_HELP)] = 4,
    model_name: Annotated[str | None, Option("--model", metavar="NAME|FILE", help=_MODEL_HELP)] = None,
    isolate: Annotated[bool, Option("--isolate", help="Keep only the object. field always does.")] = False,
    at: Annotated[str | None, Option("--at", metavar="X,Y", help="Keep only the object at this depth pixel.")] = None,
    fill_holes: Annotated[bool, Option("--fill-holes", help="Close holes that lie within one surface.")] = False,
    device: DeviceOption = None,
    near_m: Annotated[float, Option("--near", metavar="METRES", help="Ignore nearer depth.")] = 0.0,
    far_m: Annotated[
        float, Option("--far", metavar="METRES", help="Ignore farther depth.", show_default=False)
    ] = math.inf,
    file_format: Annotated[str, Option("--format", metavar="EXTENSION", help="Of the files in a directory.")] = "ply",
    text: Annotated[bool, Option("--ascii", help="Write PLY and PCD as text.")] = False,
    normals: Annotated[bool, Option("--normals", help="Add normals that face the camera.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="Add the model's confidence to PLY or PCD.")] = False,
    organized: Annotated[bool, Option("--organized", help="Keep the pixel grid in a PCD file.")] = False,
    mesh: Annotated[bool, Option("--mesh", help="Write a coloured triangle mesh: PLY, OBJ or GLB.")] = False,
    align: Annotated[str | None, Option("--align", metavar="depth|color|realsense", help=_ALIGN_HELP)] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that exist.")] = False,
    resume: Annotated[bool, Option("--resume", help="Keep files that exist, and write the missing ones.")] = False,
    columns: Annotated[str | None, Option("--columns", metavar="NAMES", help=_COLUMNS_HELP)] = None,
    color: ColorOption = None,
    depth_unit: DepthUnitOption = None,
    intrinsics: IntrinsicsOption = None,
    rig: RigOption = None,
    streams: StreamsOption = None,
) -> None:
    """Super-resolve a frame, a whole sequence or a cloud file, and save the result."""
    from egp3d.drivers.playback import Playback
    from egp3d.io.point_cloud_writer import SaveOptions, check_save_options
    from egp3d.models.live.model import check_rate
    from egp3d.models.registry import get_model_spec, load_model, select_default_model
    from egp3d.processing.segmentation import ObjectSegmenter
    from egp3d.workflows.batch_upsampling import build_output_paths, open_cloud_consumer, upsample_frames
    from egp3d.workflows.resumable_outputs import reserve_outputs

    if overwrite and resume:
        raise InputError("--overwrite replaces existing files, and --resume keeps them. Give only one.")
    save_options = SaveOptions(text, overwrite, normals, confidence, organized, mesh, align and align.lower())
    frame_settings = [isolate, at, near_m, far_m < math.inf and far_m, color, depth_unit, intrinsics, rig, streams]
    frame_settings.append(fill_holes)
    if _is_cloud_input(source, model_name, rate, any(frame_settings), columns):
        (path,) = build_output_paths([Path(source).stem], output, file_format)
        with reserve_outputs([path], {}, overwrite=overwrite):
            _upsample_cloud(Path(source), columns, model_name or "eva", device, rate, path, save_options)
        return

    model_name = model_name or select_default_model(device)
    spec = get_model_spec(model_name)
    if spec.uses_grid:
        check_rate(rate)
    elif fill_holes:
        raise InputError(f"--fill-holes needs the depth grid, which {model_name} does not keep. Use live or large.")
    segmenter = ObjectSegmenter() if isolate or at or spec.model_type == "field" else None
    if segmenter and at:
        x, y = parse_numbers("--at", at, "160,120")
        segmenter.pick(x, y)
    settings = {
        "source": Path(source).absolute(),
        "model": [model_name, rate],
        "frames": frame_settings,
        "output": [text, save_options.get_requested_features(), align],
    }
    with open_source_with_options(source, color, depth_unit, intrinsics, rig, streams) as camera:
        frame_names = camera.frame_names if isinstance(camera, Playback) else [source.replace(":", "-")]
        paths = build_output_paths(frame_names, output, file_format)
        check_save_options(paths[0].suffix, save_options, has_grid=spec.uses_grid)
        with (
            reserve_outputs(paths, settings, overwrite=overwrite, resume=resume and len(paths) > 1) as done_indices,
            open_cloud_consumer(paths, save_options) as consume,
            show_progress("Upsampling", len(frame_names)) as update,
        ):
            point_count = upsample_frames(
                load_model(model_name, device),
                (frame.within(near_m, far_m) for frame in camera),
                frame_names,
                consume,
                rate,
                segmenter,
                fill_holes=fill_holes,
                skipped_indices=done_indices,
                progress=update,
            )
    print_notes(camera.notes)
    if done_indices:
        print_notes([f"Resumed: {len(done_indices):,} of {len(paths):,} files were already written."])
    destination = paths[0] if len(paths) == 1 else f"{len(paths) - len(done_indices)} files in {paths[0].parent}"
    print(f"Wrote {point_count:,} {'simulated points' if camera.simulated else 'points'} to {destination}")


def _is_cloud_input(
    source: str, model_name: str | None, rate: int, has_frame_options: bool, columns: str | None
) -> bool:
    """Whether to read `source` as a cloud. An NPY file may be a depth image, and an organized PCD file a frame."""
    from egp3d.drivers.source import SourceKind, parse_source
    from egp3d.io.point_cloud_reader import is_cloud_file
    from egp3d.models.live.config import SCALES
    from egp3d.models.registry import get_model_spec

    if not is_cloud_file(source) or (has_frame_options and Path(source).suffix.lower() == ".npy"):
        if columns:
            raise InputError(f"--columns is for cloud files, which {source} is not. Leave it out.")
        return False
    if parse_source(source) is SourceKind.CLOUD or columns:
        if has_frame_options:
            raise InputError(f"{source} is a cloud, with no depth image. Leave out the options for frames.")
        return True
    uses_grid = get_model_spec(model_name).uses_grid if model_name else rate in SCALES
    return not (uses_grid or has_frame_options)


def _upsample_cloud(
    source: Path,
    columns: str | None,
    model_name: str,
    device: str | None,
    rate: int,
    path: Path,
    options: "SaveOptions",
) -> None:
    from egp3d.io.point_cloud_reader import read_cloud
    from egp3d.io.point_cloud_writer import check_save_options, write_cloud
    from egp3d.models.registry import load_point_model

    check_save_options(path.suffix, options, has_grid=False)
    cloud = read_cloud(source, columns)
    with show_progress("Upsampling", None) as update:
        upsampled = load_point_model(model_name, device).upsample(cloud, rate, progress=update)
    write_cloud(upsampled, path, options)
    print(f"Wrote {len(upsampled):,} points to {path}")
