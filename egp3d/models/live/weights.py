"""Weight files of the grid models."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save

from egp3d.errors import InputError
from egp3d.io.tensor_file import read_tensors
from egp3d.models.live.architectures import SHARED_PREFIX, get_shapes_path
from egp3d.models.live.config import SCALES, NetworkConfig
from egp3d.models.live.weights_migration import infer_config, migrate_arrays
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

FORMAT = 3


class NetworkWeights(NamedTuple):
    config: NetworkConfig
    parameters: dict[str, Array]  # float32, by their names in `GridNetwork`


Weights = dict[int, NetworkWeights]  # by rate


def load_weights(path: Path, architecture: str) -> Weights:
    hint = f"Give {architecture!r}, or a .safetensors file from `egp3d train`."
    arrays, metadata = read_tensors(path, f"{architecture} weights", FORMAT, hint)
    if metadata["format"] == "1":
        arrays = {name.replace(".", ".trunk.", 1): array for name, array in arrays.items()}
    try:
        weights, _ = unpack_weights(arrays, metadata, architecture, SCALES)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"The layers in {path} are not those of the {architecture} model: {error}. {hint}") from error
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"{path} holds weights that are not finite. Train again.")
    return weights


def save_weights(weights: Weights, path: Path, settings: str) -> None:
    """Write `weights` at half precision if that loses nothing, as for the shipped files, and otherwise in float32."""
    first_rate = min(weights)
    arrays = {
        f"x{rate}.{name}": array
        for rate, network in weights.items()
        for name, array in network.parameters.items()
        if rate == first_rate or not name.startswith(SHARED_PREFIX)
    }
    halves = {name: array.astype(np.float16) for name, array in arrays.items()}
    if all(np.array_equal(halves[name], array) for name, array in arrays.items()):
        arrays = halves
    metadata = get_config_metadata(network.config for network in weights.values())
    content = f"{weights[first_rate].config.architecture} weights"
    metadata |= {"content": content, "format": str(FORMAT), "settings": settings}
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(save(arrays, metadata))


def get_config_metadata(configs: Iterable[NetworkConfig]) -> dict[str, str]:
    return {f"x{config.rate}.config": config.to_json() for config in configs}


def unpack_weights(
    arrays: Mapping[str, Array], metadata: Mapping[str, str], architecture: str, rates: Iterable[int]
) -> tuple[Weights, dict[str, Array]]:
    """Sort and validate the arrays of a weights file or a checkpoint, whose names are like `x4.trunk.stem.bias`.

    Also return the optimizer state, which a checkpoint holds under `name/key`. Raises KeyError or ValueError.
    """
    version = int(metadata["format"])
    shared = {name.split(".", 1)[1]: array for name, array in arrays.items() if SHARED_PREFIX in name}
    weights = {}
    optimizer_state: dict[str, Array] = {}
    for rate in rates:
        prefix = f"x{rate}."
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        config = NetworkConfig.from_json(metadata[f"{prefix}config"]) if version >= 3 else infer_config(own, rate)
        if (config.architecture, config.rate) != (architecture, rate):
            raise ValueError(f"{prefix}config is for {config.architecture} at rate {config.rate}")
        shapes = get_parameter_shapes(config)
        if version < 3:
            own = migrate_arrays(own, rate, version, shapes)
        optimizer_state |= {prefix + name: array for name, array in own.items() if "/" in name}
        parameters = {name: array for name, array in (shared | own).items() if "/" not in name}
        weights[rate] = NetworkWeights(config, _validate_parameters(parameters, shapes))
    return weights, optimizer_state


def get_parameter_shapes(config: NetworkConfig) -> dict[str, tuple[int, ...]]:
    """Return the shapes in `GridNetwork(config)`, without importing torch.

    The exported table gives each dimension as coefficients of 1, each U-Net width and the refiner's width.
    """
    table = json.loads(get_shapes_path(config.architecture, config.rate).read_text())
    variables = [1, *config.widths, config.refiner_width]
    return {name: tuple(np.dot(coefficients, variables).tolist()) for name, coefficients in table.items()}


def _validate_parameters(parameters: dict[str, Array], shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Return `parameters` in float32 and in `shapes`. A checkpoint holds each kernel flattened to a matrix."""
    if mismatched_names := sorted(parameters.keys() ^ shapes.keys()):
        raise ValueError(f"tensor {mismatched_names[0]} is {'missing' if mismatched_names[0] in shapes else 'unknown'}")
    for name, shape in shapes.items():
        if parameters[name].shape not in (shape, (shape[0], math.prod(shape[1:]))):
            raise ValueError(f"tensor {name} has shape {parameters[name].shape}; expected {shape}")
    return {name: parameters[name].astype(np.float32).reshape(shape) for name, shape in shapes.items()}
