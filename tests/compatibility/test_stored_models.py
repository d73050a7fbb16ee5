"""Weights, checkpoints and training data that released code wrote open through the documented API and commands."""

import json
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy.spatial import KDTree

import egp3d
from egp3d.cli import main

pytestmark = pytest.mark.slow

# The fixtures' checkpoints are at step 2 of a run with these options.
TRAIN = "train --steps 4 --batch 1 --size 32 --learning-rate 0.001 --device cpu"
MAX_WEIGHT_CHANGE = 0.01  # in those two steps; a new random start would differ by much more


def compute_nearest_distances(queries, points):
    return KDTree(points).query(queries)[0]


@pytest.mark.parametrize("rate", [4, 16])
@pytest.mark.parametrize(("archive_name", "output_name"), [("0.4.0", "live"), ("format-1", "live-format-1")])
def test_live_weights_give_the_output_of_the_release(archive_name, output_name, rate, release_files, extract_archive):
    model = egp3d.load_model(extract_archive(archive_name) / "live.safetensors", "cpu")
    with egp3d.open_camera("frame") as camera:
        actual = model.upsample(camera.read(), rate).points[::7]
    with np.load(f"{output_name}-output.npz") as outputs:
        expected = outputs[f"x{rate}"]
    assert actual.shape == expected.shape
    # The tolerance allows for reduced precision. Zeroing one decoder layer gives an error of over 1e-4 m.
    assert np.abs(actual - expected)[:, 2].mean() < 3e-5


@pytest.mark.parametrize("name", ["eva", "eva-published", "field"])
def test_point_model_weights_give_the_output_of_the_release(name, release_files):
    with np.load("point-output.npz") as outputs:
        sparse, expected = outputs["input"], outputs[name]
    actual = egp3d.load_model(f"{name}.safetensors", "cpu").upsample(egp3d.PointCloud(sparse), rate=4).points
    assert actual.shape == expected.shape
    # Rounding changes which points farthest-point sampling selects, so compare the two as sets.
    error = np.median(compute_nearest_distances(actual, expected))
    assert error < 0.01  # negated weights give over 0.04


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("live", "--rendered tiles.safetensors"),
        ("live-x4", "--rendered tiles.safetensors --start-from live.safetensors --rate 4"),
        ("eva", "--rendered patches.safetensors --model eva"),
        ("field", "--rendered patches.safetensors --model field"),
    ],
)
def test_checkpoint_resumes_with_its_weights_and_momenta(name, options, release_files):
    checkpoint = load_file(f"resumed-{name}.checkpoint")
    assert main(shlex.split(f"{TRAIN} {options} -o resumed-{name}.safetensors")) == 0
    trained = load_file(f"resumed-{name}.safetensors")
    egp3d.load_model(f"resumed-{name}.safetensors", "cpu")
    momentum_keys = [key for key in checkpoint if key.endswith(("/exp_avg", "/momentum_buffer"))]
    assert len(momentum_keys) == sum("/" not in key for key in checkpoint) > 20
    for key in momentum_keys:
        parameter = key.partition("/")[0]
        stored = checkpoint[parameter]  # the migration appends channels to the head of `live`
        change = trained[parameter.removeprefix("net.")][: len(stored)].ravel() - stored.ravel()
        assert np.abs(change).max() < MAX_WEIGHT_CHANGE, parameter
        # The stored momenta outweigh any gradient, so each parameter moves against its own.
        assert np.mean(change * checkpoint[key].ravel() < 0) > 0.7, parameter


def test_format_1_checkpoint_resumes_with_its_weights(extract_archive, monkeypatch):
    monkeypatch.chdir(extract_archive("format-1"))
    checkpoint = {key: array for key, array in load_file("resumed-live.checkpoint").items() if "/" not in key}
    assert main(shlex.split(f"{TRAIN} --rendered tiles.safetensors -o resumed-live.safetensors")) == 0
    trained = load_file("resumed-live.safetensors")
    egp3d.load_model("resumed-live.safetensors", "cpu")
    assert len(checkpoint) == 48
    for key, expected in checkpoint.items():
        actual = trained[key].ravel()[: expected.size]  # format 2 appends channels to the head
        assert_allclose(actual, expected.ravel(), atol=MAX_WEIGHT_CHANGE, err_msg=key)
    with safe_open("resumed-live.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["settings"])["steps"] == 4


def test_new_tiles_order_their_view_columns_like_stored_tiles(release_files):
    assert main(shlex.split("render --data frame --scenes 8 -o new.safetensors")) == 0
    (expected,) = load_file("tiles.safetensors")["view"]
    crop_independent = np.r_[0:12, 16:29]  # the extrinsics, the distortion terms and the image size
    views = load_file("new.safetensors")["view"]
    assert np.isclose(views, expected, rtol=0.001)[:, crop_independent].all(1).any()
