"""Measure what each of the paper's edge losses gives the `live` model, at 16x.

    python benchmarks/edge_losses.py TILES [all|reseeded|none|chamfer|hausdorff|smooth ...]

Each run trains from scratch with that loss left out. `reseeded` is `all` with another seed, and shows the variance.
TILES comes from `egp3d render`.
"""

import sys
import tempfile
from pathlib import Path

import torch

from egp3d.evaluation.scenes import ALL_FAMILIES, evaluate_scenes, generate_simulated_cases
from egp3d.models.live.config import DEFAULT_CONFIGS
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.weights import NetworkWeights, load_weights
from egp3d.models.registry import get_model_spec, load_grid_model
from egp3d.training.config import GRID_LOSS_WEIGHTS, TrainingConfig
from egp3d.training.data.tiles import load_tiles
from egp3d.training.grid_task import GridTask
from egp3d.training.trainer import train

EDGE_LOSSES = ["chamfer", "hausdorff", "smooth"]
OMITTED_LOSSES = {"all": [], "reseeded": [], "none": EDGE_LOSSES} | {name: [name] for name in EDGE_LOSSES}


def main(tiles_path: str, *runs: str) -> None:
    tiles = load_tiles(Path(tiles_path))
    cases = list(generate_simulated_cases(24, [16]))
    weights = load_weights(get_model_spec("live").weights_path, "live")
    for run in runs or OMITTED_LOSSES:
        config = TrainingConfig(steps=1000, seed=int(run == "reseeded"))
        torch.manual_seed(config.seed)
        network = GridNetwork(DEFAULT_CONFIGS["live"][16])
        parameters = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        weights[16] = NetworkWeights(network.config, parameters)
        task = GridTask("live", tiles, weights, 16, GRID_LOSS_WEIGHTS | dict.fromkeys(OMITTED_LOSSES[run], 0.0))
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "weights")
            train(task, output, config)
            metrics = evaluate_scenes(load_grid_model(output), cases)[ALL_FAMILIES, 16, "model"]
        print(f"{run:10}", *(f"{name} {value:.3f}" for name, value in metrics.to_dict().items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
