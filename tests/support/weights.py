"""Access to the grid models' weights."""

from egp3d.models.live.weights import load_weights
from egp3d.models.registry import get_model_spec


def load_shipped_weights(name):
    return load_weights(get_model_spec(name).weights_path, name)
