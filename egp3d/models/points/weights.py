"""Weight files of the `eva` and `field` models."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from egp3d.errors import InputError
from egp3d.io.tensor_file import read_tensors
from egp3d.models.points.distance_indicator import DistanceIndicator
from egp3d.models.points.eva_network import FORMS, EvaNetwork
from egp3d.utils.filesystem import write_atomically

FORMAT = 1
_HINT = "Give a model's name, or a .safetensors file from `egp3d train`."


def create_network(model_type: str, form: str = "default") -> EvaNetwork | DistanceIndicator:
    """Return a randomly initialized network for "eva" or "field"."""
    if form not in (FORMS if model_type == "eva" else ["default"]):
        raise InputError(f"{model_type} has no form {form!r}. Only eva has others: {', '.join(FORMS)}.")
    return EvaNetwork(form) if model_type == "eva" else DistanceIndicator()


def load_network(model_type: str, path: Path) -> EvaNetwork | DistanceIndicator:
    arrays, metadata = read_tensors(path, f"{model_type} weights", FORMAT, _HINT)
    with torch.random.fork_rng(devices=[]):
        network = create_network(model_type, metadata.get("form", "default"))
    expected_shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    for name in sorted(expected_shapes.keys() | arrays.keys()):
        actual_shape = arrays[name].shape if name in arrays else None
        if actual_shape != expected_shapes.get(name):
            raise InputError(
                f"{path}: tensor {name} has shape {actual_shape}; {model_type} expects {expected_shapes.get(name)}. "
                f"{_HINT}"
            )
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} holds weights that are not finite. Train again.")
    network.load_state_dict(tensors)
    return network


def save_network(network: nn.Module, path: Path, settings: str) -> None:
    """Write `network` to `path`. `settings` is the training configuration as JSON."""
    metadata = {"content": "field weights", "format": str(FORMAT), "settings": settings}
    if isinstance(network, EvaNetwork):
        metadata["content"] = "eva weights"
        metadata["form"] = next(name for name, form in FORMS.items() if form == network.form)
    tensors = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))
