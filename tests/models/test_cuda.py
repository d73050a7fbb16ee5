"""The GPU against the CPU. These need only what a bare GPU server has."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import egp3d
from egp3d.models.live.weights import load_weights
from egp3d.simulation.tabletop_frame import render_tabletop_frame
from egp3d.training import trainer
from egp3d.training.config import TrainingConfig
from egp3d.training.data import tiles
from egp3d.training.grid_task import GridTask
from tests.support.synthetic_scenes import assert_same_cloud, make_aligned_frame, make_intrinsics, make_small_frame

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module", params=["live", "large"])
def gpu(request):
    return egp3d.load_model(request.param, "cuda")  # explicit, so that a failure cannot fall back to the CPU


@pytest.fixture(scope="module")
def model(gpu):
    return egp3d.load_model(gpu.name, "cpu")


@pytest.fixture(scope="module")
def tabletop_frame():
    return render_tabletop_frame()


def test_cuda_is_picked_first():
    model = egp3d.load_model()
    model.upsample(make_small_frame())
    assert model.device == "cuda"


@pytest.mark.parametrize("rate", [4, 16])
def test_gpu_agrees_with_cpu(gpu, model, tabletop_frame, rate):
    assert_same_cloud(gpu.upsample(tabletop_frame, rate), model.upsample(tabletop_frame, rate))


def test_gpu_agrees_with_cpu_through_a_fisheye_at_an_odd_size(gpu, model, tabletop_frame):
    lens = make_intrinsics(1280, 720, 700, lens="fisheye", distortion=(-0.04, 0.01, -0.01, 0.009))
    rig = replace(tabletop_frame.rig, depth=tabletop_frame.rig.depth.crop(0, 0, 301, 255), color=lens)
    frame = egp3d.Frame(tabletop_frame.depth[:255, :301], tabletop_frame.color, rig)
    assert_same_cloud(gpu.upsample(frame), model.upsample(frame))


def test_gpu_colouring_agrees_with_the_cpu_kernels(gpu, tabletop_frame):
    from egp3d.core.colorization.numba_backend import colorize_depth
    from tests.support.synthetic_scenes import to_depth_image

    cloud = gpu.upsample(tabletop_frame)
    assert_same_cloud(cloud, egp3d.PointCloud(*colorize_depth(to_depth_image(cloud), tabletop_frame)))


def test_a_later_frame_leaves_an_earlier_cloud_alone(gpu):
    first = gpu.upsample(make_small_frame(0))
    before = first.points.copy(), first.mask.copy()
    later = [gpu.upsample(make_small_frame(1, depth=0.5), rate) for rate in (4, 16, 4)]
    np.testing.assert_array_equal(first.points, before[0])
    np.testing.assert_array_equal(first.mask, before[1])
    assert later[0].points[:, 2].min() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_array_equal(gpu.upsample(make_small_frame(0)).points, before[0])


def test_an_empty_frame_gives_an_empty_cloud(gpu):
    assert len(gpu.upsample(make_small_frame().within(5, 6))) == 0


def test_training_on_the_gpu_learns_and_resumes(tmp_path):
    training_tiles, output, cancel, losses = (
        tiles.make_tiles(8, 0, parallel=False),
        tmp_path / "w.safetensors",
        threading.Event(),
        [],
    )

    def record_loss(step, loss):
        losses.append(loss)
        if step == 100:
            cancel.set()

    config = TrainingConfig(steps=200, batch=16)
    assert not trainer.train(GridTask("live", training_tiles), output, config, progress=record_loss, cancel=cancel)
    assert trainer.train(GridTask("live", training_tiles), output, config, progress=record_loss)
    assert len(losses) >= 20
    assert np.mean(losses[-5:]) < 0.7 * losses[0]
    assert set(load_weights(output, "live")) == {4, 16}


@pytest.mark.parametrize("is_replayable", [True, False])
def test_graph_capture_does_not_break_training_on_another_thread(gpu, model, tmp_path, is_replayable):
    task = GridTask("live", tiles.make_tiles(2, 0, parallel=False))
    task.supports_cuda_graph = is_replayable  # fine-tuning runs without a graph
    cancel = threading.Event()
    has_progressed = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        training = executor.submit(
            trainer.train,
            task,
            tmp_path / "weights.safetensors",
            TrainingConfig(steps=100_000, batch=2, size=32),
            device="cuda",
            progress=lambda step, loss: has_progressed.set(),
            cancel=cancel,
        )
        training.add_done_callback(lambda _: has_progressed.set())
        try:
            has_progressed.wait()
            for focal_length in (60, 61, 62):  # each new rig captures a graph
                frame = make_aligned_frame(make_small_frame().depth, f=focal_length)
                assert_same_cloud(gpu.upsample(frame), model.upsample(frame))
        finally:
            cancel.set()
        assert training.result() is False


@pytest.mark.parametrize("model_name", ["eva", "field"])
def test_point_models_reconstruct_a_sphere_on_the_gpu(model_name):
    directions = np.random.default_rng(0).normal(size=(2048, 3))
    sphere = egp3d.PointCloud((directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32))
    cloud = egp3d.load_model(model_name, "cuda").upsample(sphere, 4)
    assert len(cloud) == 4 * len(sphere)
    assert np.abs(np.linalg.norm(cloud.points, axis=1) - 1).mean() < 0.005
