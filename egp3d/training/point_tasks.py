"""The training losses of `eva`, and of the distance indicator of `field`."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.models.points.distance_indicator import DistanceIndicator
from egp3d.models.points.eva_network import EvaNetwork
from egp3d.models.points.point_losses import compute_squared_distances, compute_uniformity
from egp3d.models.points.weights import create_network, load_network, save_network
from egp3d.training.config import TrainingConfig
from egp3d.training.data.patch_batches import PatchSampler
from egp3d.training.data.patches import Patches
from egp3d.training.distributed import DistributedContext
from egp3d.training.task import TrainingTask

_NETWORK_KEY = "net"  # the prefix of the tensor names in checkpoints
_PUBLISHED_CHAMFER_WEIGHT = 150
_PUBLISHED_UNIFORMITY_WEIGHT = 10
_UNIFORMITY_AREA_FRACTIONS = (0.004, 0.006, 0.008, 0.01, 0.012)
_TRAINING_RATES = (2, 3, 4, 4, 4, 4, 6, 8, 12)


class PointTask(TrainingTask):
    def __init__(
        self, model_type: str, patches: Patches, form: str = "default", start_from: Path | None = None
    ) -> None:
        super().__init__({"model": model_type, "form": form, "patches": len(patches["sparse"])})
        self._model_type = model_type
        self._patches = patches
        self._form = form
        self._initial_weights_path = start_from

    def prepare(self, config: TrainingConfig, context: DistributedContext) -> None:
        self._sampler = PatchSampler(self._patches, config.batch, context)
        if self._initial_weights_path:
            self.networks[_NETWORK_KEY] = load_network(self._model_type, self._initial_weights_path)
        else:
            self.networks[_NETWORK_KEY] = create_network(self._model_type, self._form)

    def save_weights(self, path: Path, settings: str) -> None:
        save_network(self.networks[_NETWORK_KEY], path, settings)

    def forward(self) -> dict[str, Tensor]:
        network = self.networks[_NETWORK_KEY]
        if isinstance(network, DistanceIndicator):
            return _compute_indicator_losses(network, self._sampler)
        assert isinstance(network, EvaNetwork)
        if network.form.local:
            return _compute_eva_losses(network, self._sampler)
        return _compute_published_eva_losses(network, self._sampler)


def _compute_indicator_losses(indicator: DistanceIndicator, sampler: PatchSampler) -> dict[str, Tensor]:
    graph, surface = sampler.sample_batch()
    queries = sampler.sample_queries(surface, height_deviation=0.35)
    predicted_distances = indicator(graph, indicator.compute_features(graph), queries) / surface.spacing
    return {"distance": 10 * F.l1_loss(predicted_distances, surface.compute_distances(queries))}


def _compute_eva_losses(network: EvaNetwork, sampler: PatchSampler) -> dict[str, Tensor]:
    graph, surface = sampler.sample_batch()
    features = network.compute_features(graph)
    rate = _TRAINING_RATES[int(torch.randint(len(_TRAINING_RATES), ()))]
    new_points = network.expand(graph, features, rate).flatten(0, 1)
    _, squared_coverage_distances = compute_squared_distances(new_points, surface.points)

    queries = sampler.sample_queries(surface, height_deviation=0.1)
    refined_points = network.refiner(graph, features, queries)
    residuals = surface.compute_distances(refined_points)
    displacements = (refined_points - queries).norm(dim=1) / surface.spacing
    return {
        "surface": 3 * surface.compute_distances(new_points).mean(),
        "coverage": 3 * (squared_coverage_distances / surface.spacing.square() * rate**0.5).mean(),
        "refinement": 10 * (residuals + residuals.square()).mean(),
        "excess displacement": 1.5 * (displacements - surface.compute_distances(queries)).relu().mean(),
    }


def _compute_published_eva_losses(network: EvaNetwork, sampler: PatchSampler) -> dict[str, Tensor]:
    graph, surface = sampler.sample_batch(plain=True)
    new_points = network.expand(graph, network.compute_features(graph), 4).flatten(0, 1)
    to_truth, to_prediction = compute_squared_distances(new_points, surface.points)
    seeds = surface.points[::64]
    uniformities = [
        compute_uniformity(new_points, surface.points, seeds, radius=fraction**0.5)
        for fraction in _UNIFORMITY_AREA_FRACTIONS
    ]
    return {
        "chamfer": _PUBLISHED_CHAMFER_WEIGHT * (to_truth.mean() + to_prediction.mean()),
        "uniformity": _PUBLISHED_UNIFORMITY_WEIGHT * 0.01 * torch.stack(uniformities).mean(),
    }
