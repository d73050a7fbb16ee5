"""The registry's loader for the point models."""

from egp3d.models.base import Upsampler
from egp3d.models.points.eva import EvaModel
from egp3d.models.points.eva_network import EvaNetwork
from egp3d.models.points.field import FieldModel
from egp3d.models.points.weights import load_network
from egp3d.models.registry import ModelSpec


def create_point_model(spec: ModelSpec, device: str | None) -> Upsampler:
    network = load_network(spec.model_type, spec.weights_path)
    if isinstance(network, EvaNetwork):
        return EvaModel(network, device)
    return FieldModel(network, device, spec.variant)
