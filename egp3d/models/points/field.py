"""The `field` model: EGP3D as published, which fits an implicit field to each cloud."""

import logging
import math
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.geometry.sampling import downsample_farthest_points
from egp3d.models.devices import DeviceFallback
from egp3d.models.points import repulsion
from egp3d.models.points.distance_indicator import DistanceIndicator
from egp3d.models.points.edge_guide import PUBLISHED_EDGE_WEIGHTS, TUNED_EDGE_WEIGHTS, EdgeGuide, EdgeWeights
from egp3d.models.points.implicit_fields import AnchoredField, GlobalField, project_to_surface
from egp3d.models.points.knn_graph import CHUNK_SIZE, KnnGraph, StepCallback, build_graph, count_chunks, run_in_chunks
from egp3d.models.points.preprocessing import NormalizedCloud, StepCounter
from egp3d.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

MAX_POINTS = 150_000
_HULL_UPDATE_INTERVAL = 25  # iterations
_CANDIDATES_PER_POINT = 4
_NOISE_THRESHOLD = 0.02  # the indicator's median distance for the input points, in point spacings


@dataclass(frozen=True)
class Preset:
    """The settings of the fit. `FieldModel.with_settings` takes these names."""

    anchored: bool  # `AnchoredField`; otherwise `GlobalField`
    iterations: int
    batch: int  # an anchored field uses up to eight times as many queries for a large cloud
    learning_rate: float
    warm_up: int  # iterations
    nearest_weight: float  # of the distance from a projected query to its nearest input
    surface_weight: float  # of the field's value at the inputs; it decays to zero
    distance_weight: float  # of the field's value at the queries
    edges: EdgeWeights | None


PRESETS = {
    "default": Preset(
        anchored=True,
        iterations=100,
        batch=2048,
        learning_rate=0.06,
        warm_up=10,
        nearest_weight=0.0,
        surface_weight=0.5,
        distance_weight=0.03,
        edges=TUNED_EDGE_WEIGHTS,
    ),
    "paper": Preset(
        anchored=False,
        iterations=2000,
        batch=500,
        learning_rate=0.001,
        warm_up=200,
        nearest_weight=1.0,
        surface_weight=0.5,
        distance_weight=0.1,
        edges=PUBLISHED_EDGE_WEIGHTS,
    ),
}


class FieldModel:
    name = "field"
    uses_grid = False

    def __init__(
        self, indicator: DistanceIndicator, device: str | None = None, preset: str | Preset = "default"
    ) -> None:
        if isinstance(preset, str) and preset not in PRESETS:
            raise InputError(f"field has no preset {preset!r}. Use {' or '.join(PRESETS)}.")
        self.preset = PRESETS[preset] if isinstance(preset, str) else preset
        self._fallback = DeviceFallback(lambda device: deepcopy(indicator).to(device).requires_grad_(False), device)

    @property
    def device(self) -> str:
        return self._fallback.device

    def with_settings(self, **changes: Any) -> Self:
        """Return a copy whose preset differs in these values, such as `edges=None`."""
        model = copy(self)
        model.preset = replace(self.preset, **changes)
        return model

    def upsample(
        self, data: Frame | PointCloud, rate: float = 4, *, progress: ProgressCallback | None = None
    ) -> PointCloud:
        """Return `rate` times as many points, from 2 to 16, in the coordinate frame and unit of `data`.

        A frame should hold one object, whose color edges guide the fit.
        """
        cloud = NormalizedCloud.from_source(data, rate, self.name, MAX_POINTS)
        logger.info("Fitting a field to %d points on %s", len(cloud.points), self.device)
        return self._fallback.run(lambda indicator: self._upsample_cloud(indicator, cloud, progress))

    def _upsample_cloud(
        self, indicator: DistanceIndicator, cloud: NormalizedCloud, progress: ProgressCallback | None
    ) -> PointCloud:
        preset = self.preset
        graph = build_graph(cloud.points, self.device)
        guide = EdgeGuide.from_cloud(cloud, preset.edges) if preset.edges else None
        steps_per_chunk = _CANDIDATES_PER_POINT + repulsion.STEPS_PER_CHUNK
        on_step = StepCounter(progress, preset.iterations + steps_per_chunk * count_chunks(cloud.target_point_count))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(2023)
            field = (AnchoredField(graph) if preset.anchored else GlobalField()).to(self.device)
            with torch.enable_grad():
                _FieldFitter(field, graph, indicator, preset).fit(guide, on_step)
            field.requires_grad_(False)
            points = _sample_surface(field, graph, cloud.target_point_count, preset.anchored, on_step)
        return cloud.to_point_cloud(points.cpu().numpy(), graph.neighbor_index)


class _FieldFitter:
    """Trains `field` so that it projects queries to points where `indicator` predicts zero distance."""

    def __init__(self, field: nn.Module, graph: KnnGraph, indicator: DistanceIndicator, preset: Preset) -> None:
        self._field = field
        self._graph = graph
        self._indicator = indicator
        self._preset = preset
        self._features = indicator.compute_features(graph)
        points = graph.points
        input_distances = indicator(graph, self._features, points[:: 1 + len(points) // CHUNK_SIZE])
        self._is_noisy = bool(input_distances.median() > _NOISE_THRESHOLD * graph.scale.median())
        neighbor_distances, _ = graph.neighbor_index.query(points.cpu().numpy(), min(51, len(points)))
        self._query_deviations = 0.2 * points.new_tensor(neighbor_distances[:, -1:])
        self._batch_size = preset.batch
        if preset.anchored:
            self._batch_size = min(max(len(points) // 3, preset.batch), 8 * preset.batch)

    def fit(self, guide: EdgeGuide | None, on_step: StepCallback) -> None:
        preset = self._preset
        optimizer = torch.optim.Adam(self._field.parameters(), preset.learning_rate)
        hull_queries = self._graph.points[:0]
        for step in range(preset.iterations):
            finished_fraction = step / preset.iterations
            schedule = min((step + 1) / preset.warm_up, (1 + math.cos(math.pi * finished_fraction)) / 2)
            optimizer.param_groups[0]["lr"] = preset.learning_rate * schedule
            loss = self._compute_loss(finished_fraction)
            optimizer.zero_grad()
            if guide:
                if step % _HULL_UPDATE_INTERVAL == 0:
                    hull_queries = self._find_hull_queries(guide)
                hull_points, _ = project_to_surface(self._field, hull_queries, differentiable=True)
                guide.compute_loss(hull_points).backward()
                if isinstance(self._field, AnchoredField):
                    self._field.keep_only_disc_gradients()
            loss.backward()
            optimizer.step()
            on_step()

    def _compute_loss(self, finished_fraction: float) -> Tensor:
        preset = self._preset
        inputs = self._graph.points
        input_indices = torch.randint(len(inputs), (self._batch_size,)).to(inputs.device)
        queries = self._sample_queries(input_indices)
        projected_points, distances = project_to_surface(self._field, queries, differentiable=True)
        loss: Tensor = self._indicator(self._graph, self._features, projected_points).mean()
        if preset.nearest_weight:
            nearest_inputs = inputs[self._graph.find_nearest(queries, 1)[:, 0]]
            loss = loss + preset.nearest_weight * (projected_points - nearest_inputs).norm(dim=1).mean()
        if not self._is_noisy:
            input_distances = self._field(inputs[input_indices[:512]])
            loss = loss + preset.surface_weight * (1 - finished_fraction) * input_distances.mean()
        if preset.anchored or not self._is_noisy:
            loss = loss + preset.distance_weight * distances.mean()
        return loss

    def _sample_queries(self, input_indices: Tensor) -> Tensor:
        centers = self._graph.points[input_indices]
        noise = torch.randn(len(centers), 3).to(centers)
        if self._preset.anchored:  # such a field is only ever evaluated close to the surface
            local_offsets = noise[:, None] * noise.new_tensor([0.55, 0.55, 0.08])
            return centers + self._graph.to_world(input_indices, local_offsets)[:, 0]
        queries = centers + noise * self._query_deviations[input_indices]
        uniform_count = len(queries) // 20
        queries[:uniform_count] = torch.rand(uniform_count, 3).to(centers) * 2.2 - 1.1
        return queries

    def _find_hull_queries(self, guide: EdgeGuide) -> Tensor:
        """Return the queries whose projections form the surface's outline in the color image."""
        queries = _jitter_inputs(self._graph, min(8 * len(self._graph.points), 100_000), self._preset.anchored)
        return queries[guide.compute_hull(_project_in_chunks(self._field, queries))]


def _sample_surface(field: nn.Module, graph: KnnGraph, count: int, anchored: bool, on_step: StepCallback) -> Tensor:
    """Return (count, 3) evenly spread points on the zero level of `field`."""

    def evaluate_field(query_points: Tensor) -> Tensor:
        return run_in_chunks(len(query_points), lambda rows: field(query_points[rows]))

    def project(query_points: Tensor) -> Tensor:
        return _project_in_chunks(field, query_points, on_step)

    candidates = project(_jitter_inputs(graph, _CANDIDATES_PER_POINT * count, anchored))
    residuals = evaluate_field(candidates)
    # Drop candidates that are farther from the surface than every input point, but never more than a quarter.
    max_residual = max(evaluate_field(graph.points).max(), residuals.kthvalue(len(residuals) * 3 // 4).values)
    candidates = candidates[residuals <= max_residual]
    points = candidates[downsample_farthest_points(candidates.cpu().numpy(), count)]
    return repulsion.relax_points(points, graph, project, on_step) if anchored else points


def _jitter_inputs(graph: KnnGraph, count: int, tangential: bool) -> Tensor:
    """Return (count, 3) copies of the input points, each displaced by about the point spacing."""
    input_indices = torch.arange(count, device=graph.points.device) % len(graph.points)
    deviations = graph.points.new_tensor([0.6, 0.6, 0.03 if tangential else 0.6])
    local_offsets = torch.randn(count, 1, 3).to(graph.points) * deviations
    return graph.points[input_indices] + graph.to_world(input_indices, local_offsets)[:, 0]


def _project_in_chunks(field: nn.Module, query_points: Tensor, on_step: StepCallback | None = None) -> Tensor:
    return run_in_chunks(len(query_points), lambda rows: project_to_surface(field, query_points[rows])[0], on_step)
