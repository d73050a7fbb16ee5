"""Preparing a frame for the preview: temporal filtering, cropping to the object, and binning for a slow model."""

import logging
import statistics
from collections import deque
from dataclasses import dataclass, field

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.models.base import Upsampler
from egp3d.models.masked_upsampling import upsample_object
from egp3d.processing.segmentation import ObjectSegmenter, get_bounding_box
from egp3d.processing.temporal_filter import TemporalFilter
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_MIN_BINNED_WIDTH_PX = 300
_MAX_FRAME_PERIODS = 1.5  # a longer median duration per frame doubles the binning
_CROP_MARGIN_PX = 12
_CROP_STEP_PX = 32
_MAX_CACHED_CLOUDS = 4


@dataclass(frozen=True)
class PreviewOptions:
    rate: int = 4
    near_m: float = 0.05
    far_m: float = 20.0
    flying_pixel_filter: bool = True  # applies to the sensor's cloud only
    isolate_object: bool = False
    temporal_filter: bool = True
    fill_holes: bool = False


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    """The input of every method for one frame. It caches their outputs, so switching back to one is immediate."""

    frame: Frame  # binned or cropped; the clouds lie on multiples of its grid
    model_input: Frame  # `frame` after the temporal filter
    object_mask: Array | None
    options: PreviewOptions
    binning: int
    sensor: PointCloud
    _clouds: dict[Upsampler, PointCloud] = field(default_factory=dict)

    def get_cached_cloud(self, model: Upsampler) -> PointCloud | None:
        return self._clouds.get(model)

    def upsample(self, model: Upsampler, progress: ProgressCallback = ignore_progress) -> PointCloud:
        cloud = self.get_cached_cloud(model)
        if cloud is not None:
            return cloud
        if self.object_mask is None:
            cloud = model.upsample(self.model_input, self.options.rate, progress=progress)
        else:
            cloud = upsample_object(model, self.model_input, self.object_mask, self.options.rate, progress)
        if self.options.fill_holes and model.uses_grid:
            from egp3d.processing.hole_filling import fill_holes  # SciPy is slow to import

            cloud = fill_holes(cloud, self.model_input)
        self._clouds[model] = cloud
        for evicted_model in list(self._clouds)[:-_MAX_CACHED_CLOUDS]:
            self._clouds.pop(evicted_model, None)
        return cloud


class Preview:
    """The state that carries over from one frame of a source to the next."""

    def __init__(self, segmenter: ObjectSegmenter) -> None:
        self._segmenter = segmenter
        self._temporal_filter = TemporalFilter()
        self._configuration: object = None
        self._crop: tuple[slice, slice] | None = None
        self._binning = 1
        self._durations_s: deque[float] = deque(maxlen=5)

    def prepare(self, frame: Frame, options: PreviewOptions, is_streaming: bool) -> PreparedFrame:
        """A frame that is not streaming from a camera is neither binned nor filtered over time."""
        if (options, frame.rig) != self._configuration:
            self._configuration = options, frame.rig
            self._crop = None
            self.reset_binning()
        binning = self._binning if is_streaming else 1
        frame = frame.binned(binning)
        model_input = self._temporal_filter(frame) if options.temporal_filter and is_streaming else frame
        mask = None
        if options.isolate_object:
            mask = self._segmenter(model_input)
            crop = self._update_crop(mask)
            frame = frame.crop(*crop)
            model_input = model_input.crop(*crop)
            mask = mask[crop]
        sensor = PointCloud.from_frame(frame, options.flying_pixel_filter)
        if mask is not None:
            sensor = sensor.only(mask)
        return PreparedFrame(frame, model_input, mask, options, binning, sensor)

    def update_binning(self, prepared: PreparedFrame, duration_s: float, camera_fps: float) -> None:
        """Record how long a streaming frame took. Double the binning if the last few were too slow for the camera."""
        if prepared.options.isolate_object:
            return
        self._durations_s.append(duration_s)
        if len(self._durations_s) != self._durations_s.maxlen:
            return
        is_too_slow = statistics.median(self._durations_s) * camera_fps > _MAX_FRAME_PERIODS
        if is_too_slow and prepared.frame.rig.depth.width // 2 >= _MIN_BINNED_WIDTH_PX:
            self._binning *= 2
            self._durations_s.clear()
            logger.info("Binning the preview by %d to keep up with %.0f fps", self._binning, camera_fps)

    def reset_binning(self) -> None:
        self._binning = 1
        self._durations_s.clear()

    def _update_crop(self, mask: Array) -> tuple[slice, slice]:
        """Keep the previous rows and columns while the object fits, because a new size makes the model recompile."""
        tight_crop = get_bounding_box(mask, _CROP_MARGIN_PX, _CROP_STEP_PX)
        crop = self._crop
        if crop is None or mask[crop].sum() < mask.sum() or mask[crop].size > 3 * mask[tight_crop].size:
            crop = self._crop = tight_crop
        return crop
