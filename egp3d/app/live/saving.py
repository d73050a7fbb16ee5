"""Saving both panes' clouds, or a screenshot, in the background."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QBuffer
from PySide6.QtGui import QImage, QImageWriter

from egp3d.app.background_task import BackgroundTask
from egp3d.app.widgets.cloud_save_dialog import DEFAULT_SAVE_OPTIONS
from egp3d.io.point_cloud_writer import SaveOptions, parse_cloud_format, remove_output, write_cloud
from egp3d.pipeline.methods import SENSOR, MethodOutput
from egp3d.pipeline.result import PipelineResult
from egp3d.utils.filesystem import get_unique_path, iter_numbered_paths, write_atomically
from egp3d.utils.progress import ProgressCallback


def save_cloud_pair(
    result: PipelineResult, path: Path, progress: ProgressCallback, options: SaveOptions = DEFAULT_SAVE_OPTIONS
) -> list[Path]:
    """Write NAME-sensor and NAME-x4, numbered if either exists. Both are written, or neither.

    If the left pane also shows an upsampled cloud, its file is NAME-MODEL-x4.
    """
    parse_cloud_format(path.suffix)
    left, right = result.compute_full_resolution_outputs(progress)
    rate_suffix = f"x{result.options.rate}"
    outputs: dict[str, MethodOutput] = {
        SENSOR if left.method == SENSOR else f"{Path(left.name).stem.replace(':', '-')}-{rate_suffix}": left,
        SENSOR if right.method == SENSOR else rate_suffix: right,
    }
    candidates = ([name.with_stem(f"{name.stem}-{part}") for part in outputs] for name in iter_numbered_paths(path))
    paths = next(paths for paths in candidates if not any(map(Path.exists, paths)))
    total_count = sum(len(output.cloud) for output in outputs.values())
    written_count = 0
    written_paths = []

    def report_points(count: int) -> None:
        progress(written_count + count, total_count)

    try:
        for output, output_path in zip(outputs.values(), paths, strict=True):
            cloud = replace(output.cloud, model_name=output.name) if output.model else output.cloud
            write_cloud(cloud, output_path, options, report_points)
            written_count += len(output.cloud)
            written_paths.append(output_path)
    except BaseException:
        for written_path in written_paths:
            remove_output(written_path)
        raise
    return paths


def save_png(image: QImage, path: Path) -> Path:
    """Write `image` to `path`, numbered if that exists, and return the path written."""
    buffer = QBuffer()
    QImageWriter(buffer, b"png").write(image)
    path = get_unique_path(path)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.data().data())
    return path


class CloudSaver(BackgroundTask):
    def save(self, result: PipelineResult, path: Path, options: SaveOptions = DEFAULT_SAVE_OPTIONS) -> None:
        self.start(
            "Saving",
            lambda progress: save_cloud_pair(result, path, progress, options),
            lambda paths: self.status_message.emit(f"Saved {' and '.join(path.name for path in paths)}"),
        )

    def save_screenshot(self, image: QImage, path: Path) -> None:
        self.start(
            "Saving",
            lambda _: save_png(image, path),
            lambda saved_path: self.status_message.emit(f"Saved {saved_path.name}"),
        )
