"""Compiling a network's exported stages with OpenVINO."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from egp3d.models.live.architectures import get_graph_path
from egp3d.models.live.weights import NetworkWeights


def _import_runtime() -> Any:
    """Import OpenVINO without its converter, which reports every import over the network."""
    converter = "openvino.tools.ovc"
    modules: dict[str, Any] = sys.modules
    modules.setdefault(converter, None)
    try:
        import openvino
    finally:
        if modules[converter] is None:
            del modules[converter]
    return openvino


openvino = _import_runtime()
_CORE = openvino.Core()


def compile_stage(
    weights: NetworkWeights, stage: str, shapes: Mapping[str, Sequence[int]], allow_half: bool, thread_count: int
) -> Any:
    """Return an inference request for `stage`. `shapes` holds, by name, at least the shapes of its inputs."""
    config = weights.config
    constants = weights.parameters | {
        "assemble.min_coverage": np.array([config.min_coverage], np.float32),
        "assemble.min_confidence_logit": np.array([config.min_confidence_logit], np.float32),
    }
    model = _CORE.read_model(get_graph_path(config.architecture, config.rate, stage).read_bytes())
    for parameter in model.get_parameters():
        if (name := f"{stage}.{parameter.get_friendly_name()}") in constants:
            parameter.output(0).replace(openvino.op.Constant(constants[name]).output(0))
            model.remove_parameter(parameter)
    model.reshape({port: list(shapes[port.node.get_friendly_name()]) for port in model.inputs})
    options: dict[str, object] = {
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_NUM_THREADS": thread_count,
    }
    if not allow_half:
        options["INFERENCE_PRECISION_HINT"] = "f32"
    return _CORE.compile_model(model, "CPU", options).create_infer_request()


def get_input_names(request: Any) -> list[str]:
    return [port.node.get_friendly_name() for port in request.model_inputs]


def get_output_tensors(request: Any) -> dict[str, Any]:
    """Return the request's own output buffers, by their names in the network."""
    return {
        name.removeprefix("output."): request.get_tensor(port)
        for port in request.model_outputs
        for name in port.get_names()
        if name.startswith("output.")
    }
