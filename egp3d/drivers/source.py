"""Classifies a source string, and opens it. A new kind of stored source takes a module and a line in `_READERS`."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from os import PathLike
from pathlib import Path

from egp3d.core.rig import Rig
from egp3d.datasets.dataset import is_dataset
from egp3d.drivers.camera import Camera
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.drivers.driver import Mode
from egp3d.drivers.orbbec_replay import OrbbecReplay, is_orbbec_bag
from egp3d.drivers.playback import ListedCamera, Playback, RecordingCamera
from egp3d.drivers.realsense_replay import RealSenseReplay, is_realsense_bag
from egp3d.drivers.sdk_environment import find_environment_python
from egp3d.drivers.subprocess_driver import open_isolated
from egp3d.drivers.vendors import DRIVERS
from egp3d.errors import InputError
from egp3d.io.bop import is_bop_scene, list_bop_frames
from egp3d.io.frame_directory import is_bare_image
from egp3d.io.frame_listing import FrameListing
from egp3d.io.frame_sources import list_frame_directories, list_image_pair
from egp3d.io.image_sequence import is_image_sequence, list_image_sequence
from egp3d.io.mcap_recording import is_recording
from egp3d.io.organized_cloud import is_organized_frame, list_organized_frame
from egp3d.io.point_cloud_reader import is_cloud_file
from egp3d.io.rig_file import read_rig
from egp3d.io.ros_bag import is_bag_path
from egp3d.io.ros_sequence import list_bag_frames
from egp3d.io.source_options import SourceOptions
from egp3d.io.tum import is_tum_directory, list_tum_frames

logger = logging.getLogger(__name__)

DEMOS = {
    "demo": "Demo (simulated)",
    "demo:miscalibrated": "Demo, miscalibrated (simulated)",
    "demo:wall": "Demo, flat wall (simulated)",
}


class SourceKind(Enum):
    DEMO = auto()
    DEVICE = auto()  # a physical camera
    RECORDING = auto()  # a bag or an MCAP file
    FRAMES = auto()  # image files
    DEPTH_IMAGE = auto()  # one image, which needs `SourceOptions`
    CLOUD = auto()
    DATASET = auto()

    @property
    def is_live(self) -> bool:
        return self in (SourceKind.DEMO, SourceKind.DEVICE)


@dataclass(frozen=True)
class _Reader:
    kind: SourceKind
    matches: Callable[[Path], bool]
    open: Callable[[Path, SourceOptions], Playback | FrameListing] | None = None  # None if it holds no frames
    option_names: tuple[str, ...] = ()  # the `SourceOptions` that it takes. `rig` applies to every reader


_OPTION_FLAGS = {
    "color": "--color",
    "depth_unit_m": "--depth-unit",
    "intrinsics": "--intrinsics",
    "streams": "--stream",
}
_CALIBRATION_OPTIONS = ("depth_unit_m", "intrinsics")
_SEQUENCE_OPTIONS = (*_CALIBRATION_OPTIONS, "streams")
_IMAGE_PAIR_READER = _Reader(SourceKind.DEPTH_IMAGE, is_bare_image, list_image_pair, ("color", *_CALIBRATION_OPTIONS))
# The first reader that matches is used. The last matches anything, and explains what it expected.
_READERS = (
    _Reader(SourceKind.FRAMES, is_organized_frame, list_organized_frame, ("depth_unit_m",)),
    _Reader(SourceKind.CLOUD, is_cloud_file),
    _Reader(SourceKind.DATASET, is_dataset),
    _IMAGE_PAIR_READER,
    _Reader(SourceKind.RECORDING, is_recording, lambda path, _: RecordingCamera(path)),
    _Reader(SourceKind.RECORDING, is_realsense_bag, lambda path, _: RealSenseReplay(path)),
    _Reader(SourceKind.RECORDING, is_orbbec_bag, lambda path, _: OrbbecReplay(path)),
    _Reader(SourceKind.RECORDING, is_bag_path, list_bag_frames, _SEQUENCE_OPTIONS),
    _Reader(SourceKind.FRAMES, is_tum_directory, list_tum_frames, _CALIBRATION_OPTIONS),
    _Reader(SourceKind.FRAMES, is_bop_scene, list_bop_frames, _SEQUENCE_OPTIONS),
    _Reader(SourceKind.FRAMES, is_image_sequence, list_image_sequence, _SEQUENCE_OPTIONS),
    _Reader(SourceKind.FRAMES, lambda _: True, list_frame_directories),
)


def parse_source(source: str | PathLike[str]) -> SourceKind:
    """Return what `source` names. This is quick, and raises nothing: a path that no reader knows is `FRAMES`."""
    if isinstance(source, str) and source in DEMOS:
        return SourceKind.DEMO
    if isinstance(source, str) and source.partition(":")[0].lower() in DRIVERS:
        return SourceKind.DEVICE
    path = Path(source)
    if is_bag_path(path):  # telling bags apart would read their index
        return SourceKind.RECORDING
    return _find_reader(path).kind


def open_camera(
    source: str | PathLike[str] = "demo",
    mode: str | None = None,
    *,
    isolated: bool = False,
    color: str | PathLike[str] | None = None,
    depth_unit_m: float | None = None,
    intrinsics: Sequence[float] | None = None,
    rig: Rig | str | PathLike[str] | None = None,
    streams: Sequence[str] = (),
) -> Camera:
    """Open "demo", a camera ("realsense", "orbbec:SERIAL", "okulo"), a recording, or stored frames.

    For a camera, `mode` is one such as "640x576+1920x1080@30", and `isolated` runs its SDK in another process, as is
    always done for an SDK that has its own environment.

    For stored frames, `rig` (a `Rig` or its file) replaces the calibration of every frame. Where the files do not
    say, `depth_unit_m` gives metres per step, and `intrinsics` gives (fx, fy, cx, cy) in pixels of depth that is
    aligned with its color. `color` is the color image of a single depth image. `streams` names the topics,
    subdirectories or sensor to read if there are several.
    """
    kind = parse_source(source)
    if mode and kind is not SourceKind.DEVICE:
        raise InputError(f"{source} has no modes to choose from. Leave the mode out.")
    if rig is not None and kind.is_live:
        rig_name = "FILE" if isinstance(rig, Rig) else rig
        raise InputError(f"--rig is for stored frames. For a camera, run `egp3d rig {source} --apply {rig_name}`.")
    options = SourceOptions(
        color=None if color is None else Path(color),
        depth_unit_m=depth_unit_m,
        intrinsics=None if intrinsics is None else tuple(intrinsics),
        rig=rig if rig is None or isinstance(rig, Rig) else read_rig(rig),
        streams=(streams,) if isinstance(streams, str) else tuple(streams),
    )
    logger.debug("Opening %s as %s", source, kind.name)
    if not kind.is_live:
        return _open_stored_frames(Path(source).absolute(), options)
    _check_options(source, options, ())
    if kind is SourceKind.DEVICE:
        return _open_device(str(source), Mode.parse(mode) if mode else None, isolated)
    from egp3d.drivers.demo import DemoCamera  # imports the renderer

    return DemoCamera(miscalibrated=source == "demo:miscalibrated", wall=source == "demo:wall")


def _find_reader(path: Path) -> _Reader:
    try:
        return next(reader for reader in _READERS if reader.matches(path))
    except OSError:  # the last reader reports an unreadable path
        return _READERS[-1]


def _check_options(source: object, options: SourceOptions, accepted_names: Sequence[str]) -> None:
    for name, flag in _OPTION_FLAGS.items():
        if getattr(options, name) and name not in accepted_names:
            raise InputError(f"{flag} does not apply to {source}, which describes itself. Leave it out.")


def _open_device(source: str, mode: Mode | None, isolated: bool) -> Camera:
    vendor, _, serial = source.partition(":")
    driver_class = DRIVERS[vendor.lower()]
    sdk = driver_class.sdk
    uses_environment = sdk.module not in sys.modules and find_environment_python(sdk) is not None
    open_driver = partial(open_isolated, driver_class) if isolated or uses_environment else driver_class
    return DeviceCamera(sdk, open_driver, serial or None, mode)


def _open_stored_frames(path: Path, options: SourceOptions) -> Playback:
    reader = _IMAGE_PAIR_READER if options.color and path.is_file() and not is_bag_path(path) else _find_reader(path)
    if reader.open is None:
        raise InputError(f"{path} is a {reader.kind.name.lower()}; expected a camera, a recording or stored frames.")
    _check_options(path, options, reader.option_names)
    opened = reader.open(path, options)
    if isinstance(opened, FrameListing):
        opened = ListedCamera(opened.name or path.resolve().name, opened)
    opened.replacement_rig = options.rig
    return opened
