"""The trainer and its checkpoints, on the grid models."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from egp3d import Egp3dError, load_model
from egp3d.io.tensor_file import read_tensors
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.weights import load_weights
from egp3d.training import checkpoint, trainer
from egp3d.training.config import GRID_LOSS_WEIGHTS, TrainingConfig
from egp3d.training.data import tiles
from egp3d.training.data.augmentation import sample_batch
from egp3d.training.distributed import DistributedContext
from egp3d.training.grid_task import GridTask
from egp3d.training.optimizers import Optimizers
from tests.support.synthetic_scenes import make_small_frame
from tests.support.weights import load_shipped_weights

SHORT = TrainingConfig(steps=12, batch=2, size=32)


@pytest.fixture(scope="module")
def training_tiles():
    return tiles.make_tiles(4, seed=0)


def compute_mean_preactivations(weights, training_tiles):
    """Return the mean pre-activation of each inner channel of one `live` network."""
    torch.manual_seed(0)
    tensors = {name: torch.from_numpy(array) for name, array in training_tiles.items()}
    batch = sample_batch(tensors, torch.arange(4), 128, weights.config, fisheye=False)
    with torch.no_grad():
        return GridNetwork(*weights).run_backbone(batch.depth, batch.guide, None)["preactivations"].mean(0)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["live", "large"])
def test_resumed_run_gives_the_weights_of_an_uninterrupted_one(training_tiles, tmp_path, architecture):
    def train(output, config=SHORT, **options):
        return trainer.train(GridTask(architecture, training_tiles), output, config, device="cpu", **options)

    whole, resumed = tmp_path / "whole.safetensors", tmp_path / "resumed.safetensors"
    cancel = threading.Event()
    assert train(whole)
    assert not train(resumed, progress=lambda *_: cancel.set(), cancel=cancel)
    assert not resumed.exists()
    with pytest.raises(Egp3dError, match="other settings"):
        train(resumed, replace(SHORT, steps=21))
    saved_step = int(
        read_tensors(checkpoint.get_checkpoint_path(resumed), "checkpoint", checkpoint.FORMAT, "")[1]["step"]
    )
    steps = []
    assert train(resumed, progress=lambda step, _: steps.append(step))
    assert 0 < saved_step < steps[0] <= steps[-1] == SHORT.steps
    np.testing.assert_equal(load_file(resumed), load_file(whole))
    assert load_model(resumed, "cpu").upsample(make_small_frame()).mask.shape == (80, 96)
    with pytest.raises(Egp3dError, match="already exists"):
        train(whole)


@pytest.mark.slow
def test_training_lowers_the_named_losses(training_tiles, tmp_path):
    config = TrainingConfig(steps=200, batch=4, size=48)
    context = DistributedContext(torch.device("cpu"))
    run = trainer.Trainer(GridTask("live", training_tiles), config, context, tmp_path / "checkpoint")
    history = [run.train_step() for _ in range(config.steps)]
    assert history[0].keys() == {"total"} | {f"x{rate}.{name}" for rate in (4, 16) for name in GRID_LOSS_WEIGHTS}
    totals = [float(losses["total"]) for losses in history]
    assert np.mean(totals[-40:]) < 0.6 * np.mean(totals[:20])


@pytest.mark.slow
def test_penalty_raises_a_dead_level(training_tiles, tmp_path):
    start = load_shipped_weights("live")
    quarter = start[4].config.widths[2]
    first = 3 * start[4].config.widths[1] + 2 * quarter
    means = compute_mean_preactivations(start[4], training_tiles)[first : first + quarter]
    start[4].parameters["trunk.at_quarter.second.bias"] -= means.numpy() + 10  # where the activation is flat
    assert compute_mean_preactivations(start[4], training_tiles)[first : first + quarter].max() < -9

    def train_and_measure(name, loss_weights):
        task = GridTask("live", training_tiles, start, 4, loss_weights)
        trainer.train(task, tmp_path / name, replace(SHORT, steps=60, learning_rate=0.01), device="cpu")
        weights = load_weights(tmp_path / name, "live")[4]
        return compute_mean_preactivations(weights, training_tiles)[first : first + quarter].median()

    without_penalty = train_and_measure("control", GRID_LOSS_WEIGHTS | {"dead_channels": 0})
    assert train_and_measure("revived", GRID_LOSS_WEIGHTS) > max(without_penalty, -10) + 2


@pytest.mark.parametrize("rate", [4, 16])
def test_shipped_live_has_no_dead_channel(training_tiles, rate):
    assert compute_mean_preactivations(load_shipped_weights("live")[rate], training_tiles).min() > -4


def test_checkpoint_that_lacks_a_layer_is_refused_by_name(training_tiles, tmp_path):
    output = tmp_path / "weights"
    cancel = threading.Event()
    cancel.set()
    trainer.train(GridTask("live", training_tiles), output, SHORT, device="cpu", cancel=cancel)
    path = checkpoint.get_checkpoint_path(output)
    arrays, metadata = read_tensors(path, "checkpoint", checkpoint.FORMAT, "")
    save_file({name: arrays[name] for name in arrays if ".refiner." not in name}, path, metadata)
    with pytest.raises(Egp3dError, match=r"weights\.checkpoint.*refiner\.head\.bias is missing.*Delete it"):
        trainer.train(GridTask("live", training_tiles), output, SHORT, device="cpu")


def test_batched_muon_matches_torch():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(*shape, bias=False) for shape in [(8, 16), (8, 16), (16, 8)]))
    layers.append(torch.nn.Linear(2, 2))
    initial = [layer.weight.detach().clone() for layer in layers[:3]]
    expected = [weight.clone() for weight in initial]
    optimizers = Optimizers(layers)
    reference = torch.optim.Muon(expected, lr=0.01, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for layer, weight in zip(layers, expected, strict=False):
            weight.grad = layer.weight.grad.normal_().clone()
        optimizers.step(0.01)
        reference.step()
    for layer, weight, start in zip(layers, expected, initial, strict=False):
        assert (layer.weight - weight).norm() < 0.05 * (weight - start).norm()  # torch's runs in bfloat16
