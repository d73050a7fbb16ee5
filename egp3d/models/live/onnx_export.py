"""Export the networks' stages as ONNX graphs without weights: `python -m egp3d.models.live.onnx_export [NAME...]`.

The package ships them, so that running on a CPU needs neither torch nor an exporter at start-up.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from egp3d.models.live.architectures import ARCHITECTURES, get_graph_path, get_shapes_path
from egp3d.models.live.config import DEFAULT_CONFIGS, NetworkConfig
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.prediction import CoarsePrediction
from egp3d.models.live.refinement import POINT_FEATURE_COUNT, SAMPLE_COUNT, RefinerInput

_THRESHOLD_NAMES = ("min_coverage", "min_confidence_logit")  # buffers that a weights file's config sets


class _WeightsAsInputs(nn.Module):
    def __init__(self, stage: nn.Module, weight_names: list[str]) -> None:
        super().__init__()
        self.stage = stage
        self._weight_names = weight_names

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        named_weights = dict(zip(self._weight_names, weights, strict=True))
        return torch.func.functional_call(self.stage, named_weights, tuple(inputs))


def _export_stage(stage: nn.Module, inputs: dict[str, Tensor], output_names: list[str], path: Path) -> None:
    weights = stage.state_dict() | {name: buffer for name, buffer in stage.named_buffers() if name in _THRESHOLD_NAMES}
    dynamic = torch.export.Dim.DYNAMIC
    dynamic_axes = [{2: dynamic, 3: dynamic} if tensor.ndim == 4 else {0: dynamic} for tensor in inputs.values()]
    program = torch.onnx.export(
        _WeightsAsInputs(stage, list(weights)).eval(),
        ([tensor.contiguous() for tensor in inputs.values()], [weight.clone() for weight in weights.values()]),
        input_names=[*inputs, *weights],
        output_names=[f"output.{name}" for name in output_names],
        dynamic_shapes=[dynamic_axes, [None] * len(weights)],
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")  # stack traces, with local paths
    graph.ClearField("value_info")
    for weight in graph.input[len(inputs) :]:  # a weights file sets the widths of the layers
        for axis in weight.type.tensor_type.shape.dim[:2]:
            axis.Clear()
    path.write_bytes(model.SerializeToString())


def export_graphs(config: NetworkConfig) -> None:
    network = GridNetwork(config).requires_grad_(False).eval()
    architecture = network.architecture
    frame = {"depth": torch.ones(1, 1, 40, 56), "guide": torch.zeros(1, 3 * config.rate, 40, 56, dtype=torch.uint8)}
    features = network.describe(*frame.values())
    trunk_inputs = {name: features[name] for name in architecture.trunk_inputs}
    trunk_outputs = network.trunk(*trunk_inputs.values())
    assemble_inputs = {name: (features | trunk_outputs)[name] for name in ("valid", *architecture.assemble_inputs)}
    widths = SAMPLE_COUNT, SAMPLE_COUNT, SAMPLE_COUNT, POINT_FEATURE_COUNT
    refiner_inputs = {name: torch.zeros(7, width) for name, width in zip(RefinerInput._fields, widths, strict=True)}
    stages = {
        "describe": (frame, list(features)),
        "trunk": (trunk_inputs, list(trunk_outputs)),
        "assemble": (assemble_inputs, list(CoarsePrediction._fields)),
        "refiner": (refiner_inputs, ["refiner"]),
    }
    for name, (inputs, output_names) in stages.items():
        path = get_graph_path(config.architecture, config.rate, name)
        _export_stage(network.get_submodule(name), inputs, output_names, path)


def export_shapes(config: NetworkConfig) -> None:
    """Write each parameter's dimensions as linear functions of the config's widths, for `get_parameter_shapes`."""

    def get_shapes(variables: list[int]) -> dict[str, Any]:
        network = GridNetwork(replace(config, widths=tuple(variables[:-1]), refiner_width=variables[-1]))
        return {name: np.array(tensor.shape) for name, tensor in network.state_dict().items()}

    identity = np.eye(len(config.widths) + 1, dtype=int)
    at_ones = get_shapes([1] * len(identity))
    at_steps = [get_shapes((1 + step).tolist()) for step in identity]
    lines = []
    for name, shape in at_ones.items():
        slopes = np.column_stack([shapes[name] - shape for shapes in at_steps])
        lines.append(f"{json.dumps(name)}: {np.column_stack([shape - slopes.sum(1), slopes]).tolist()}")
    get_shapes_path(config.architecture, config.rate).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for architecture_name in sys.argv[1:] or ARCHITECTURES:
        for default_config in DEFAULT_CONFIGS[architecture_name].values():
            export_shapes(default_config)
            export_graphs(default_config)
