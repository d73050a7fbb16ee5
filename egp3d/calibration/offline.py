"""Calibrating from files: a directory of board images, or stored detections."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path

from egp3d.calibration import solver
from egp3d.calibration.board import Board
from egp3d.calibration.result import Calibration
from egp3d.calibration.solver import ImageSizes
from egp3d.calibration.views import BoardView, StereoDetection, detect_board_pair
from egp3d.core.rig import MAX_DEPTH_PIXELS, Rig
from egp3d.errors import InputError
from egp3d.io.images import read_color, read_depth, read_image
from egp3d.io.json_file import read_json
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors, natural_sort_key
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm")
_STREAMS_BY_WORD = {
    **dict.fromkeys(("color", "colour", "rgb"), "color"),
    **dict.fromkeys(("infrared", "infra1", "ir"), "ir"),
    "depth": "depth",
}
_STEM_PATTERN = re.compile(
    rf"(?:(?P<prefix>.*?)[-_ ]?)(?P<stream>{'|'.join(_STREAMS_BY_WORD)})(?:[-_ ]?(?P<number>\d+))?", re.IGNORECASE
)
_MAX_DETECTION_THREADS = 8

type _ViewFiles = Mapping[str, Path]  # by stream: "ir", "color" and optionally "depth"


def calibrate(
    source: str | PathLike[str],
    board: str | Board | None = None,
    *,
    lens: str = "auto",
    factory: Rig | None = None,
    depth_unit_m: float = 0.001,
    progress: ProgressCallback = ignore_progress,
) -> Calibration:
    """Calibrate a rig from images of a board, or again from stored detections.

    Args:
        source: A directory of NAME_color.*, NAME_ir.* and optional NAME_depth.png; a directory with the
            subdirectories color (or rgb), ir and optionally depth; or a JSON file from `egp3d calibrate`.
        board: As for `Board.parse`. Stored detections name their own.
        lens: "auto", "brown" or "fisheye".
        factory: A rig to start from and to compare with.
        depth_unit_m: Metres per step of the depth images.
        progress: May raise to cancel.
    """
    source = Path(source)
    solver.check_lens_option(lens)
    if source.is_file():
        return _calibrate_from_detections(source, board, lens, factory, progress)
    if board is None:
        raise InputError("Which board is in the images? Name it, as in chessboard:5x7:30mm.")
    board = Board.parse(board)
    files_by_view, skipped = _list_views(source)
    step_count = len(files_by_view) + solver.SOLVER_STEP_COUNT
    expected_sizes = solver.get_image_sizes(factory) if factory else None
    views = []
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DETECTION_THREADS), "egp3d detection")
    try:
        results = pool.map(lambda name: _detect_view(name, files_by_view[name], board, depth_unit_m), files_by_view)
        for index, (name, (detection, sizes)) in enumerate(zip(files_by_view, results, strict=True)):
            expected_sizes = expected_sizes or sizes
            if sizes != expected_sizes:
                reference = "the factory rig" if factory else "the first"
                raise InputError(
                    f"View {name} is {sizes}, but {reference} is {expected_sizes}. Use images from one mode."
                )
            if detection.view:
                views.append(detection.view)
            else:
                skipped[name] = detection.failure_message
            progress(index + 1, step_count)
    finally:
        pool.shutdown(cancel_futures=True)
    logger.info("Detected %s in %d of %d views", board, len(views), len(files_by_view))

    def report_solver_progress(done: int, _: int) -> None:
        progress(len(files_by_view) + done, step_count)

    return solver.solve(views, board, factory or sizes, lens, skipped=skipped, progress=report_solver_progress)


def read_image_sizes(directory: Path) -> ImageSizes:
    """Return the image sizes of the first view in a directory of views."""
    files = next(iter(_list_views(directory)[0].values()))
    return _read_image_pair(files)[2]


def _list_views(directory: Path) -> tuple[dict[str, _ViewFiles], dict[str, str]]:
    """Return the files of each view that has both images, and the reason why each other view is skipped."""
    files_by_view: dict[str, dict[str, Path]] = {}
    with add_path_to_errors(directory):
        for name, stream, path in _iter_images(directory):
            existing = files_by_view.setdefault(name, {}).setdefault(stream, path)
            if existing != path:
                raise InputError(
                    f"Both {existing.relative_to(directory)} and {path.relative_to(directory)} are the {stream} "
                    f"image of view {name}. Keep only the right one."
                )
        complete: dict[str, _ViewFiles] = {
            name: files for name, files in files_by_view.items() if {"ir", "color"} <= files.keys()
        }
        if not complete:
            raise InputError(
                "No views here. Expected NAME_ir.png with NAME_color.jpg or .png, or the subdirectories ir and "
                "color with matching file names."
            )
        if len(files_by_view) > solver.MAX_VIEWS:
            raise InputError(
                f"There are {len(files_by_view)} views, over the limit of {solver.MAX_VIEWS}. Keep a varied few."
            )
    skipped = {
        name: f"There is no {'colour' if 'ir' in files else 'infrared'} image."
        for name, files in files_by_view.items()
        if name not in complete
    }
    return complete, skipped


def _iter_images(directory: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield the view name, stream and path of each image, named by its file or by its subdirectory."""
    for path in sorted(directory.iterdir(), key=natural_sort_key):
        if _is_image(path):
            name, stream = _parse_stem(path.stem)
            if stream:
                yield name, stream, path
        elif path.is_dir() and (stream := _parse_directory_name(path.name)):
            for file in sorted(filter(_is_image, path.iterdir()), key=natural_sort_key):
                yield _parse_stem(file.stem)[0], stream, file


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(".")


def _parse_stem(stem: str) -> tuple[str, str]:
    """Return the view name and the stream, which is "" if `stem` names none."""
    if not (match := _STEM_PATTERN.fullmatch(stem)):
        return stem.lower(), ""
    name = "_".join(filter(None, match.group("prefix", "number")))
    return name.lower(), _STREAMS_BY_WORD[match["stream"].lower()]


def _parse_directory_name(name: str) -> str:
    """Return the stream that a name such as "rgb" or "ir_images" identifies, or ""."""
    streams = {_STREAMS_BY_WORD[word] for word in re.findall(r"[a-z0-9]+", name.lower()) if word in _STREAMS_BY_WORD}
    return streams.pop() if len(streams) == 1 else ""


def _read_image_pair(files: _ViewFiles) -> tuple[Array, Array, ImageSizes]:
    """Return the (H, W) infrared image, the RGB image and their sizes."""
    infrared = read_image(files["ir"], MAX_DEPTH_PIXELS)
    if infrared.ndim == 3:
        infrared = infrared[..., 0]
    color = read_color(files["color"])
    sizes = ImageSizes((infrared.shape[1], infrared.shape[0]), (color.shape[1], color.shape[0]))
    return infrared, color, sizes


def _detect_view(name: str, files: _ViewFiles, board: Board, depth_unit_m: float) -> tuple[StereoDetection, ImageSizes]:
    infrared, color, sizes = _read_image_pair(files)
    depth_m = read_depth(files["depth"]) * depth_unit_m if "depth" in files else None
    if depth_m is not None and depth_m.shape != infrared.shape:
        raise InputError(
            f"{files['depth']} is {depth_m.shape[1]}x{depth_m.shape[0]}; expected the infrared image's "
            f"{infrared.shape[1]}x{infrared.shape[0]}. Save depth unaligned."
        )
    return detect_board_pair(name, board, infrared, color, depth_m), sizes


def _calibrate_from_detections(
    path: Path, board: str | Board | None, lens: str, factory: Rig | None, progress: ProgressCallback
) -> Calibration:
    with add_path_to_errors(path):
        data = read_json(path)
        entries = data.get("views")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError("This holds no detections. Give a directory of images, or a file from `egp3d calibrate`.")
        board = Board.parse(board or data.get("board", ""))
        views = [BoardView.from_dict(entry, board) for entry in entries]
        if factory is None and data.get("factory"):
            factory = Rig.from_dict(data["factory"])
        initial = factory or solver.get_image_sizes(Rig.from_dict(data))
    return solver.solve(views, board, initial, lens, progress=progress)
