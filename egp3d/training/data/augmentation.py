"""Turning exact tiles into what a real rig would deliver, freshly for every batch.

Everything is drawn on the tiles' device, without branching on values, so a CUDA graph can replay it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.core.colorization.projection import ColorProjection
from egp3d.geometry.lens import LensParameters
from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.guide_torch import sample_color, sample_guide
from egp3d.simulation.random_fields import ParameterSampler, blur_gaussian
from egp3d.simulation.sensor_families import Families, measure_depth

_RELIEF_COUNT = 3  # per tile that has any


class Batch(NamedTuple):
    depth: Tensor  # (B, 1, H, W) metres, 0 in holes
    guide: Tensor  # (B, 3 * rate, H, W), 0 to 255
    truth: Tensor  # (B, 1, sH, sW) metres, 0 where unknown
    observable: Tensor  # (B, 1, sH, sW); False on surfaces beyond the sensor's range
    tolerance: Tensor  # (B, 1, 1, 1) relative distance within which a point counts as on the surface


def sample_batch(tiles: dict[str, Tensor], indices: Tensor, size: int, config: NetworkConfig, fisheye: bool) -> Batch:
    """Crop the tiles at `indices` to `size` true pixels a side, and measure each with a random sensor."""
    tiles = {name: array.index_select(0, indices) for name, array in tiles.items()}
    truth = tiles["depth"][:, None]
    rays = F.interpolate(tiles["rays"], truth.shape[-2:], mode="bilinear", align_corners=True)
    truth, rays = crop_and_mirror(torch.cat([truth, rays], 1), size).split([1, 2], 1)
    random = ParameterSampler(truth)
    families = Families.sample(random)

    image = tiles["color"].float()
    color = sample_color(truth.clamp(min=1e-3), rays, image, _unpack_view(tiles["view"]), fisheye)
    albedo = (color * torch.rand_like(color[..., :1, :1]).softmax(1)).sum(1, keepdim=True) / 255 + 0.04
    spacing = random.sample_log_uniform(0.1, 0.7)
    truth = torch.where(
        families.cutout, ((truth.log() / spacing + random.sample_uniform()).floor() * spacing).exp(), truth
    )
    truth = _add_relief(truth, config.scale, random)
    measurement = measure_depth(truth, albedo, config.scale, families)

    view = _misalign(_unpack_view(tiles["view"]), config.scale, families, random)
    image = _augment_color(image, config.scale, families, random)
    guide = sample_guide(measurement.depth, rays, image, view, fisheye, config.guide_radii)
    return Batch(measurement.depth, guide, truth, measurement.observable, measurement.tolerance)


def crop_and_mirror(planes: Tensor, size: int, step: int = 1) -> Tensor:
    """Crop at multiples of `step`, then flip and transpose. Rays move with their depth, so the color follows."""
    random = ParameterSampler(planes)
    side = planes.shape[-1]
    for axis in (-2, -1):
        start = random.sample_uniform(0, side - size + 0.999).long() // step * step
        indices = torch.arange(size, device=planes.device) + start
        indices = torch.where(random.sample_bernoulli(0.5), indices, side - 1 - indices)
        shape = list(planes.shape)
        shape[axis] = size
        planes = planes.gather(axis, (indices if axis == -1 else indices.mT).expand(shape))
    return torch.where(random.sample_bernoulli(0.5), planes, planes.mT).contiguous()


def _add_relief(truth: Tensor, scale: int, random: ParameterSampler) -> Tensor:
    """Emboss shallow ridges and grooves that the color image does not show, so that smoothing learns to keep them."""
    axis = (torch.arange(truth.shape[-1], device=truth.device) + 0.5 - truth.shape[-1] / 2) / scale
    radius = truth.shape[-1] / scale / 2
    has_relief = random.sample_bernoulli(0.3)
    for _ in range(_RELIEF_COUNT):
        angle = random.sample_uniform(0, 4)
        angle = torch.where(random.sample_bernoulli(0.4), angle.floor(), angle) * (math.pi / 2)
        across = axis * angle.cos() + axis[:, None] * angle.sin() - random.sample_uniform(-0.8, 0.8) * radius
        along = axis[:, None] * angle.cos() - axis * angle.sin() - random.sample_uniform(-0.5, 0.5) * radius
        across = across + along**2 * random.sample_bernoulli(0.3) * random.sample_uniform(-0.02, 0.02)
        half_width = random.sample_log_uniform(1, 7)
        inset = torch.minimum(half_width - across.abs(), random.sample_log_uniform(0.3, 4) * radius - along.abs())
        profile = (inset / (half_width * random.sample_log_uniform(0.08, 1.2)) + 0.5).clamp(0, 1)
        height = random.sample_log_uniform(0.0015, 0.012) * torch.where(random.sample_bernoulli(0.65), -1, 1)
        truth = truth * (1 + profile * height * (has_relief & random.sample_bernoulli(0.7)))
    return truth


def _unpack_view(columns: Tensor) -> ColorProjection:
    """Read the (B, 31) `view` array of tiles."""
    values = columns.T[..., None, None]
    return ColorProjection(tuple(values[:12]), LensParameters(*values[12:27]), *values[27:])


def _misalign(view: ColorProjection, scale: int, families: Families, random: ParameterSampler) -> ColorProjection:
    """Most rigs are well calibrated, some are a sensor pixel out, and a few are far out."""
    error_px = random.sample_log_uniform(0.02, 0.25)
    is_real = families.tof | families.stereo
    error_px = torch.where(
        is_real & random.sample_bernoulli(0.45), random.sample_log_uniform(0.1, 1.0) * scale, error_px
    )
    is_far_out = random.sample_bernoulli(0.02) | (is_real & random.sample_bernoulli(0.12))
    error_px = torch.where(is_far_out, random.sample_log_uniform(1, 5) * scale, error_px)[:, 0]
    x, y = (center + error_px * torch.randn_like(error_px) for center in (view.lens.cx, view.lens.cy))
    return view._replace(lens=view.lens._replace(cx=x, cy=y))


def _augment_color(image: Tensor, scale: int, families: Families, random: ParameterSampler) -> Tensor:
    """Vary hue, saturation, exposure, noise and sharpness. Some images become gray, and a few blank."""
    color = image / 255
    color = torch.where(random.sample_bernoulli(0.3), color.roll(1, 1), color)
    gray = color.mean(1, keepdim=True)
    color = gray + (color - gray) * random.sample_uniform(0.4, 1.4) * random.sample_bernoulli(0.92)
    color = color.clamp(min=0) ** random.sample_log_uniform(0.7, 1.45)
    color = color * torch.where(
        random.sample_bernoulli(0.15), random.sample_log_uniform(0.1, 0.7), random.sample_uniform(0.7, 1.4)
    )
    noise = torch.where(
        random.sample_bernoulli(0.08), random.sample_log_uniform(0.015, 0.12), random.sample_log_uniform(0.001, 0.015)
    )
    color = color + (torch.randn_like(color) * random.sample_uniform() + torch.randn_like(gray)) * noise
    # The color camera may have fewer pixels than the output grid.
    is_soft = ((families.tof | families.stereo) & random.sample_bernoulli(0.65)) | random.sample_bernoulli(0.12)
    color = blur_gaussian(color, is_soft * random.sample_uniform(0.15, 0.6) * scale)
    is_blank = random.sample_bernoulli(0.03) | (families.cutout & random.sample_bernoulli(0.5))
    return (torch.where(is_blank, random.sample_uniform(-0.3, 1), color).clamp(0, 1) * 255).round()
