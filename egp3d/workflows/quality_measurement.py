"""Measuring the depth quality of a source on a flat surface, before and after super-resolution."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from egp3d.calibration.depth_quality import DepthQuality, QualityAccumulator, Region
from egp3d.core.frame import Frame
from egp3d.drivers.camera import Camera
from egp3d.drivers.demo import DemoCamera
from egp3d.errors import InputError
from egp3d.io.csv_table import format_csv
from egp3d.models.base import Upsampler
from egp3d.models.registry import load_grid_model, select_default_model
from egp3d.processing.burst_average import CaptureRejectedError
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically
from egp3d.utils.progress import ProgressCallback, ignore_progress
from egp3d.utils.text import format_count

logger = logging.getLogger(__name__)

DEFAULT_FRAME_COUNT = 30
DEFAULT_REGION = Region()
_MIN_FLATNESS_FILL_RATE = 0.3
# The label and format of each metric of `DepthQuality.to_dict` that is shown in a table.
_METRIC_FORMATS = {
    "fill_rate": ("Fill rate", "{:.1%}"),
    "plane_rms_mm": ("Plane-fit RMS", "{:.2f} mm"),
    "temporal_noise_mm": ("Temporal noise", "{:.2f} mm"),
    "flatness_mm": ("Flatness error", "{:.1f} mm"),
    "outlier_rate": ("Outliers", "{:.2%}"),
    "tilt_degrees": ("Tilt", "{:.1f}\N{DEGREE SIGN}"),
    "distance_m": ("Distance", "{:.4f} m"),
    "z_error_mm": ("Z-accuracy", "{:+z.1f} mm"),
}


@dataclass(frozen=True, eq=False)
class QualityReport:
    sensor: DepthQuality
    upsampled: DepthQuality
    model_name: str
    rate: int
    region: Region
    last_frame: Frame
    true_distance_m: float | None = None  # along the optical axis

    @property
    def notes(self) -> list[str]:
        """Reasons not to take the metrics at face value."""
        if self.sensor.plane_rms_mm is None:
            return ["The region has too little depth to fit a plane. Point the camera at a matte wall in its range."]
        notes = []
        if not self.sensor.is_planar:
            notes.append("The region is not one flat surface, so these figures describe the scene, not the sensor.")
        if self.sensor.frame_count == 1:
            notes.append("Temporal noise needs two or more frames.")
        return notes

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Return the output of `egp3d quality --json`."""
        return {
            "sensor": self.sensor.to_dict(self.true_distance_m),
            "upsampled": {**self.upsampled.to_dict(self.true_distance_m), "model": self.model_name, "rate": self.rate},
        }

    def format_rows(self) -> list[tuple[str, str, str]]:
        """Return each metric's label, with its sensor and super-resolved values as text."""
        metrics = self.to_dict()
        rows = []
        for key, (label, template) in _METRIC_FORMATS.items():
            sensor, upsampled = ("-" if each[key] is None else template.format(each[key]) for each in metrics.values())
            rows.append((label, sensor, upsampled))
        return rows

    def save_csv(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one row for the sensor and one for the super-resolved depth."""
        conditions = {f"region_{side}": value for side, value in zip(Region._fields, self.region, strict=True)}
        rows = [
            {"depth": name, "model": None, "rate": 1, **metrics, "true_distance_m": self.true_distance_m, **conditions}
            for name, metrics in self.to_dict().items()
        ]
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(format_csv(rows), encoding="utf-8")


class _RegionStatistics:
    """Crops each depth image of one stream to the region, and accumulates it."""

    def __init__(self, region: Region, sensor_shape: tuple[int, ...], scale: int = 1) -> None:
        self._sensor_shape = sensor_shape
        self._scale = scale
        self._rows, self._columns = region.to_slices(sensor_shape, scale)
        self.accumulator = QualityAccumulator(
            (self._rows.stop - self._rows.start, self._columns.stop - self._columns.start)
        )

    def add_depth(self, frame: Frame, depth_m: Array) -> None:
        """`depth_m` is on the frame's depth grid, enlarged by this stream's scale."""
        if frame.depth.shape != self._sensor_shape:
            raise InputError(
                f"The depth image's shape changed from {self._sensor_shape} to {frame.depth.shape}. Use one mode."
            )
        cropped = depth_m[self._rows, self._columns]
        camera = frame.rig.depth.upscale(self._scale).crop(self._columns.start, self._rows.start, *cropped.shape[::-1])
        self.accumulator.add_depth(cropped, camera)


class QualityMeter:
    """Accumulates the quality of the sensor's depth and of its super-resolution, frame by frame."""

    def __init__(self, model: Upsampler, first_frame: Frame, region: Region = DEFAULT_REGION, rate: int = 4) -> None:
        if not model.uses_grid:
            raise InputError(f"Depth quality needs a model on the depth grid, such as live; {model.name} is not one.")
        self._model = model
        self._region = region.validate()
        self._rate = rate
        self._sensor = _RegionStatistics(region, first_frame.depth.shape)
        self._upsampled = _RegionStatistics(region, first_frame.depth.shape, math.isqrt(max(rate, 1)))
        self.add_frame(first_frame)

    def add_frame(self, frame: Frame) -> None:
        upsampled_depth = self._model.upsample(frame, self._rate).to_depth_image()
        self._sensor.add_depth(frame, frame.depth)
        self._upsampled.add_depth(frame, upsampled_depth)
        self._last_frame = frame

    def create_report(self, true_distance_m: float | None = None) -> QualityReport:
        return QualityReport(
            sensor=self._sensor.accumulator.compute_quality(),
            upsampled=self._upsampled.accumulator.compute_quality(),
            model_name=self._model.name,
            rate=self._rate,
            region=self._region,
            last_frame=self._last_frame,
            true_distance_m=true_distance_m,
        )


def measure_quality(
    frames: Frame | Iterable[Frame],
    model: Upsampler | None = None,
    *,
    region: Sequence[float] = DEFAULT_REGION,
    distance_m: float | None = None,
    rate: int = 4,
    frame_count: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> QualityReport:
    """Measure the sensor's and the super-resolved depth on a flat surface, with the camera still.

    Args:
        frames: A camera, stored frames or one frame. The demo camera shows a wall meanwhile.
        model: A model on the depth grid; by default, the default one for this machine.
        region: Left, top, right and bottom, as fractions of the depth image.
        distance_m: The true distance to the surface along the optical axis, for the Z-accuracy.
        rate: 4 or 16.
        frame_count: The most frames to use. By default all of a stored source, or 30 from a camera.
        progress: Called after each frame. It may raise to cancel.
    """
    if len(region) != 4:
        raise InputError(f"The region has {len(region)} numbers; expected left, top, right and bottom.")
    region = Region(*region).validate()
    if distance_m is not None and not 0 < distance_m <= 100:
        raise InputError(f"The distance is {distance_m:g}; expected metres, above 0 and up to 100.")
    frames = [frames] if isinstance(frames, Frame) else frames
    model = model or load_grid_model(select_default_model())
    with _show_demo_wall(frames):
        selected = _iter_frames(frames, frame_count, progress)
        meter = QualityMeter(model, next(selected), region, rate)
        for frame in selected:
            meter.add_frame(frame)
    report = meter.create_report(distance_m)
    logger.info("Depth quality: %s", report.to_dict())
    return report


class Flatness(NamedTuple):
    bow_m: float  # peak to valley of the smooth part of the error
    repeatability_m: float | None  # standard error of a pixel's mean; None for one frame
    distance_m: float
    frame_count: int

    def __str__(self) -> str:
        text = (
            f"At {self.distance_m:.2f} m the flatness error is {1000 * self.bow_m:.1f} mm, from "
            f"{format_count(self.frame_count, 'frame')}."
        )
        if self.repeatability_m is None:
            return f"{text} Repeatability needs two or more frames."
        return f"{text} Repeatability is {1000 * self.repeatability_m:.2f} mm; averaging leaves the flatness error."


def check_flatness(camera: Camera, burst: int = 64, progress: ProgressCallback = ignore_progress) -> Flatness:
    """Measure the sensor's flatness error over the whole image, from up to `burst` frames of a flat surface."""
    with _show_demo_wall(camera):
        frames = _iter_frames(camera, min(burst, len(camera)) if isinstance(camera, Sized) else burst, progress)
        first_frame = next(frames)
        statistics = _RegionStatistics(Region(0, 0, 1, 1), first_frame.depth.shape)
        for frame in itertools.chain([first_frame], frames):
            statistics.add_depth(frame, frame.depth)
    quality = statistics.accumulator.compute_quality()
    if quality.fill_rate < _MIN_FLATNESS_FILL_RATE:
        raise CaptureRejectedError(
            f"Only {quality.fill_rate:.0%} of the image has depth; expected {_MIN_FLATNESS_FILL_RATE:.0%}. "
            "Fill the view with a flat, matte surface."
        )
    if not quality.is_planar or quality.flatness_mm is None or quality.distance_m is None:
        raise CaptureRejectedError("This is not one flat surface. Fill the view with a bare wall or table.")
    noise_mm = quality.temporal_noise_mm
    repeatability_m = None if noise_mm is None else noise_mm / 1000 / math.sqrt(quality.frame_count)
    return Flatness(quality.flatness_mm / 1000, repeatability_m, quality.distance_m, quality.frame_count)


def _iter_frames(frames: Iterable[Frame], max_count: int | None, progress: ProgressCallback) -> Iterator[Frame]:
    """Yield from 1 to `max_count` frames, reporting progress. A camera's frozen stream is refused."""
    if max_count is not None and max_count < 1:
        raise InputError(f"The frame count is {max_count}; expected 1 or more.")
    is_live = isinstance(frames, Camera) and not isinstance(frames, Sized)
    if isinstance(frames, Sized):
        max_count = min(max_count or len(frames), len(frames))
    elif is_live:
        max_count = max_count or DEFAULT_FRAME_COUNT
    previous_depth = None
    for index, frame in enumerate(itertools.islice(frames, max_count)):
        is_repeated = previous_depth is not None and np.array_equal(frame.depth, previous_depth, equal_nan=True)
        if is_live and is_repeated and np.isfinite(frame.depth).any():
            raise CaptureRejectedError(
                f"The depth stream is frozen: frame {index} repeats the previous one exactly. "
                "Unplug the camera and plug it in again."
            )
        previous_depth = frame.depth
        yield frame
        progress(index + 1, max_count or 0)
    if previous_depth is None:
        raise InputError("There are no frames. Give at least one.")


@contextmanager
def _show_demo_wall(source: object) -> Iterator[None]:
    if not isinstance(source, DemoCamera):
        yield
        return
    source.show_wall()
    try:
        yield
    finally:
        source.show_table()
