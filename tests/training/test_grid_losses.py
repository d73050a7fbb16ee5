import numpy as np
import pytest
import torch

from egp3d.models.live.prediction import Prediction
from egp3d.training.data.augmentation import Batch
from egp3d.training.grid_losses import compute_coarse_losses, make_targets


def compute_losses(edge_columns):
    """Return the losses for a foreground that ends at `edge_columns` in each row, where the true one ends at 16."""
    columns = torch.arange(32).expand(1, 1, 32, 32)
    truth = torch.where(columns < 16, 1.0, 2.0)
    logits = torch.pixel_unshuffle(torch.where(columns < torch.as_tensor(edge_columns).reshape(-1, 1), 30.0, -30.0), 2)
    prediction = Prediction(torch.zeros_like(logits), torch.full_like(logits, np.log(2)), logits, logits.abs())
    batch = Batch(torch.ones(1, 1, 16, 16), None, truth, truth > 0, torch.full((1, 1, 1, 1), 0.005))
    losses = compute_coarse_losses(prediction, make_targets(batch, 1, torch.Tensor.detach), scale=2)
    return {name: float(loss) for name, loss in losses.items()}


def test_each_edge_loss_measures_its_own_fault():
    exact, one_px, three_px = compute_losses(16), compute_losses(17), compute_losses(19)
    spike = compute_losses([19] + [16] * 31)
    ragged = compute_losses([15, 15, 17, 17] * 8)
    assert exact["chamfer"] < 1e-4 and exact["hausdorff"] < 1e-4
    assert three_px["chamfer"] == pytest.approx(9 * one_px["chamfer"], rel=0.01)  # it is a squared distance
    assert spike["hausdorff"] == pytest.approx(three_px["hausdorff"] / 2, rel=0.01)  # in one of two 16-pixel blocks
    assert spike["chamfer"] < 0.1 * three_px["chamfer"]
    assert ragged["smooth"] > 5 * max(exact["smooth"], one_px["smooth"])
