"""Capturing a sample from a camera."""

import logging
from collections import deque
from collections.abc import Callable

import numpy as np

from egp3d.calibration.alignment import check_alignment
from egp3d.core.frame import Frame
from egp3d.datasets.sample import Sample, extract_object_clouds
from egp3d.drivers.camera import Camera
from egp3d.errors import EndOfStream, InputError
from egp3d.processing import burst_average
from egp3d.processing.burst_average import CaptureRejectedError
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress
from egp3d.utils.text import format_count

logger = logging.getLogger(__name__)

DEFAULT_BURST_FRAMES = 16
MIN_BURST_FRAMES = 8
MAX_BURST_FRAMES = 256
_MAX_SETTLING_FRAMES = 60  # frames that exposure gets to settle
_MAX_INTENSITY_CHANGE = 0.03  # within a burst, as a fraction
_MIN_TRUSTED_FRACTION = 0.8


def capture_sample(
    camera: Camera, segmenter: Callable[[Frame], Array] | None = None, burst: int = DEFAULT_BURST_FRAMES,
    progress: ProgressCallback = ignore_progress,
) -> Sample:  # fmt: skip
    """Average `burst` frames and keep the next one raw. `segmenter` replaces the automatic object mask."""
    depths, frame = _capture_stable_burst(camera, burst, progress)
    reference = burst_average.average_burst(depths)
    mask = (segmenter or ObjectSegmenter())(frame.with_depth(reference.depth))
    if not mask.any():
        raise CaptureRejectedError(
            "No object is seen. Stand one on the table, in the middle of the image, or click on it."
        )
    burst_average.check_static_scene([*depths, frame.depth], mask)
    sparse, dense = extract_object_clouds(frame, mask, reference.depth, reference.trusted)
    alignment = check_alignment(frame.with_depth(reference.depth))
    trusted_fraction = float(reference.trusted[mask].mean())
    flags = {
        "misaligned": alignment.verdict == "misaligned",
        "cut off": mask[[0, -1]].any() or mask[:, [0, -1]].any(),
        "flickering": trusted_fraction < _MIN_TRUSTED_FRACTION,
    }
    reference_metadata = {
        "method": burst_average.METHOD_DESCRIPTION,
        "frames": burst,
        "unit_m": max(5e-5, float(np.nanmax(reference.depth)) / 65535),
        "repeatability_m": reference.compute_repeatability_m(mask),
        "trusted_share": trusted_fraction,
    }
    metadata = {
        "camera": camera.name,
        "simulated": camera.simulated,
        "points": len(sparse),
        "flags": [name for name, raised in flags.items() if raised],
        "alignment": alignment.message,
        "reference": reference_metadata,
    }
    return Sample(frame, mask, reference.depth, reference.trusted, sparse, dense, metadata)


def set_demo_object(camera: Camera, name: str, view: int) -> None:
    """Make the demo camera show a view of the object `name`, or its default scene if `name` is empty."""
    if camera.simulated:
        from egp3d.drivers.demo import DemoCamera

        if isinstance(camera, DemoCamera):
            if name:
                camera.show_object(name, view)
            else:
                camera.show_table()


def _capture_stable_burst(camera: Camera, burst: int, progress: ProgressCallback) -> tuple[list[Array], Frame]:
    """Return the depth of `burst` consecutive frames with stable exposure and white balance, and the next frame."""
    if not MIN_BURST_FRAMES <= burst <= MAX_BURST_FRAMES:
        raise InputError(f"A burst cannot have {burst} frames. Use {MIN_BURST_FRAMES} to {MAX_BURST_FRAMES}.")
    depths: deque[Array] = deque(maxlen=burst + 1)
    intensities: deque[Array] = deque(maxlen=burst + 1)
    rig = None
    for frame_index in range(burst + 1 + _MAX_SETTLING_FRAMES):
        try:
            (frame,) = camera.burst(1)
        except EndOfStream:
            raise InputError(
                f"The source ended after {format_count(frame_index, 'frame')}; expected {burst + 1} consecutive "
                "frames with stable exposure. Use a camera or a longer recording."
            ) from None
        rig = rig or frame.rig
        if frame.rig != rig:
            raise CaptureRejectedError("The camera's mode or calibration changed during the burst. Try again.")
        depths.append(frame.depth)
        intensities.append(_compute_mean_intensities(frame))
        while (np.ptp(intensities, axis=0) > _MAX_INTENSITY_CHANGE * intensities[-1] + 1).any():
            depths.popleft()
            intensities.popleft()
        progress(len(depths), burst + 1)
        if len(depths) > burst:
            logger.debug("Exposure settled after %d frames", frame_index - burst)
            return list(depths)[:-1], frame
    raise CaptureRejectedError(
        "The exposure has not settled. Keep the light steady and stay out of view, or fix the exposure."
    )


def _compute_mean_intensities(frame: Frame) -> Array:
    """Return the mean red, green, blue and infrared intensity. The last is 0 without an infrared image."""
    infrared = 0 if frame.infrared is None else frame.infrared[::4, ::4].mean()
    return np.append(frame.color[::8, ::8].mean((0, 1)), infrared)
