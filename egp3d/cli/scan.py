"""The `scan` command."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from egp3d.cli.options import DeviceOption, ModeOption
from egp3d.cli.output import catch_interrupts, print_notes, show_progress
from egp3d.errors import InputError
from egp3d.utils.filesystem import check_not_exists, get_unique_path
from egp3d.utils.text import format_count

if TYPE_CHECKING:
    from egp3d.fusion.keyframe_store import KeyframeStore

_SOURCE_HELP = "A camera, a recording, a directory of frames, 'demo', or the keyframe directory of an earlier scan."
_MODEL_HELP = "live, large, a weights file, or sensor for the raw depth. [default: large on a GPU, else live]"
_KEYFRAMES_HELP = "Keep the keyframes here. [default: MESH.scan, which is deleted if SOURCE is a file or the demo]"


def scan(
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCE_HELP)],
    output: Annotated[Path, Option("--output", "-o", metavar="MESH", help="A PLY, OBJ or GLB file.")],
    scene: Annotated[bool, Option("--scene", help="Keep everything in view, instead of one object.")] = False,
    trajectory: Annotated[Path | None, Option(metavar="FILE", help="Write the poses in TUM format.")] = None,
    cloud: Annotated[Path | None, Option(metavar="FILE", help="Write a cloud with normals.")] = None,
    dataset: Annotated[Path | None, Option(metavar="DIR", help="Add keyframes to it, with scanned references.")] = None,
    name: Annotated[str | None, Option("--object", metavar="NAME", help="The object's name in the dataset.")] = None,
    watertight: Annotated[bool, Option("--watertight", help="Close the mesh where the object was unseen.")] = False,
    voxel_size: Annotated[float | None, Option(metavar="METRES", help="[default: from the depth resolution]")] = None,
    model: Annotated[str | None, Option(metavar="NAME|FILE", help=_MODEL_HELP)] = None,
    frames: Annotated[int | None, Option(metavar="N", min=1, help="Stop after N frames. [default: all]")] = None,
    keyframes: Annotated[Path | None, Option(metavar="DIR", help=_KEYFRAMES_HELP)] = None,
    turntable_demo: Annotated[bool, Option("--turntable-demo", help="The demo turns its object, not itself.")] = False,
    mode: ModeOption = None,
    device: DeviceOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace output files that exist.")] = False,
) -> None:
    """Fuse many views of an object or a scene into a coloured mesh. Ctrl+C ends a camera's scan."""
    from egp3d.datasets.dataset import Dataset, normalize_name
    from egp3d.fusion.dependency import import_open3d
    from egp3d.fusion.keyframe_store import KeyframeStore, is_scan_directory
    from egp3d.io.mesh import parse_mesh_format
    from egp3d.io.point_cloud_writer import WRITABLE_FORMATS
    from egp3d.workflows.scan import check_voxel_size, finish_scan, load_scan_model
    from egp3d.workflows.scan_dataset import add_scan_to_dataset

    parse_mesh_format(output.suffix)
    _check_output_paths([path for path in (output, trajectory, cloud) if path], overwrite)
    if cloud and cloud.suffix.lower()[1:] not in WRITABLE_FORMATS:
        raise InputError(f"--cloud is {cloud}; expected the extension {', '.join(WRITABLE_FORMATS)}.")
    if (dataset is None) != (name is None):
        raise InputError("--dataset and --object go together. Give both.")
    check_voxel_size(voxel_size)
    if scene and watertight:
        raise InputError("--watertight closes one object. Omit it, or omit --scene.")
    import_open3d()
    destination = (normalize_name(name), Dataset(dataset, create=True)) if dataset and name is not None else None
    upsampler = load_scan_model(model, device)
    if is_scan_directory(Path(source)):
        store, is_temporary = KeyframeStore(Path(source)), False
        if frames or keyframes or mode or (scene and not store.is_scene):
            raise InputError(f"{source} is already tracked. Omit --frames, --keyframes, --mode and --scene.")
    else:
        directory = keyframes or get_unique_path(output.with_suffix(".scan"))
        store, is_repeatable = _record(source, mode, directory, scene, frames, turntable_demo)
        is_temporary = not keyframes and (is_repeatable or not len(store))
    try:
        with show_progress("Fusing", None) as update:
            result = finish_scan(store, upsampler, voxel_size, update)
        for warning in result.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        result = result.make_watertight() if watertight else result
        result.save(output)
        if trajectory:
            result.trajectory.save(trajectory)
        if cloud:
            result.save_cloud(cloud)
        print(f"Wrote {output}. {result.describe()}")
        if destination:
            with show_progress("Rendering references", None) as update:
                entries = add_scan_to_dataset(result, destination[1], destination[0], progress=update)
            print(f"Added {format_count(len(entries), 'sample')} to {dataset}.")
    finally:
        if is_temporary:
            shutil.rmtree(store.directory)


def _check_output_paths(paths: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--output, --trajectory and --cloud must name different files.")
    for path in paths:
        if path.is_dir() or not overwrite:
            check_not_exists(path)


def _record(
    source: str, mode: str | None, directory: Path, scene: bool, max_frames: int | None, turntable_demo: bool
) -> tuple["KeyframeStore", bool]:
    """Return the keyframes, and whether `source` could give them again."""
    from egp3d.drivers.source import SourceKind, open_camera, parse_source
    from egp3d.workflows.scan import record_keyframes
    from egp3d.workflows.scan_demo import set_demo_scan

    is_device = parse_source(source) is SourceKind.DEVICE
    with open_camera(source, mode) as camera, catch_interrupts() as stop:
        print_notes(camera.notes)
        if turntable_demo:
            set_demo_scan(camera, "turntable")
        if is_device:
            print_notes([f"Ctrl+C ends the scan. Its keyframes go to {directory}, which `egp3d scan` can finish."])
        with show_progress("Tracking", None) as update:
            return record_keyframes(camera, directory, scene, max_frames, stop, update), not is_device
