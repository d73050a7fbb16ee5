"""Lists the frames of a frame directory, a sequence of them, or one pair of images."""

from functools import partial
from pathlib import Path

from egp3d.errors import InputError
from egp3d.io.frame_directory import find_frames, read_frame, read_pair
from egp3d.io.frame_listing import FrameListing
from egp3d.io.source_options import SourceOptions


def list_frame_directories(path: Path, options: SourceOptions) -> FrameListing:
    """List the frame directory that `path` is or is in, or else the frame directories in it."""
    directories = find_frames(path)
    if len(directories) == 1:
        name = directories[0].resolve().name
        return FrameListing({name: partial(read_frame, directories[0])}, name=name)
    return FrameListing({directory.name: partial(read_frame, directory) for directory in directories})


def list_image_pair(path: Path, options: SourceOptions) -> FrameListing:
    """List the one frame that the depth image `path` and `options` describe."""
    if options.color is None:
        raise InputError(f"{path} has no frame.json. Add --color, --depth-unit, and --intrinsics or --rig.")
    if options.depth_unit_m is None:
        raise InputError(f"What unit is {path} in? Add --depth-unit, in metres per step: 0.001 for millimetres.")
    if options.camera is None:
        raise InputError("Give either --intrinsics FX,FY,CX,CY for aligned images, or --rig FILE.")
    frame = read_pair(path, options.color, options.depth_unit_m, options.camera)
    return FrameListing({path.stem: lambda: frame}, name=path.stem)
