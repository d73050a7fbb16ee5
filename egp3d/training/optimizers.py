"""Muon for hidden weight matrices, and AdamW for biases and output layers."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MAX_OUTPUT_LAYER_ROWS = 4  # a layer with so few outputs is a last one, which Adam trains better
_ADAM_RATE_FACTOR = 0.3  # biases that move faster switch whole layers off
_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class _BatchedMuon(torch.optim.Optimizer):
    """Muon with AdamW's update size. Unlike torch's, it batches equal shapes, and stays in float32 on a CPU."""

    def __init__(self, matrices: list[Tensor]) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": 0.0})
        for matrix in matrices:
            self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = _orthogonalize(torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM))
            torch._foreach_mul_(matrices, 1 - group["lr"] * _WEIGHT_DECAY)
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * 0.2 * max(matrices[0].shape) ** 0.5)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (N, rows, columns) `matrices` close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.mT if is_tall else x).to(matrices.dtype, memory_format=torch.contiguous_format)


class Optimizers:
    """Both optimizers, over views of the parameters in which each kernel is flattened to a matrix."""

    def __init__(self, networks: nn.Module) -> None:
        self.parameters: dict[str, Tensor] = {}
        for name, parameter in networks.named_parameters():
            shape = (len(parameter), -1) if parameter.ndim > 1 else (-1,)
            parameter.grad = torch.zeros_like(parameter)
            self.parameters[name] = parameter.detach().view(shape)
            self.parameters[name].grad = parameter.grad.view(shape)
        hidden = {name: view for name, view in self.parameters.items() if _is_hidden_matrix(name, view)}
        others = {name: view for name, view in self.parameters.items() if name not in hidden}
        self._muon = _BatchedMuon(list(hidden.values()))
        self._adam = torch.optim.AdamW(list(others.values()), betas=(0.9, 0.99), weight_decay=0.0)
        self._owners = dict.fromkeys(hidden, self._muon) | dict.fromkeys(others, self._adam)

    def step(self, learning_rate: float) -> None:
        for optimizer, factor in ((self._muon, 1), (self._adam, _ADAM_RATE_FACTOR)):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * factor
            optimizer.step()

    def get_state(self) -> dict[str, Tensor]:
        """Return each parameter under its name, and its optimizer state under `name/key`."""
        tensors = {name: view.clone() for name, view in self.parameters.items()}
        for name, view in self.parameters.items():
            tensors |= {f"{name}/{key}": value for key, value in self._owners[name].state.get(view, {}).items()}
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        for label, value in tensors.items():
            name, _, key = label.partition("/")
            view = self.parameters[name]
            if key:
                self._owners[name].state[view][key] = value if key == "step" else value.to(view.device)
            else:
                view.copy_(value)


def _is_hidden_matrix(name: str, view: Tensor) -> bool:
    return view.ndim > 1 and len(view) > _MAX_OUTPUT_LAYER_ROWS and not name.endswith(".head.weight")
