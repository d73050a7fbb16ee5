"""Training a grid model on tiles, through simulated sensors."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from egp3d.geometry.lens import LensParameters
from egp3d.models.live.config import DEFAULT_CONFIGS, SCALES
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.prediction import Prediction, decode_coarse_prediction
from egp3d.models.live.weights import NetworkWeights, Weights, get_config_metadata, save_weights, unpack_weights
from egp3d.training.config import GRID_LOSS_WEIGHTS, TrainingConfig
from egp3d.training.data.augmentation import Batch, sample_batch
from egp3d.training.data.tiles import Tiles
from egp3d.training.distributed import DistributedContext
from egp3d.training.grid_losses import (
    Targets,
    compute_coarse_losses,
    compute_dead_channel_penalty,
    compute_refiner_costs,
    make_targets,
)
from egp3d.training.task import TrainingTask
from egp3d.utils.arrays import Array

_HARD_EXAMPLE_THRESHOLD = 4.0  # the refiner trains on points with a lower certainty logit
_REFINER_SAMPLE_FRACTION = 1 / 32  # of all points, at most


class GridTask(TrainingTask):
    supports_cuda_graph = True

    def __init__(
        self,
        architecture: str,
        tiles: Tiles,
        start_from: Weights | None = None,
        rate: int | None = None,
        loss_weights: Mapping[str, float] = GRID_LOSS_WEIGHTS,
    ) -> None:
        """With `rate`, only that network is trained, and the other stays as it is in `start_from`."""
        super().__init__({"tiles": len(tiles["depth"])} | ({"rate": rate} if rate else {}))
        self._architecture = architecture
        self._tile_arrays = tiles
        self._start = start_from or {}
        self._rates = [rate] if rate else list(SCALES)
        self._loss_weights = loss_weights
        self._fisheye = bool(tiles["view"][:, 12 + LensParameters._fields.index("fisheye")].any())
        self.compute_coarse_stage: Callable[..., tuple[dict[str, Tensor], Targets, Prediction, Tensor]]
        self.compute_coarse_stage = self._compute_coarse_stage  # a caller may wrap it in `torch.compile`

    def prepare(self, config: TrainingConfig, context: DistributedContext) -> None:
        self._config = config
        self._context = context
        self._dtype = _select_training_dtype(context.device)
        self.tiles = {name: torch.from_numpy(array).to(context.device) for name, array in self._tile_arrays.items()}
        for rate in self._rates:
            source = self._start[rate] if self._start else (DEFAULT_CONFIGS[self._architecture][rate], None)
            network = GridNetwork(*source)
            if self.networks and hasattr(network.trunk, "shared"):
                network.trunk.shared = self.get_network(self._rates[0]).trunk.shared
            self.networks[f"x{rate}"] = network

    def get_network(self, rate: int) -> GridNetwork:
        network = self.networks[f"x{rate}"]
        assert isinstance(network, GridNetwork)
        return network

    def get_checkpoint_metadata(self) -> dict[str, str]:
        return get_config_metadata(self.get_network(rate).config for rate in self._rates)

    def load_checkpoint(self, arrays: dict[str, Array], metadata: dict[str, str]) -> dict[str, Array]:
        """A checkpoint sets the networks' configuration and parameters. Format 1 continues without momentum."""
        weights, optimizer_state = unpack_weights(arrays, metadata, self._architecture, self._rates)
        self._start = self._start | weights
        return optimizer_state

    def save_weights(self, path: Path, settings: str) -> None:
        weights = dict(self._start)
        for rate in self._rates:
            network = self.get_network(rate)
            parameters = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
            weights[rate] = NetworkWeights(network.config, parameters)
        save_weights(weights, path, settings)

    def sample_batch(self, rate: int) -> Batch:
        indices = torch.randint(len(self.tiles["depth"]), (self._config.batch,), device=self._context.device)
        return sample_batch(self.tiles, indices, self._config.size, self.get_network(rate).config, self._fisheye)

    def forward(self) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for rate in self._rates:
            batch = Batch._make(map(self._context.shard_batch, self.sample_batch(rate)))
            network = self.get_network(rate)
            terms, targets, prediction, base = self.compute_coarse_stage(network, batch)
            terms["refiner"] = self._compute_refiner_loss(network, batch, targets, prediction, base)
            losses |= {f"x{rate}.{name}": self._loss_weights[name] * loss for name, loss in terms.items()}
        return losses

    def _compute_coarse_stage(
        self, network: GridNetwork, batch: Batch
    ) -> tuple[dict[str, Tensor], Targets, Prediction, Tensor]:
        """Return the losses, and the targets, detached prediction and filled log depth that the refiner needs."""
        tensors = network.run_backbone(batch.depth, batch.guide, self._dtype)
        prediction = network.predict(tensors)
        targets = make_targets(batch, network.assemble.radius, self._context.all_reduce_mean)
        losses = compute_coarse_losses(prediction, targets, network.config.scale)
        if "preactivations" in tensors:
            losses["dead_channels"] = compute_dead_channel_penalty(tensors["preactivations"])
        return losses, targets, Prediction(*[part.detach() for part in prediction]), tensors["base"]

    def _compute_refiner_loss(
        self, network: GridNetwork, batch: Batch, targets: Targets, prediction: Prediction, base: Tensor
    ) -> Tensor:
        support = network.assemble.find_support((batch.depth > 0).float())
        coarse = decode_coarse_prediction(prediction, support, network.assemble.min_confidence_logit)
        points, is_sampled = self._sample_hard_points(coarse.certainty)
        planes = coarse.stack_refiner_planes()
        inputs = network.refiner.gather_inputs(planes, base, batch.depth, batch.guide, points)
        output = network.run_refiner(inputs, self._dtype)
        costs = compute_refiner_costs(output, inputs, points, planes[:, 0].ravel()[points], targets)
        return (costs * is_sampled).sum() / self._context.all_reduce_mean(is_sampled.sum().float()).clamp(min=1)

    def _sample_hard_points(self, certainty: Tensor) -> tuple[Tensor, Tensor]:
        """Return a fixed number of point indices, and which of them are in the random sample of uncertain points."""
        is_hard = certainty.flatten(1) < _HARD_EXAMPLE_THRESHOLD
        # Keys and probability come from the whole batch, so the sample does not depend on the number of processes.
        keys = self._context.shard_batch(torch.rand(self._config.batch, is_hard.shape[1], device=certainty.device))
        keep_probability = (
            0.9 * _REFINER_SAMPLE_FRACTION / self._context.all_reduce_mean(is_hard.float().mean())
        ).clamp(max=1)
        keys = (keys * is_hard * (keys > 1 - keep_probability)).ravel()
        count = min(int(len(keys) * self._context.world_size * _REFINER_SAMPLE_FRACTION), len(keys))
        keys, points = keys.topk(count, sorted=False)
        return points, keys > 0


def _select_training_dtype(device: torch.device) -> torch.dtype | None:
    """Return bfloat16, which needs no loss scaling, where the hardware has it."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else None
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None
