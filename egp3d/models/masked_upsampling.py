"""Super-resolving one object in a frame."""

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.geometry.morphology import dilate
from egp3d.models.base import Upsampler
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress

_SURFACE_TOLERANCE = 0.012  # relative to depth


def upsample_object(
    model: Upsampler, frame: Frame, mask: Array, rate: int, progress: ProgressCallback = ignore_progress
) -> PointCloud:
    """Upsample the object at the (H, W) boolean `mask`.

    A grid model sees the background too, since an edge lies between the two.
    """
    if not model.uses_grid:
        return model.upsample(frame.only(mask), rate, progress=progress)
    cloud = model.upsample(frame, rate, progress=progress)
    assert cloud.mask is not None
    object_depth = np.where(mask, frame.depth, np.nan)
    max_depth = dilate(np.nan_to_num(object_depth), 1)
    max_inverse_depth = dilate(np.nan_to_num(1 / object_depth), 1)
    background_depth = np.where(mask, np.nan, frame.depth)
    max_depth, max_inverse_depth, background_depth = (
        cv2.resize(image, cloud.mask.shape[::-1], interpolation=cv2.INTER_NEAREST)
        for image in (max_depth, max_inverse_depth, background_depth)
    )
    # A point belongs to the object if it lies in the object's local depth range, and not on the background there.
    depth = cloud.to_depth_image()
    is_in_range = (depth < max_depth * (1 + _SURFACE_TOLERANCE)) & (depth * max_inverse_depth > 1 - _SURFACE_TOLERANCE)
    is_background = np.abs(depth - background_depth) < _SURFACE_TOLERANCE * depth
    return cloud.only(is_in_range & ~is_background)
