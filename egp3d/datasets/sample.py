"""One sample of an object, and its files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egp3d.core.depth_encoding import decode_depth, encode_depth
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.core.rig import MAX_DEPTH_PIXELS
from egp3d.errors import InputError
from egp3d.io.frame_directory import encode_frame_files, read_frame
from egp3d.io.images import encode_png, read_depth, read_image
from egp3d.io.point_cloud_reader import read_cloud
from egp3d.processing.burst_average import CaptureRejectedError
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors

MIN_SPARSE_POINTS = 256
MAX_SPARSE_POINTS = 2048
DENSE_RATIO = 4
THUMBNAIL_SIZE_PX = 128
_MAX_SURFACE_STEP = 0.015  # relative to depth


@dataclass(frozen=True, eq=False)
class Sample:
    """One view of an object. Its images are (H, W), on the frame's depth grid."""

    frame: Frame  # one raw frame, which is no part of the reference
    mask: Array  # the object, on the depth grid
    reference: Array  # depth in metres
    trusted: Array
    sparse: PointCloud
    dense: PointCloud
    metadata: Mapping[str, Any]  # how it was made
    # From a scan only: `reference` and `trusted` on a grid enlarged metadata["reference"]["scale"] times.
    fine_reference: Array | None = None
    fine_trusted: Array | None = None

    def get_fine_reference(self, scale: int) -> Array | None:
        """Return trusted depth on the grid enlarged `scale` times, NaN elsewhere; None if the sample has none as fine.

        A pixel that would average across a depth edge is NaN.
        """
        height, width = (side * scale for side in self.mask.shape)
        if self.fine_reference is None or self.fine_trusted is None or len(self.fine_reference) % height:
            return None
        step = len(self.fine_reference) // height
        depth = np.where(self.fine_trusted, self.fine_reference, np.nan)
        blocks = depth.reshape(height, step, width, step).transpose(1, 3, 0, 2).reshape(-1, height, width)
        mean = blocks.mean(0)
        return np.where(np.ptp(blocks, axis=0) < _MAX_SURFACE_STEP * mean, mean, np.nan)

    def write(self, directory: Path) -> None:
        """Create `directory` with the sample's files. It is then also a frame directory."""
        directory.mkdir()
        unit_m = float(self.metadata["reference"]["unit_m"])
        files = encode_frame_files(self.frame) | {
            "thumbnail.jpg": cv2.imencode(".jpg", self._render_thumbnail())[1].tobytes(),
            "reference.png": encode_png(encode_depth(self.reference, unit_m)),
            "mask.png": encode_png(self.mask.astype(np.uint8) * 255),
            "trusted.png": encode_png(self.trusted.astype(np.uint8) * 255),
        }
        if self.fine_reference is not None and self.fine_trusted is not None:
            files["fine_reference.png"] = encode_png(encode_depth(self.fine_reference, unit_m))
            files["fine_trusted.png"] = encode_png(self.fine_trusted.astype(np.uint8) * 255)
        for name, data in files.items():
            (directory / name).write_bytes(data)
        self.sparse.save(directory / "sparse.ply")
        self.dense.save(directory / "dense.ply")

    @classmethod
    def read(cls, directory: Path, metadata: Mapping[str, Any]) -> "Sample":
        """Read the files that `write` created. `metadata` is the content of sample.json."""
        frame = read_frame(directory)
        raw = read_depth(directory / "reference.png")
        mask, trusted = (read_image(directory / f"{name}.png", MAX_DEPTH_PIXELS) > 0 for name in ("mask", "trusted"))
        with add_path_to_errors(directory):
            if not frame.depth.shape == raw.shape == mask.shape == trusted.shape:
                raise InputError("The images differ in size. Run `egp3d dataset verify`.")
        reference = np.where(raw > 0, decode_depth(raw, metadata["reference"]["unit_m"]), np.nan)
        sample = cls(frame, mask, reference, trusted, *read_clouds(directory), metadata)
        return sample._read_fine_reference(directory) if "scale" in metadata["reference"] else sample

    def _read_fine_reference(self, directory: Path) -> "Sample":
        reference = self.metadata["reference"]
        raw, trusted = (
            read_image(directory / f"fine_{name}.png", 4 * MAX_DEPTH_PIXELS) for name in ("reference", "trusted")
        )
        with add_path_to_errors(directory):
            if not raw.shape == trusted.shape == tuple(side * reference["scale"] for side in self.mask.shape):
                raise InputError("The fine reference has the wrong size. Run `egp3d dataset verify`.")
        depth = np.where(raw > 0, decode_depth(raw, reference["unit_m"]), np.nan)
        return replace(self, fine_reference=depth, fine_trusted=trusted > 0)

    def _render_thumbnail(self) -> Array:
        pixels = self.frame.rig.project_to_color(self.dense.points)
        pixels = pixels[np.isfinite(pixels[:, 0])]
        if not len(pixels):
            pixels = np.zeros((1, 2))
        side = max(round(1.25 * np.ptp(pixels, axis=0).max()), 16)
        center = (pixels.min(0) + pixels.max(0)) / 2
        crop = cv2.getRectSubPix(self.frame.color, (min(side, 4000),) * 2, center.tolist())
        return cv2.resize(crop, (THUMBNAIL_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)[..., ::-1]


def read_clouds(directory: Path) -> tuple[PointCloud, PointCloud]:
    """Return a sample's sparse and dense clouds, in metres in the depth camera."""
    sparse, dense = (replace(read_cloud(directory / f"{name}.ply"), origin=None) for name in ("sparse", "dense"))
    return sparse, dense


def count_sparse_points(pixels: int) -> int:
    """Return the size of the sparse cloud of an object with `pixels` trusted pixels."""
    return min(pixels // DENSE_RATIO, MAX_SPARSE_POINTS)


def extract_object_clouds(frame: Frame, mask: Array, reference: Array, trusted: Array) -> tuple[PointCloud, PointCloud]:
    """Return a sparse cloud from `frame`, and one `DENSE_RATIO` times as large from `reference`. No point repeats."""
    sensor_cloud = PointCloud.from_frame(frame).only(mask)
    reference_cloud = PointCloud.from_frame(frame.with_depth(reference), filtered=False).only(mask & trusted)
    count = min(count_sparse_points(len(reference_cloud)), len(sensor_cloud))
    if count < MIN_SPARSE_POINTS:
        raise CaptureRejectedError(
            f"The object gives {count} sparse points, and one patch needs {MIN_SPARSE_POINTS}. Move closer."
        )
    return _bin_points(sensor_cloud, count), _bin_points(reference_cloud, DENSE_RATIO * count)


def _bin_points(cloud: PointCloud, count: int) -> PointCloud:
    """Return the mean point of each of `count` square image bins, never averaging across a depth edge."""
    points = cloud.points.astype(float)
    rays = points[:, :2] / points[:, 2:]
    bin_indices = np.arange(len(points))
    rays -= rays.min(0)
    low, high = rays.max() * np.array([1e-4, 1.0])
    for _ in range(14):  # bisect for the largest bin size that gives enough bins
        size = np.sqrt(low * high)
        candidate_indices = np.unique((rays // size).astype(np.int64) @ (1, 1 << 16), return_inverse=True)[1]
        if candidate_indices.max() + 1 >= count:
            low = size
            bin_indices = candidate_indices
        else:
            high = size
    bin_sizes = np.bincount(bin_indices)
    median_indices = np.lexsort((points[:, 2], bin_indices))[bin_sizes.cumsum() - bin_sizes + bin_sizes // 2]
    is_same_surface = np.abs(points[:, 2] / points[median_indices[bin_indices], 2] - 1) < _MAX_SURFACE_STEP
    selected_bins = np.sort(np.argsort(-bin_sizes - np.random.default_rng(0).random(len(bin_sizes)))[:count])
    means = (
        np.column_stack([np.bincount(bin_indices, axis * is_same_surface) for axis in points.T])
        / np.bincount(bin_indices, is_same_surface)[:, None]
    )
    return PointCloud(
        means[selected_bins], None if cloud.colors is None else cloud.colors[median_indices[selected_bins]]
    )
