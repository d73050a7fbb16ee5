"""Super-resolving stored frames into files, without skipping any."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.io.mesh import EmptyMeshError
from egp3d.io.point_cloud_writer import OUTPUT_FORMATS, SaveOptions, parse_cloud_format, write_cloud
from egp3d.models.base import Upsampler
from egp3d.models.masked_upsampling import upsample_object
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_BAG_FORMAT = "mcap"
_MIN_REPORTED_TILE_COUNT = 3  # a single frame with fewer tiles is too quick to need a progress bar
_STEPS_PER_FRAME = 100  # of the progress of a model that reports within a frame

type CloudConsumer = Callable[[int, Frame, PointCloud], None]  # takes the frame's index too


def build_output_paths(names: Sequence[str], output: Path, file_format: str = "ply") -> list[Path]:
    """Return the file of each named frame: `output` itself, OUTPUT-NAME beside it, or NAME.FORMAT inside it.

    A bag is one file for all frames.
    """
    output_format = output.suffix.lower()[1:]
    if output.is_dir() or not output_format or (len(names) > 1 and output_format not in OUTPUT_FORMATS):
        return [output / f"{name}.{parse_cloud_format(file_format)}" for name in names]
    if parse_cloud_format(output.suffix) == _BAG_FORMAT or len(names) == 1:
        return [output]
    return [output.with_stem(f"{output.stem}-{name}") for name in names]


@contextmanager
def open_cloud_consumer(paths: Sequence[Path], options: SaveOptions) -> Iterator[CloudConsumer]:
    """Yield a consumer for `upsample_frames` that saves each cloud to the path with its index, or to one bag."""
    if len(paths) == 1 and parse_cloud_format(paths[0].suffix) == _BAG_FORMAT:
        from egp3d.io.point_cloud_bag import open_cloud_bag

        with open_cloud_bag(paths[0], overwrite=options.overwrite) as bag:
            yield lambda _, frame, cloud: bag.write_cloud(cloud, frame)
    else:
        yield partial(_write_frame_output, paths, options)


def upsample_frames(
    model: Upsampler,
    frames: Iterable[Frame],
    frame_names: Sequence[str],
    consume: CloudConsumer,
    rate: int = 4,
    segmenter: ObjectSegmenter | None = None,
    *,
    fill_holes: bool = False,
    skipped_indices: Container[int] = (),
    progress: ProgressCallback = ignore_progress,
) -> int:
    """Pass the cloud of one frame for each name to `consume`, in order, and return the number of points.

    While the model runs, one thread reads the next frame and another consumes the previous cloud. Skipped frames
    still go through `segmenter`, so that it tracks the same object as in an uninterrupted run.
    """
    frame_count = len(frame_names)
    point_count = 0
    pending_write: Future[None] | None = None
    with ThreadPoolExecutor(1, "batch-reader") as reader, ThreadPoolExecutor(1, "batch-writer") as writer:
        for index, frame in enumerate(_prefetch_frames(frames, frame_count, reader)):
            mask = segmenter(frame) if segmenter else None
            if index in skipped_indices:
                continue
            if mask is not None and not mask.any():
                raise InputError(
                    f"No object stands clear of its background in frame {frame_names[index]}. Point to one with --at."
                )
            frame_progress: ProgressCallback = ignore_progress
            if not model.uses_grid:
                frame_progress = partial(_report_frame_progress, progress, index, frame_count)
            elif frame_count == 1:
                frame_progress = partial(_report_tile_progress, progress)
            if mask is None:
                cloud = model.upsample(frame, rate, progress=frame_progress)
            else:
                cloud = upsample_object(model, frame, mask, rate, frame_progress)
            if fill_holes:
                from egp3d.processing import hole_filling  # SciPy is slow to import

                cloud = hole_filling.fill_holes(cloud, frame)
            if not len(cloud) and frame_count == 1:
                raise InputError("The frame gives no points. Check its depth image, its unit and the depth range.")
            logger.debug("Frame %s gave %d points", frame_names[index], len(cloud))
            if pending_write:
                pending_write.result()
            pending_write = writer.submit(consume, index, frame, cloud)
            point_count += len(cloud)
            if model.uses_grid and frame_count > 1:
                progress(index + 1, frame_count)
        if pending_write:
            pending_write.result()
    return point_count


def _write_frame_output(paths: Sequence[Path], options: SaveOptions, index: int, _: Frame, cloud: PointCloud) -> None:
    try:
        write_cloud(cloud, paths[index], options)
    except EmptyMeshError:
        if len(paths) == 1:
            raise
        logger.warning("%s is not written, because its frame gives no triangles.", paths[index])


def _prefetch_frames(frames: Iterable[Frame], frame_count: int, executor: ThreadPoolExecutor) -> Iterator[Frame]:
    """Yield up to `frame_count` frames, each while `executor` reads the next."""
    read_frame = partial(next, iter(frames), None)
    pending_read = executor.submit(read_frame)
    for index in range(frame_count):
        if (frame := pending_read.result()) is None:
            raise InputError(f"The source ended after {index} of {frame_count} frames.")
        if index + 1 < frame_count:
            pending_read = executor.submit(read_frame)
        yield frame


def _report_tile_progress(progress: ProgressCallback, done: int, total: int) -> None:
    if total >= _MIN_REPORTED_TILE_COUNT:
        progress(done, total)


def _report_frame_progress(progress: ProgressCallback, index: int, frame_count: int, done: int, total: int) -> None:
    progress(_STEPS_PER_FRAME * index + _STEPS_PER_FRAME * done // total, _STEPS_PER_FRAME * frame_count)
