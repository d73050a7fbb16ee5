"""Five families of depth sensor, simulated in torch from exact depth. Each tile draws its own sensor.

    exact    binned without noise, or flat cut-outs
    simple   mixed pixels, white noise and random dropouts
    tof      adds a point spread function, correlated noise, albedo bias, saturation and a flying-pixel filter
    stereo   ragged and fattened edges, correlated noise, disparity steps and shadows; also structured light
    phone    low-pass or inpainted depth with displaced edges and no holes

Depth is handled as its logarithm, so noise and steps are relative to the range.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.geometry.morphology_torch import dilate, erode
from egp3d.simulation.random_fields import ParameterSampler, blur_gaussian, sample_field
from egp3d.utils.arrays import Array

FAMILY_PROBABILITIES = {"exact": 0.17, "simple": 0.25, "tof": 0.2, "stereo": 0.21, "phone": 0.17}
MIN_TOLERANCE = 0.005
_INVALID = 100.0  # beyond any log depth
_MAX_SHADOW_PX = 20


class Families(NamedTuple):
    """Which family each tile belongs to, as (B, 1, 1, 1) booleans."""

    exact: Tensor
    simple: Tensor
    tof: Tensor
    stereo: Tensor
    phone: Tensor
    cutout: Tensor  # a subset of `exact`
    inpainted: Tensor  # a subset of `phone`

    @classmethod
    def sample(cls, random: ParameterSampler, name: str | None = None) -> Self:
        """Draw each tile's family, or give all tiles the family `name`."""
        draw, start, members = random.sample_uniform(), 0.0, []
        for family, probability in FAMILY_PROBABILITIES.items():
            weight = probability if name is None else float(family == name)
            members.append((draw >= start) & (draw < start + weight))
            start += weight
        exact, simple, tof, stereo, phone = members
        cutout = exact & random.sample_bernoulli(0.22 if name is None else 0)
        return cls(exact, simple, tof, stereo, phone, cutout, phone & random.sample_bernoulli(0.3))


class Measurement(NamedTuple):
    depth: Tensor  # (B, 1, H, W) metres, 0 in holes
    observable: Tensor  # (B, 1, sH, sW); False on surfaces beyond the sensor's range
    tolerance: Tensor  # (B, 1, 1, 1) relative distance within which a point counts as on the surface


class _Optics(NamedTuple):
    """What each sensor pixel receives, before noise."""

    log_depth: Tensor
    unmixed: Tensor  # log depth of one surface in the pixel
    coverage: Tensor  # fraction of the pixel that returns light
    spread: Tensor  # range of the true log depths in the pixel


def measure_depth(
    truth: Tensor, albedo: Tensor, scale: int, families: Families, limit_range: bool = True
) -> Measurement:
    """Measure square (B, 1, sH, sW) `truth`, in metres with 0 where unknown, with pixels `scale` times as wide.

    `albedo` has the shape of `truth` and is positive. With `limit_range`, some sensors miss the farther surfaces.
    """
    random = ParameterSampler(truth)
    has_truth = truth > 0
    log_truth = truth.clamp(min=1e-6).log()
    mean = (log_truth * has_truth).sum((2, 3), keepdim=True) / has_truth.sum((2, 3), keepdim=True).clamp(min=1)
    deviation = ((log_truth - mean) * has_truth).std((2, 3), keepdim=True)
    is_limited = ~families.phone & (random.sample_bernoulli(0.13) | (families.cutout & random.sample_bernoulli(0.2)))
    observable = has_truth & (
        log_truth < mean + random.sample_uniform(-0.2, 1.2) * deviation + _INVALID * ~(is_limited & limit_range)
    )

    optics = _simulate_optics(
        _displace_edges(truth * observable, scale, families, random), albedo, scale, families, random
    )
    reflectance = F.avg_pool2d(albedo, scale)
    reflectance = (reflectance / reflectance.mean((2, 3), keepdim=True)).clamp(0.1, 3)
    log_depth, tolerance = _add_noise(optics.log_depth - mean, reflectance, families, random)
    ragged = sample_field(log_depth, random.sample_log_uniform(0.4, 3))
    is_lost = _find_holes(log_depth, optics, reflectance, ragged, families, random)

    weight = ~is_lost * (ragged * random.sample_uniform(0, 1.5)).exp() + 1e-7 * (optics.coverage > 0) + 1e-20
    sums = blur_gaussian(torch.cat([log_depth * weight, weight], 1), random.sample_uniform(0.8, 2.5))
    log_depth = torch.where(families.inpainted & is_lost & (optics.coverage > 0), sums[:, :1] / sums[:, 1:], log_depth)
    is_lost &= ~families.phone | (optics.coverage < 0.5)
    log_depth, step = _quantize(log_depth, families, random)
    tolerance = (tolerance + 0.5 * step + 0.012 * families.phone).clamp(min=MIN_TOLERANCE)
    return Measurement(torch.where(is_lost, 0, (log_depth + mean).exp()), observable, tolerance)


def measure_image(truth: Array, albedo: Array, scale: int, family: str, seed: int) -> Array:
    """Measure one square (sH, sW) image with a sensor of `family` that `seed` selects. Holes are NaN in both."""
    truth_tensor, albedo_tensor = (torch.tensor(image)[None, None] for image in (truth, albedo))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        families = Families.sample(ParameterSampler(truth_tensor), family)
        truth_tensor = truth_tensor.nan_to_num(posinf=0)
        depth = measure_depth(truth_tensor, albedo_tensor + 0.04, scale, families, limit_range=False).depth
    return np.where(depth[0, 0] > 0, depth[0, 0], np.nan)


def _displace_edges(truth: Tensor, scale: int, families: Families, random: ParameterSampler) -> Tensor:
    """Resample `truth` through a random displacement field, which makes its edges ragged."""
    coarse = truth[..., ::scale, ::scale]
    amplitude_px = families.stereo * random.sample_log_uniform(0.25, 1.6) + families.tof * random.sample_uniform(0, 0.3)
    amplitude_px = amplitude_px + families.phone * random.sample_log_uniform(0.15, 1.5)
    length_px = torch.where(families.phone, random.sample_log_uniform(2.5, 14), random.sample_log_uniform(0.8, 5))
    flow = sample_field(coarse, length_px, 2) * amplitude_px * (2 / coarse.shape[-1])
    flow = F.interpolate(flow, scale_factor=float(scale), mode="bilinear")
    axis = (torch.arange(truth.shape[-1], device=truth.device) + 0.5) * (2 / truth.shape[-1]) - 1
    grid = torch.stack([flow[:, 0] + axis, flow[:, 1] + axis[:, None]], -1)
    return F.grid_sample(truth, grid, "nearest", "border", align_corners=False)


def _simulate_optics(
    surface: Tensor, albedo: Tensor, scale: int, families: Families, random: ParameterSampler
) -> _Optics:
    tof, phone = families.tof, families.phone
    returns = surface > 0
    surface = torch.where(returns, surface, 1)
    log_depth = surface.log()

    # A mixed pixel weights its surfaces by the light that each returns. Depth stands in for a surface's identity.
    waves = [(log_depth * random.sample_log_uniform(3, 40) + random.sample_uniform(0, 7)).sin() for _ in range(2)]
    light = ((waves[0] + waves[1]) * random.sample_uniform(0, 0.7) - 2 * log_depth).exp()
    light = light * albedo ** (tof * random.sample_uniform(0, 1.3))
    is_averaged = phone | (families.exact & random.sample_bernoulli(0.8)) | random.sample_bernoulli(0.06)
    light = torch.where(is_averaged, surface ** (phone * random.sample_uniform(-1.5, 0.5)), light) * returns + 1e-9
    sums = F.avg_pool2d(torch.cat([surface * light, light], 1), scale)

    # A phone's blur varies along an edge, and has wide tails.
    phone_sigma = torch.where(families.inpainted, random.sample_uniform(0.3, 1.0), random.sample_log_uniform(0.55, 2.0))
    sums = blur_gaussian(sums, tof * random.sample_log_uniform(0.15, 0.9) + phone * phone_sigma)
    tail = (sample_field(sums, random.sample_uniform(3, 10)) * 1.5 + random.sample_uniform(-3, 0.5)).sigmoid() * phone
    sums = sums.lerp(blur_gaussian(sums, random.sample_uniform(1, 3)), tail)
    stray_light = tof * random.sample_bernoulli(0.3) * random.sample_log_uniform(0.001, 0.015)
    sums = sums + stray_light * blur_gaussian(sums, random.sample_uniform(3, 10))
    mixed = (sums[:, :1] / sums[:, 1:]).log()

    coverage = F.avg_pool2d(returns.float(), scale)
    penalty = _INVALID * ~returns
    spread = (F.max_pool2d(log_depth - penalty, scale) + F.max_pool2d(-log_depth - penalty, scale)).clamp(min=0)
    center = slice(scale // 2, None, scale)
    unmixed = torch.where((spread > 0.03) & returns[..., center, center], log_depth[..., center, center], mixed)
    unmixed = _grow_foreground(unmixed, coverage, families.stereo, random)
    matched = _smooth_edges(unmixed, coverage, families, random)
    return _Optics(torch.where(families.stereo | families.cutout, matched, mixed), unmixed, coverage, spread)


def _grow_foreground(log_depth: Tensor, coverage: Tensor, stereo: Tensor, random: ParameterSampler) -> Tensor:
    """Fatten near objects by up to three pixels, as a matching window does."""
    growth_px = random.sample_uniform(-2.5, 2.2) + 0.7 * sample_field(log_depth, random.sample_uniform(1, 4))
    for distance in range(3):
        nearest = erode(log_depth + _INVALID * (coverage < 0.5), 1)
        log_depth = torch.where(stereo & (log_depth - nearest > 0.05) & (growth_px > distance), nearest, log_depth)
    return log_depth


def _smooth_edges(log_depth: Tensor, coverage: Tensor, families: Families, random: ParameterSampler) -> Tensor:
    """Simulate a camera that filters across edges: by a blur, or by a rim at a fixed fraction of the step."""
    weight = (coverage >= 0.5) + 1e-6
    is_blurred = random.sample_bernoulli(0.3) & (families.stereo | random.sample_bernoulli(0.3))
    sums = blur_gaussian(torch.cat([log_depth * weight, weight], 1), is_blurred * random.sample_uniform(0.3, 1.1))
    nearest = erode(log_depth + _INVALID * (coverage < 0.5), 1)
    has_rim = ~is_blurred & families.cutout & random.sample_bernoulli(0.35) & (log_depth - nearest > 0.1)
    return torch.where(has_rim, nearest.lerp(log_depth, random.sample_uniform(0.2, 0.8)), sums[:, :1] / sums[:, 1:])


def _add_noise(
    log_depth: Tensor, reflectance: Tensor, families: Families, random: ParameterSampler
) -> tuple[Tensor, Tensor]:
    """Return noisy `log_depth`, which is relative to the tile's mean, and the tolerance that the noise calls for."""
    _, simple, tof, stereo, phone, *_ = families
    gain = sample_field(log_depth, random.sample_uniform(4, 14)) * random.sample_uniform(0, 0.35)
    gain = (
        gain
        + log_depth.clamp(-0.7, 0.7) * random.sample_uniform(0, 1.1)
        + tof * random.sample_uniform(-0.6, 0) * reflectance.log()
    )
    gain = (gain * ~simple).exp()
    white = simple * torch.where(
        random.sample_bernoulli(0.7), random.sample_uniform(0.001, 0.003), random.sample_log_uniform(2e-4, 0.008)
    )
    white = (
        white + tof * random.sample_log_uniform(5e-5, 0.004) + (stereo | phone) * random.sample_log_uniform(5e-5, 8e-4)
    )
    correlated = tof * random.sample_log_uniform(1e-4, 0.003) + stereo * random.sample_log_uniform(3e-4, 0.005)
    correlated = correlated + phone * random.sample_log_uniform(1e-4, 0.002)
    length_px = (
        tof * random.sample_log_uniform(0.5, 3.5)
        + stereo * random.sample_log_uniform(0.8, 5)
        + phone * random.sample_uniform(0.8, 5)
    )
    aspect = torch.where(stereo, random.sample_log_uniform(0.6, 1.6), 1)
    blotches = sample_field(log_depth, length_px, aspect=aspect)
    blotches = blotches + random.sample_uniform(0, 0.5) * sample_field(log_depth, length_px * 0.4)
    noise = (white * torch.randn_like(log_depth) + correlated * blotches) * gain

    stripe_amplitude = (tof | stereo) * random.sample_bernoulli(0.2) * random.sample_log_uniform(1e-4, 0.0012)
    row_weight = random.sample_uniform(-1, 2).clamp(0, 1)
    stripes = row_weight * torch.randn_like(noise[..., :1]) + (1 - row_weight) * torch.randn_like(noise[..., :1, :])
    albedo_bias = (
        (tof + 0.4 * phone) * random.sample_bernoulli(0.45) * random.sample_uniform(-0.003, 0.004) * reflectance.log()
    )
    is_outlier = torch.rand_like(noise) < 0.002 * (tof | stereo) * random.sample_bernoulli(0.15)
    noise = noise + stripe_amplitude * stripes + albedo_bias + 0.1 * is_outlier * torch.randn_like(noise)
    return log_depth + noise, 2.5 * (white + correlated)


def _quantize(log_depth: Tensor, families: Families, random: ParameterSampler) -> tuple[Tensor, Tensor]:
    """Round to steps of disparity, and then of depth. Also return the relative step at the tile's mean depth."""
    disparity_step = random.sample_log_uniform(0.001, 0.01)
    has_disparity_steps = families.stereo & random.sample_bernoulli(0.55)
    disparity = ((-log_depth).exp() / disparity_step).round().clamp(min=1) * disparity_step
    log_depth = torch.where(has_disparity_steps, -disparity.log(), log_depth)
    depth_step = random.sample_log_uniform(2e-4, 0.003)
    has_depth_steps = (families.tof | families.stereo | families.phone) & random.sample_bernoulli(0.8)
    depth = (log_depth.exp() / depth_step).round().clamp(min=1) * depth_step
    step = torch.maximum(disparity_step * has_disparity_steps, depth_step * has_depth_steps)
    return torch.where(has_depth_steps, depth.log(), log_depth), step


def _find_holes(
    log_depth: Tensor,
    optics: _Optics,
    reflectance: Tensor,
    ragged: Tensor,
    families: Families,
    random: ParameterSampler,
) -> Tensor:
    """Return the pixels that the sensor drops. The noise field `ragged` roughens the rims of holes."""
    exact, simple, tof, stereo, *_ = families
    is_lost = optics.coverage < torch.where(tof, random.sample_uniform(0.1, 0.95), 0.5)
    at_edge = optics.spread > random.sample_log_uniform(0.015, 0.05)
    dropout = simple * torch.where(at_edge, random.sample_uniform(0.1, 0.9), random.sample_log_uniform(5e-4, 0.03))
    is_lost |= torch.rand_like(log_depth) < dropout + tof * random.sample_bernoulli(0.3) * random.sample_log_uniform(
        5e-4, 0.05
    )

    # The vendor's flying-pixel filter removes a band along each large step.
    local_range = dilate(log_depth - _INVALID * is_lost, 1) + dilate(-log_depth - _INVALID * is_lost, 1)
    large_step = (
        local_range > random.sample_log_uniform(0.025, 0.25) * (ragged * random.sample_uniform(0.1, 0.7)).exp()
    ).float()
    band = blur_gaussian(large_step, random.sample_log_uniform(0.3, 2.0)) + ragged * random.sample_uniform(0.02, 0.13)
    is_filtered = (tof & random.sample_bernoulli(0.7)) | (stereo & random.sample_bernoulli(0.55)) | families.inpainted
    is_lost |= is_filtered & (band > random.sample_uniform(0.2, 0.95)) & (dilate(large_step, 3) > 0)

    blobs = sample_field(log_depth, random.sample_log_uniform(1, 8)) + 0.3 * ragged > random.sample_uniform(1.3, 5.0)
    is_lost |= blobs & (
        tof | stereo | (simple & random.sample_bernoulli(0.15)) | (exact & random.sample_bernoulli(0.1))
    )
    signal = reflectance * (0.2 * ragged).exp()
    is_lost |= tof & ((signal < random.sample_uniform(-0.8, 0.4)) | (signal > random.sample_log_uniform(1.1, 30)))
    return is_lost | (
        _find_shadows(optics.unmixed, ragged, random) & (stereo | (~exact & random.sample_bernoulli(0.2)))
    )


def _find_shadows(log_depth: Tensor, ragged: Tensor, random: ParameterSampler) -> Tensor:
    """Return where a nearer surface on one side occludes the projector or the second camera."""
    length_px = random.sample_log_uniform(2, 70) * random.sample_bernoulli(0.75)  # per unit of log depth
    is_horizontal = random.sample_bernoulli(0.5)
    is_mirrored = random.sample_bernoulli(0.5)
    log_depth = torch.where(is_horizontal, log_depth, log_depth.mT)
    log_depth = torch.where(is_mirrored, log_depth.flip(-1), log_depth)
    windows = F.pad(log_depth, (_MAX_SHADOW_PX, 0, 0, 0), "replicate").unfold(-1, _MAX_SHADOW_PX, 1)[..., :-1, :]
    distance = torch.arange(_MAX_SHADOW_PX, 0, -1, device=log_depth.device)
    shadow = ((log_depth[..., None] - windows) * length_px[..., None] - distance).amax(-1) > 0.5 * ragged.clamp(-1, 2)
    shadow = torch.where(is_mirrored, shadow.flip(-1), shadow)
    return torch.where(is_horizontal, shadow, shadow.mT)
