"""Weight files of the grid models, and the registry that opens them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import egp3d
from egp3d import Egp3dError
from egp3d.io.tensor_file import read_tensors
from egp3d.models import registry
from egp3d.models.live.config import DEFAULT_CONFIGS
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.weights import FORMAT, get_parameter_shapes, load_weights, save_weights
from tests.support.weights import load_shipped_weights

architectures = pytest.mark.parametrize("architecture", ["live", "large"])


@pytest.mark.parametrize(("name", "max_bytes"), [("live", 5_000_000), ("large", 15_000_000)])
def test_shipped_weights_are_small(name, max_bytes):
    assert registry.get_model_spec(name).weights_path.stat().st_size < max_bytes


@architectures
@pytest.mark.parametrize("rate", [4, 16])
def test_exported_shapes_match_the_network_at_any_width(architecture, rate):
    """If this fails after a change to a network, run `make graphs`."""
    default = DEFAULT_CONFIGS[architecture][rate]
    config = replace(default, widths=(5, 7, 11, 13)[: len(default.widths)], refiner_width=17)
    expected = {name: tuple(tensor.shape) for name, tensor in GridNetwork(config).state_dict().items()}
    assert get_parameter_shapes(config) == expected


@architectures
def test_weights_round_trip_exactly(architecture, tmp_path):
    weights = load_shipped_weights(architecture)
    weights[16].parameters["refiner.head.bias"][0] = 1 / 3  # float16 cannot hold this
    save_weights(weights, tmp_path / "copy", "{}")
    assert egp3d.load_model(tmp_path / "copy", "cpu").name == architecture
    for rate, (config, parameters) in load_weights(tmp_path / "copy", architecture).items():
        assert config == weights[rate].config
        np.testing.assert_equal(parameters, weights[rate].parameters)


def test_pickle_is_refused_without_being_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(Egp3dError, match="cannot be read as safetensors"):
        egp3d.load_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("tensors", "metadata", "cause"),
    [
        ({}, {"content": "tiles"}, "does not hold egp3d weights"),
        ({}, {"format": str(FORMAT + 1)}, "Upgrade"),
        ({}, {"x4.config": "{}"}, "not those of the live model"),
        ({}, {"content": "large weights"}, "not those of the large model"),
        ({"x4.refiner.head.bias": np.zeros(3, np.float32)}, {}, r"head.bias has shape \(3,\); expected \(8,\)"),
        ({"x4.refiner.head.bias": np.full(8, np.nan, np.float32)}, {}, "not finite"),
    ],
)
def test_invalid_weights_are_refused_with_the_cause(tmp_path, tensors, metadata, cause):
    valid_tensors, valid_metadata = read_tensors(
        registry.get_model_spec("live").weights_path, "live weights", FORMAT, ""
    )
    save_file(valid_tensors | tensors, tmp_path / "invalid", valid_metadata | metadata)
    with pytest.raises(Egp3dError, match=cause):
        egp3d.load_model(tmp_path / "invalid")


@pytest.mark.parametrize(("device", "expected"), [("cpu", "live"), ("cuda", "large"), ("mps", "large")])
def test_default_model_follows_the_device(monkeypatch, device, expected):
    monkeypatch.setattr(registry, "select_device", lambda _: device)
    assert registry.select_default_model() == expected
