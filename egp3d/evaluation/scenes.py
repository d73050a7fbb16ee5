"""Scoring a grid model on whole scenes, beside plain interpolation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.evaluation.baselines import interpolate_depth
from egp3d.evaluation.depth_metrics import DepthMetrics, compute_depth_metrics
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.io.frame_directory import read_frame
from egp3d.models.base import Upsampler
from egp3d.models.live.config import SCALES
from egp3d.utils.arrays import Array

ALL_FAMILIES = "all"
_SCENE_SIZE_PX = 384


class SceneCase(NamedTuple):
    rate: int
    frame: Frame
    truth: Array  # metres, on the frame's depth grid enlarged to the rate
    family: str | None = None  # of the simulated sensor


def generate_simulated_cases(
    count: int, rates: Sequence[int], families: Sequence[str] | None = None
) -> Iterator[SceneCase]:
    """Yield scenes like training's, from seeds that it never uses. The sensor `families` (default: all) take turns.

    With fewer scenes than families, scenes repeat, so that every family has one.
    """
    from egp3d.simulation.random_scenes import render_random_scene
    from egp3d.simulation.sensor_families import FAMILY_PROBABILITIES, measure_image

    families = families or list(FAMILY_PROBABILITIES)
    for index in range(max(count, len(families))):
        family = families[index % len(families)]
        rng = np.random.default_rng(np.random.SeedSequence(index % count, spawn_key=(1,)))
        scene, albedo = render_random_scene(rng, _SCENE_SIZE_PX, _SCENE_SIZE_PX + 96, ())
        for rate in rates:
            depth = measure_image(scene.depth, albedo, SCALES[rate], family, seed=index)
            rig = replace(scene.rig, depth=scene.rig.depth.resize(*depth.shape))
            yield SceneCase(rate, Frame(depth, scene.color, rig), scene.depth, family)


def generate_binned_cases(directories: Iterable[Path], rates: Sequence[int]) -> Iterator[SceneCase]:
    """Yield real frames, binned. The reference is the frame without its flying pixels, so it has the sensor's noise."""
    for frame in map(read_frame, directories):
        reference = np.where(find_flying_pixels(frame.depth), np.nan, frame.depth)
        for rate in rates:
            binned = frame.binned(SCALES[rate])
            height, width = (side * SCALES[rate] for side in binned.depth.shape)
            yield SceneCase(rate, binned, reference[:height, :width])


def evaluate_scenes(model: Upsampler, cases: Iterable[SceneCase]) -> dict[tuple[str, int, str], DepthMetrics]:
    """Return mean metrics by family, rate and method ("model" or "interpolation"). `ALL_FAMILIES` comes first."""
    overall, by_family = defaultdict(list), defaultdict(list)
    for rate, frame, truth, family in cases:
        estimates = {
            "model": model.upsample(frame, rate).to_depth_image(),
            "interpolation": interpolate_depth(frame.depth, SCALES[rate]),
        }
        for method, estimate in estimates.items():
            metrics = compute_depth_metrics(estimate, truth, frame.rig.depth.upscale(SCALES[rate]))
            overall[ALL_FAMILIES, rate, method].append(metrics)
            if family:
                by_family[family, rate, method].append(metrics)
    return {
        key: DepthMetrics(*np.ma.masked_invalid(rows).mean(0).filled(np.nan).tolist())
        for key, rows in (overall | by_family).items()
    }
