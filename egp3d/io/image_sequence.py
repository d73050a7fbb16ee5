"""Any directory of depth and color images, such as those of Open3D, ScanNet, 7-Scenes and 3DMatch.

The images are either in two subdirectories, or in one directory with the stream's name in each file name.
"""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from egp3d.core.frame import Frame
from egp3d.errors import AmbiguousSourceError, InputError
from egp3d.io.frame_directory import read_pair
from egp3d.io.frame_listing import FrameListing, FrameLoader, describe_unpaired_frames
from egp3d.io.sequence_calibration import SequenceCalibration, find_sequence_calibration
from egp3d.io.source_options import SourceOptions
from egp3d.processing.synchronization import match_timestamps
from egp3d.utils.filesystem import add_path_to_errors, natural_sort_key

_COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".ppm")
_DEPTH_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".exr", ".npy")
_DEPTH_WORD = re.compile(r"(?<![a-z])depths?(?![a-z])", re.IGNORECASE)
_COLOR_WORD = re.compile(r"(?<![a-z])(colou?rs?|rgb|images?|img|frames?|gr[ae]y)(?![a-z])", re.IGNORECASE)
_MAX_SKEW_S = 0.02
_MIN_EPOCH_S = 1e8  # a number in a file name below this is an index, unless it has a decimal point


class ImagePair(NamedTuple):
    depth_path: Path
    color_path: Path
    depth_time_s: float | None = None
    color_time_s: float | None = None


def is_image_sequence(path: Path) -> bool:
    """Return whether `path` has depth images of its own or in a depth subdirectory, and no frame directories."""
    if not path.is_dir():
        return False
    if any(any(path.glob(pattern, case_sensitive=False)) for pattern in ("frame.json", "*/frame.json")):
        return False
    depth_paths = [file for file in _list_images(path, _DEPTH_SUFFIXES) if _DEPTH_WORD.search(file.stem)]
    if [file.name.lower() for file in depth_paths] == ["depth.png"]:  # a frame directory that lacks its frame.json
        return False
    return bool(depth_paths or _find_stream_directories(path)[0])


def list_image_sequence(path: Path, options: SourceOptions) -> FrameListing:
    """List the directory's frames. `options.streams` names the subdirectories if there are several of a kind."""
    with add_path_to_errors(path):
        depth_paths, color_paths = _list_streams(path, options)
        pairs, notes = _pair_images(depth_paths, color_paths)
        notes += describe_unpaired_frames(len(depth_paths), len(pairs))
    calibration = find_sequence_calibration(path, options, pairs[0].depth_path, pairs[0].color_path)
    frames: dict[str, FrameLoader] = {}
    for pair in pairs:
        name = _strip_stream_word(pair.depth_path.stem, _DEPTH_WORD) or pair.depth_path.stem
        if name in frames:
            raise InputError(f"{path}: Several depth images are named {name}. Keep only one of each frame.")
        frames[name] = partial(_read_frame, pair, calibration)
    return FrameListing(frames, [*notes, *calibration.notes])


def _read_frame(pair: ImagePair, calibration: SequenceCalibration) -> Frame:
    return read_pair(
        pair.depth_path,
        pair.color_path,
        calibration.depth_unit_m,
        calibration.camera,
        depth_time_s=pair.depth_time_s,
        color_time_s=pair.color_time_s,
    )


def _list_images(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = (file for file in directory.iterdir() if file.suffix.lower() in suffixes and not file.name.startswith("."))
    return sorted(files, key=lambda file: natural_sort_key(Path(file.stem)))


def _find_stream_directories(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the subdirectories that hold depth images, and those that hold color images."""
    depth_directories, color_directories = [], []
    for directory in sorted(entry for entry in path.iterdir() if entry.is_dir() and not entry.name.startswith(".")):
        if _DEPTH_WORD.search(directory.name):
            if _list_images(directory, _DEPTH_SUFFIXES):
                depth_directories.append(directory)
        elif _COLOR_WORD.search(directory.name) and _list_images(directory, _COLOR_SUFFIXES):
            color_directories.append(directory)
    return depth_directories, color_directories


def _list_streams(path: Path, options: SourceOptions) -> tuple[list[Path], list[Path]]:
    """Return the depth images and the color images, each in natural order."""
    depth_directories, color_directories = _find_stream_directories(path)
    names = [directory.name for directory in depth_directories + color_directories]
    if unknown_names := [name for name in options.streams if name not in names]:
        raise InputError(f"There is no image subdirectory {unknown_names[0]}. There are: {', '.join(names) or 'none'}.")
    if not depth_directories:
        depth_paths = [file for file in _list_images(path, _DEPTH_SUFFIXES) if _DEPTH_WORD.search(file.stem)]
        others = [file for file in _list_images(path, _COLOR_SUFFIXES) if not _DEPTH_WORD.search(file.stem)]
        return depth_paths, _select_color_files(others)
    depth_directories = [each for each in depth_directories if each.name in options.streams] or depth_directories
    color_directories = [each for each in color_directories if each.name in options.streams] or color_directories
    if not color_directories:
        raise InputError(f"There is no color, rgb or image directory beside {depth_directories[0].name}. Add it.")
    choices: list[tuple[str, ...]] = [
        (depth.name, color.name) for depth in depth_directories for color in color_directories
    ]
    if len(choices) > 1:
        raise AmbiguousSourceError("pairs of depth and colour directories", choices)
    return _list_images(depth_directories[0], _DEPTH_SUFFIXES), _list_images(color_directories[0], _COLOR_SUFFIXES)


def _select_color_files(files: list[Path]) -> list[Path]:
    """Return the color images among files that may include others, such as labels and infrared."""
    for pattern in (r".*(?<![a-z])(colou?r|rgb)(?![a-z]).*", r"[\W_]*(frame|image|img)?[\W\d_]*"):
        if color_paths := [file for file in files if re.fullmatch(pattern, file.stem, re.IGNORECASE)]:
            return color_paths
    return files


def _strip_stream_word(stem: str, word: re.Pattern[str]) -> str:
    return word.sub("", stem).strip("._- ")


def _pair_images(depth_paths: list[Path], color_paths: list[Path]) -> tuple[list[ImagePair], list[str]]:
    """Pair by timestamps in the names, or else by the numbers in them, or else by order if the counts are equal."""
    if not color_paths:
        raise InputError("There are depth images, but no colour images. Add them.")
    depth_times_s, color_times_s = _parse_timestamps(depth_paths), _parse_timestamps(color_paths)
    if depth_times_s and color_times_s:
        matches = match_timestamps(depth_times_s, color_times_s, _MAX_SKEW_S)
        pairs = [
            ImagePair(depth_paths[i], color_paths[j], depth_times_s[i], color_times_s[j]) for i, j in matches.items()
        ]
        if not pairs:
            raise InputError(f"No depth image has a colour image within {1000 * _MAX_SKEW_S:.0f} ms. Check the names.")
        return pairs, []
    color_by_key: dict[object, Path] = {}
    for file in color_paths:
        if (other := color_by_key.setdefault(_make_frame_key(file), file)) != file:
            raise InputError(f"{other.name} and {file.name} are colour images of the same frame. Keep only one.")
    keys = map(_make_frame_key, depth_paths)
    pairs = [
        ImagePair(file, color_by_key[key]) for file, key in zip(depth_paths, keys, strict=True) if key in color_by_key
    ]
    if pairs:
        return pairs, []
    if len(depth_paths) != len(color_paths):
        raise InputError(
            f"The {len(depth_paths)} depth images and {len(color_paths)} colour images have no frame numbers in "
            "common. Give each pair the same number."
        )
    return list(map(ImagePair, depth_paths, color_paths)), ["The names differ, so images are paired in their order."]


def _make_frame_key(file: Path) -> object:
    """Return what a depth image's name shares with its color image's: everything but the stream's name."""
    stem = _COLOR_WORD.sub("", _DEPTH_WORD.sub("", file.stem)).lower()
    return tuple(int(token) if token.isdecimal() else token for token in re.findall(r"\d+|[^\W\d_]+", stem))


def _parse_timestamps(paths: list[Path]) -> list[float] | None:
    """Return the times in seconds that the names give, or None unless each name has one and they ascend."""
    times_s = []
    for file in paths:
        numbers = re.findall(r"\d+(?:\.\d+)?", file.stem)
        if len(numbers) != 1 or not ("." in numbers[0] or float(numbers[0]) >= _MIN_EPOCH_S):
            return None
        time_s = float(numbers[0])
        while time_s > 1000 * _MIN_EPOCH_S:  # milliseconds, microseconds or nanoseconds since 1970
            time_s /= 1000
        times_s.append(time_s)
    return times_s if times_s == sorted(times_s) else None
