"""The table of models. Adding one takes a module with a loader, and a line in `MODEL_SPECS`."""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from egp3d.errors import InputError
from egp3d.io.tensor_file import read_content_type
from egp3d.models.base import Upsampler
from egp3d.models.devices import select_device

_DIRECTORY = Path(__file__).parent
_GRID_LOADER = "egp3d.models.live.model:create_grid_model"
_POINT_LOADER = "egp3d.models.points.loading:create_point_model"


class ModelSpec(NamedTuple):
    model_type: str  # a weights file's `content` is this, followed by " weights"
    weights_path: Path
    loader: str  # "module:function", imported on first use; it takes a `ModelSpec` and a device
    uses_grid: bool
    variant: str = "default"


MODEL_SPECS = {
    "live": ModelSpec("live", _DIRECTORY / "live/live.safetensors", _GRID_LOADER, uses_grid=True),
    "large": ModelSpec("large", _DIRECTORY / "live/large.safetensors", _GRID_LOADER, uses_grid=True),
    "field": ModelSpec("field", _DIRECTORY / "points/field.safetensors", _POINT_LOADER, uses_grid=False),
    "field:paper": ModelSpec("field", _DIRECTORY / "points/field.safetensors", _POINT_LOADER, False, variant="paper"),
    "eva": ModelSpec("eva", _DIRECTORY / "points/eva.safetensors", _POINT_LOADER, uses_grid=False),
    "eva:published": ModelSpec("eva", _DIRECTORY / "points/eva-published.safetensors", _POINT_LOADER, uses_grid=False),
}


def get_model_spec(name_or_path: str | PathLike[str]) -> ModelSpec:
    """Look up a shipped model, or describe a weights file by its metadata."""
    if isinstance(name_or_path, str) and name_or_path in MODEL_SPECS:
        return MODEL_SPECS[name_or_path]
    path = Path(name_or_path)
    hint = f"Give {', '.join(MODEL_SPECS)}, or a .safetensors file from `egp3d train`."
    model_type = read_content_type(path, hint).removesuffix(" weights")
    if model_type not in MODEL_SPECS:
        raise InputError(f"{path} does not hold egp3d weights. {hint}")
    return MODEL_SPECS[model_type]._replace(weights_path=path)


def get_grid_model_spec(name_or_path: str | PathLike[str]) -> ModelSpec:
    """Like `get_model_spec`, for a job that needs a model on the depth grid."""
    spec = get_model_spec(name_or_path)
    if not spec.uses_grid:
        raise InputError(
            f"This job needs the live model or large, or a fine-tuned one, and {name_or_path} is {spec.model_type}."
        )
    return spec


def select_default_model(device: str | None = None) -> str:
    """Return the name of the model for when the user names none: `large` on a GPU, and `live` on a CPU."""
    return "large" if select_device(device) != "cpu" else "live"


def load_model(name_or_path: str | PathLike[str] = "live", device: str | None = None) -> Upsampler:
    """Load a shipped model, or a file from `egp3d train`. Without `device`, it picks CUDA, then MPS, then the CPU."""
    return _create_model(get_model_spec(name_or_path), device)


def load_grid_model(name_or_path: str | PathLike[str] = "live", device: str | None = None) -> Upsampler:
    return _create_model(get_grid_model_spec(name_or_path), device)


def load_point_model(name_or_path: str | PathLike[str] = "eva", device: str | None = None) -> Upsampler:
    spec = get_model_spec(name_or_path)
    if spec.uses_grid:
        raise InputError(
            f"The {spec.model_type} model needs a frame, with its grid and colour image. For a cloud, use eva or field."
        )
    return _create_model(spec, device)


def _create_model(spec: ModelSpec, device: str | None) -> Upsampler:
    model: Upsampler = resolve_name(spec.loader)(spec, device)
    return model
