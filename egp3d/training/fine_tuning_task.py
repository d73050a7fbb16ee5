"""Training a grid model on a dataset: from the sensor's own frames, at their own size, to their reference."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.core.colorization.projection import make_color_projection
from egp3d.datasets.dataset import Dataset, DatasetEntry
from egp3d.errors import InputError
from egp3d.geometry.morphology_torch import dilate, erode
from egp3d.models.live.config import SCALES
from egp3d.models.live.guide_torch import sample_guide
from egp3d.models.live.weights import Weights
from egp3d.simulation.sensor_families import MIN_TOLERANCE
from egp3d.training.data.augmentation import Batch, crop_and_mirror
from egp3d.training.data.tiles import make_tiles
from egp3d.training.grid_task import GridTask
from egp3d.utils.arrays import subsample_indices
from egp3d.utils.progress import ProgressCallback, ignore_progress

_WINDOW_SIZE_PX = 128  # depth pixels kept around each object
_MAX_SAMPLE_COUNT = 600
_SYNTHETIC_TILE_COUNT = 128
_MAX_SCALE = max(SCALES.values())


class _Window(NamedTuple):
    """The part of a sample around its object, n depth pixels wide. Zero marks missing depth."""

    depths: Tensor  # (2, n, n), raw and reference
    guide: Tensor  # the color guide at the largest scale
    fine_references: dict[int, Tensor]  # (1, scale * n, scale * n) by scale; only a scan has them


def get_training_entries(dataset: Dataset) -> list[DatasetEntry]:
    if not (entries := [entry for entry in dataset.entries() if entry.split == "train"]):
        raise InputError(f"{dataset.path} has no training samples. Capture a few objects first.")
    return entries


def compute_fingerprint(entries: Sequence[DatasetEntry], weights: bytes = b"") -> str:
    return hashlib.sha256(" ".join(entry.id for entry in entries).encode() + weights).hexdigest()[:8]


class FineTuningTask(GridTask):
    """A burst's reference cannot show where an edge lies within a pixel. So half of each batch is rendered scenes,
    which keep the edges sharp, and half of those get the camera's own noise.
    """

    supports_cuda_graph = False

    def __init__(
        self,
        dataset: Dataset,
        start_from: Weights,
        progress: ProgressCallback = ignore_progress,
        rate: int | None = None,
    ) -> None:
        config = start_from[min(start_from)].config
        entries = get_training_entries(dataset)
        indices = subsample_indices(len(entries), _MAX_SAMPLE_COUNT)
        total = len(indices) + _SYNTHETIC_TILE_COUNT
        windows = []
        for index in indices:
            windows.append(_load_window(entries[index], config.guide_radii))
            progress(len(windows), total)
        tiles = make_tiles(_SYNTHETIC_TILE_COUNT, 0, (), lambda done: progress(len(windows) + done, total), False)
        super().__init__(config.architecture, tiles, start_from, rate)
        self.identity["samples"] = compute_fingerprint(entries)
        self._depths = torch.stack([window.depths for window in windows])
        self._guides = torch.stack([window.guide for window in windows])
        self._fine_references = [window.fine_references for window in windows]

    def sample_batch(self, rate: int) -> Batch:
        simulated = super().sample_batch(rate)
        captured, residual = self._sample_captured_batch(SCALES[rate])
        residual = residual * (torch.rand_like(simulated.tolerance) < 0.5)
        tolerance = torch.hypot(simulated.tolerance, _get_noise_tolerance(residual))
        simulated = simulated._replace(depth=simulated.depth * residual.exp(), tolerance=tolerance)
        half = self._config.batch // 2
        pairs = zip(captured, simulated, strict=True)
        return Batch._make(torch.cat([first[:half], second[half:]]) for first, second in pairs)

    def _sample_captured_batch(self, scale: int) -> tuple[Batch, Tensor]:
        """Return crops of the dataset's frames, and their noise as a difference in log depth."""
        indices = torch.randint(len(self._depths), (self._config.batch,))
        guide = F.avg_pool2d(self._guides[indices].float(), _MAX_SCALE // scale)
        missing = torch.zeros_like(guide[0, :1])
        fine = torch.stack([self._fine_references[index].get(scale, missing) for index in indices.tolist()])
        planes = torch.cat([F.interpolate(self._depths[indices], scale_factor=float(scale)), guide, fine], 1)
        planes = crop_and_mirror(planes.to(self._context.device), self._config.size, scale)
        depths, guide, fine = planes.split([2, 3, 1], 1)
        depth, reference = depths[..., ::scale, ::scale].split(1, 1)
        log_reference = reference.clamp(min=1e-6).log()
        residual = (depth.clamp(min=1e-6).log() - log_reference).clamp(-0.05, 0.05) * ((depth > 0) & (reference > 0))
        is_smooth = (dilate(log_reference, 1) - erode(log_reference, 1) < 0.03) & (reference > 0)
        truth = F.interpolate(log_reference, scale_factor=float(scale), mode="bilinear").exp()
        truth *= F.interpolate(F.pad(is_smooth[..., 1:-1, 1:-1].float(), (1, 1, 1, 1)), scale_factor=float(scale))
        truth = torch.where(fine > 0, fine, truth)
        tolerance = _get_noise_tolerance(residual).clamp(min=MIN_TOLERANCE)
        return Batch(depth, F.pixel_unshuffle(guide, scale), truth, truth > 0, tolerance), residual


def _get_noise_tolerance(residual: Tensor) -> Tensor:
    return 2.5 * residual.std((2, 3), keepdim=True)


def _load_window(entry: DatasetEntry, guide_radii: Sequence[int]) -> _Window:
    sample = entry.load()
    center = np.array([axis.mean() for axis in np.nonzero(sample.mask)])
    corner = (center - _WINDOW_SIZE_PX / 2).clip(0, np.maximum(np.array(sample.mask.shape) - _WINDOW_SIZE_PX, 0))
    rows, columns = (slice(start, start + _WINDOW_SIZE_PX) for start in corner.astype(int).tolist())
    frame = sample.frame.crop(rows, columns)
    reference = np.where(sample.trusted, sample.reference, 0)[rows, columns]
    depths = torch.tensor(np.stack([frame.depth, reference])).nan_to_num()
    rays = torch.tensor(frame.rig.depth.upscale(_MAX_SCALE).get_rays())
    image = torch.tensor(frame.color).permute(2, 0, 1)
    projection = make_color_projection(frame.rig)
    fisheye = frame.rig.color.lens == "fisheye"
    guide = sample_guide(depths[None, :1], rays[None], image[None], projection, fisheye, guide_radii)
    padding = 0, _WINDOW_SIZE_PX - depths.shape[2], 0, _WINDOW_SIZE_PX - depths.shape[1]
    fine_references = {}
    for scale in SCALES.values():
        if (fine := sample.get_fine_reference(scale)) is not None:
            fine = fine[tuple(slice(scale * span.start, scale * span.stop) for span in (rows, columns))]
            fine_tensor = torch.tensor(fine[None], dtype=torch.float32).nan_to_num()
            fine_references[scale] = F.pad(fine_tensor, [scale * size for size in padding])
    guide = F.pixel_shuffle(F.pad(guide, padding), _MAX_SCALE)[0].byte()
    return _Window(F.pad(depths, padding), guide, fine_references)
