"""The refiner's inputs and its effect."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from egp3d.evaluation.scenes import evaluate_scenes, generate_simulated_cases
from egp3d.models.live import openvino_refinement
from egp3d.models.live.config import DEFAULT_CONFIGS
from egp3d.models.live.model import GridModel
from egp3d.models.live.openvino_backend import OpenVinoBackend
from egp3d.models.live.prediction import to_image
from egp3d.models.live.refiner import Refiner
from egp3d.models.live.torch_backend import TorchBackend
from tests.support.synthetic_scenes import assert_same_cloud, make_aligned_frame
from tests.support.weights import load_shipped_weights


@settings(max_examples=20)
@given(st.sampled_from([4, 16]), st.integers(1, 7), st.integers(1, 7), st.integers(0, 99))
def test_both_backends_gather_the_same_inputs_up_to_the_border(rate, height, width, seed):
    rng = np.random.default_rng(seed)
    config = DEFAULT_CONFIGS["live"][rate]
    base, *planes = (rng.random((1, count, height, width), np.float32) for count in (1, *[rate] * 4))
    depth = base * (rng.random(base.shape) < 0.7)
    guide = rng.integers(256, size=(1, 3 * rate, height, width), dtype=np.uint8)
    points = np.arange(planes[0].size)
    images = torch.cat([to_image(torch.tensor(plane)) for plane in planes], 1)
    expected = Refiner(config).gather_inputs(images, *map(torch.tensor, (base, depth, guide, points)))
    actual = [np.empty(part.shape, np.float32) for part in expected]
    sources = base.ravel(), depth.ravel(), guide.reshape(3, -1), *(plane.ravel() for plane in planes)
    addresses = openvino_refinement.compute_sample_addresses(config.scale, height, width)
    log_depth = np.empty(len(points), np.float32)
    openvino_refinement.gather_inputs(config.scale, *addresses, *sources, points, log_depth, *actual)
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part, atol=1e-6)


@pytest.mark.slow
def test_refinement_lowers_the_error(model):
    weights = load_shipped_weights("live")
    for network in weights.values():
        network.parameters["refiner.head.weight"][:] = network.parameters["refiner.head.bias"][:] = 0
    cases = list(generate_simulated_cases(4, [4, 16], ["simple"]))
    before, after = evaluate_scenes(GridModel(weights, "cpu"), cases), evaluate_scenes(model, cases)
    for rate in (4, 16):
        assert np.prod(np.divide(after["all", rate, "model"], before["all", rate, "model"])) ** 0.25 < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("rate", [4, 16])
@pytest.mark.parametrize("width", [72, 141])  # one tile, and two unequal ones
def test_backends_agree_when_the_refine_limit_is_reached(rate, width):
    rng = np.random.default_rng(0)
    weights = load_shipped_weights("live")
    blocks = np.kron(rng.uniform(1, 2, (24, width // 3)), np.ones((3, 3)))
    frame = make_aligned_frame(blocks * rng.normal(1, 0.004, blocks.shape))
    limited = OpenVinoBackend(weights, allow_half=False).upsample(frame, rate)
    assert_same_cloud(limited, TorchBackend(weights, "cpu").upsample(frame, rate))
    weights[rate] = weights[rate]._replace(config=replace(weights[rate].config, max_refine_fraction=1))
    unlimited = OpenVinoBackend(weights, allow_half=False).upsample(frame, rate)
    assert (~np.isclose(unlimited.to_depth_image(), limited.to_depth_image(), equal_nan=True)).mean() > 0.01
