"""The one definition of a grid network, for training, the GPU and (exported) the CPU."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from egp3d.models.live.architectures import ARCHITECTURES
from egp3d.models.live.config import NetworkConfig
from egp3d.models.live.prediction import DepthDecoder, Prediction
from egp3d.models.live.refinement import (
    REFINE_THRESHOLD,
    RefinerInput,
    RefinerOutput,
    apply_refinement,
    decode_refiner_output,
)
from egp3d.models.live.refiner import Refiner, get_block_maximum
from egp3d.utils.arrays import Array


def _autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[object]:
    return torch.autocast(device.type, dtype, cache_enabled=False) if dtype else nullcontext()


class GridNetwork(nn.Module):
    """Methods take (B, 1, H, W) `depth` in metres with 0 in holes, and a (B, 3 * rate, H, W) `guide` from 0 to 255.

    `dtype` is the reduced precision of the trunk and the refiner, or None for float32.
    """

    def __init__(self, config: NetworkConfig, parameters: Mapping[str, Array] | None = None) -> None:
        super().__init__()
        self.config = config
        self.architecture = ARCHITECTURES[config.architecture]
        extractor, backbone, decoder = (
            resolve_name(f"{__package__}.{name}") for name in self.architecture.stage_classes
        )
        self.describe: nn.Module = extractor()
        self.trunk: nn.Module = backbone(config)
        self.assemble: DepthDecoder = decoder(config)
        self.refiner = Refiner(config)
        if parameters is not None:
            self.load_state_dict({name: torch.tensor(array) for name, array in parameters.items()})

    def run_backbone(self, depth: Tensor, guide: Tensor, dtype: torch.dtype | None) -> dict[str, Tensor]:
        """Return the float32 outputs of `describe` and `trunk`, by name."""
        tensors: dict[str, Tensor] = self.describe(depth, guide)
        inputs = [
            tensors[name].to(dtype, memory_format=torch.channels_last) if name.endswith("features") else tensors[name]
            for name in self.architecture.trunk_inputs
        ]
        with _autocast(depth.device, dtype):
            outputs = self.trunk(*inputs)
        return tensors | {name: output.float().contiguous() for name, output in outputs.items()}

    def predict(self, tensors: Mapping[str, Tensor]) -> Prediction:
        """Decode the result of `run_backbone`."""
        return self.assemble.predict(*(tensors[name] for name in self.architecture.assemble_inputs))

    def run_refiner(self, inputs: RefinerInput, dtype: torch.dtype | None) -> RefinerOutput:
        with _autocast(inputs.point_features.device, dtype):
            outputs = self.refiner(*inputs)
        return decode_refiner_output(outputs.float(), inputs.point_features)

    def forward(
        self, depth: Tensor, guide: Tensor, region: tuple[slice, slice], refine_count: int, dtype: torch.dtype | None
    ) -> tuple[Tensor, Tensor]:
        """Return the depth (0 where there is no point) and the certainty logit of one tile, for a batch of one.

        Both cover `region` of the enlarged tile, in which up to `refine_count` points are refined.
        No shape depends on a value, so a CUDA graph can replay this.
        """
        tensors = self.run_backbone(depth, guide, dtype)
        inputs = (tensors[name] for name in self.architecture.assemble_inputs)
        coarse = self.assemble.forward(tensors["valid"], *inputs)
        planes = coarse.stack_refiner_planes()
        shape = coarse.depth.shape
        indices = torch.arange(shape.numel(), device=depth.device).view(shape[-2:])[region].ravel()
        certainty = coarse.certainty.ravel()
        lowest, order = certainty[indices].topk(min(refine_count, len(indices)), largest=False, sorted=False)
        points = indices[order]
        is_uncertain = lowest < REFINE_THRESHOLD

        output = self.run_refiner(self.refiner.gather_inputs(planes, tensors["base"], depth, guide, points), dtype)
        output = output._replace(thin_structure_logit=torch.where(is_uncertain, output.thin_structure_logit, 0))
        offset, is_kept, refined_certainty = apply_refinement(
            output, self.config.min_confidence_logit, lambda values: get_block_maximum(values, points, shape)
        )
        refined_depth = (planes[:, 0].ravel()[points] + offset).exp() * is_kept

        def merge(image: Tensor, values: Tensor) -> Tensor:
            values = torch.where(is_uncertain, values, image[points])
            return image.scatter(0, points, values).view(shape[-2:])[region]

        return merge(coarse.depth.ravel(), refined_depth), merge(certainty, refined_certainty)
