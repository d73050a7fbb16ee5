"""Long jobs that return a pair of clouds to compare."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.datasets.dataset import DatasetEntry, describe_entry
from egp3d.datasets.sample import read_clouds
from egp3d.errors import InputError
from egp3d.io.point_cloud_reader import read_cloud
from egp3d.models.registry import load_point_model
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback


class HullOverlay(NamedTuple):
    """The colour image, and (N, 2) x and y coordinates in it."""

    image: Array
    edges: Array
    sensor_hull: Array
    fitted_hull: Array


class CloudPair(NamedTuple):
    clouds: dict[str, PointCloud]  # by title; the sparse one first
    note: str = ""
    outline: HullOverlay | None = None


def upsample_cloud_file(path: Path, rate: int, progress: ProgressCallback) -> CloudPair:
    cloud = read_cloud(path)
    dense = load_point_model("eva").upsample(cloud, rate, progress=progress)
    return CloudPair({"File": cloud, "Upsampled by eva": dense}, "The unit and axes are the file's own.")


def fit_field_to_object(frame: Frame, segmenter: ObjectSegmenter, rate: int, progress: ProgressCallback) -> CloudPair:
    from egp3d.geometry.concave_hull import compute_concave_hull
    from egp3d.models.points.outline_edges import find_outline_edges

    mask = segmenter(frame)
    if not mask.any():
        raise InputError("No object stands clear of its background. Click one in the small depth image, and try again.")
    frame = frame.only(mask)
    sensor = PointCloud.from_frame(frame)
    dense = load_point_model("field").upsample(frame, rate, progress=progress)
    clouds = {"Sensor": sensor, "Fitted by field": dense}
    sensor_hull, edges = find_outline_edges(frame, sensor.points)
    if not len(edges):
        return CloudPair(clouds, "The object's boundary has no colour edges to guide the fit.")
    pixels = frame.rig.project_to_color(dense.points)
    pixels = pixels[~np.isnan(pixels[:, 0])]
    overlay = HullOverlay(frame.color, edges, sensor_hull, pixels[compute_concave_hull(pixels)])
    note = "Pink: the colour edges that guide the fit. Blue: the sensor's hull. Green: the fitted hull."
    return CloudPair(clouds, note, overlay)


def load_sample_clouds(entry: DatasetEntry, rate: int, progress: ProgressCallback) -> CloudPair:
    sparse, dense = read_clouds(entry.directory)
    return CloudPair({"Sparse input": sparse, "Dense reference": dense}, describe_entry(entry))
