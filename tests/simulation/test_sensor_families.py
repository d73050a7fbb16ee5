"""Each simulated sensor family shows the faults that define it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egp3d.simulation.sensor_families import FAMILY_PROBABILITIES, measure_image

STEP = np.where(np.arange(128) < 64, 1.0, 1.5).astype(np.float32) * np.ones((128, 1), np.float32)


def measure_step(family, seed, distance_m=1.0):
    return measure_image(STEP * distance_m, np.full_like(STEP, 0.5), 2, family, seed)


def measure_many(family):
    return np.stack([measure_step(family, seed) for seed in range(20)])


@given(st.sampled_from(list(FAMILY_PROBABILITIES)), st.integers(0, 10_000), st.floats(0.2, 8))
def test_measurement_is_seeded_and_unbiased_at_any_range(family, seed, distance_m):
    depth = measure_step(family, seed, distance_m)
    np.testing.assert_array_equal(depth, measure_step(family, seed, distance_m))
    assert np.nanmedian(depth[:, :16]) == pytest.approx(distance_m, rel=0.015)


def test_exact_family_has_no_noise():
    assert np.nanmax(np.abs(measure_many("exact") / STEP[::2, ::2] - 1)) < 1e-5


@pytest.mark.parametrize(("family", "low", "high"), [("simple", -0.1, 0.1), ("tof", 0.15, 1), ("stereo", 0.5, 1)])
def test_noise_is_correlated_on_real_sensors(family, low, high):
    noise = measure_many(family)[:, :, :16]
    noise -= np.nanmean(noise, (1, 2), keepdims=True)
    correlation = np.nanmean(noise[:, 1:] * noise[:, :-1], (1, 2)) / (np.nanvar(noise, (1, 2)) + 1e-12)
    assert low < np.median(correlation) < high


def test_phone_blurs_edges_and_leaves_no_holes():
    depth = measure_many("phone")
    assert np.isfinite(depth).all()
    assert ((depth > 1.03) & (depth < 1.45)).sum(2).mean() > 2


def test_stereo_edges_are_ragged():
    foreground_widths = (measure_many("stereo")[:, :, 24:40] < 1.2).sum(2)
    assert np.median(foreground_widths.std(1)) > 0.4
