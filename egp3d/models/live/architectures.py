"""The grid architectures, as the backends see them. Importing this does not import torch.

Every network has three coarse stages, joined by named tensors, and then the refiner:

    describe   depth and guide to features, in float32
    trunk      the learned backbone
    assemble   the backbone's output to a depth image, in float32
"""

from pathlib import Path
from typing import NamedTuple


class Architecture(NamedTuple):
    stage_classes: tuple[str, str, str]  # as "module:class" in this package
    trunk_inputs: tuple[str, ...]
    assemble_inputs: tuple[str, ...]  # after "valid"
    is_lightweight: bool  # on a CPU, each core takes whole tiles, and the whole trunk may run at reduced precision
    size_multiple: int  # of the input's height and width, from the U-Net's downsampling
    halo_px: int  # sensor pixels that a tile reads beyond those that it outputs
    max_tile_px: dict[int, int]  # by rate, the longest side of a tile; bounds the memory


_DIRECTORY = Path(__file__).parent
SHARED_PREFIX = "trunk.shared."  # parameters that both rates use; files hold them once, with the first rate's

ARCHITECTURES = {
    "live": Architecture(
        stage_classes=("live_stages:LiveFeatureExtractor", "live_stages:LiveBackbone", "live_stages:LiveDecoder"),
        trunk_inputs=("features",),
        assemble_inputs=("head", "base", "candidates", "side"),
        is_lightweight=True,
        size_multiple=4,
        halo_px=20,
        max_tile_px={4: 640, 16: 384},
    ),
    "large": Architecture(
        stage_classes=(
            "large_features:LargeFeatureExtractor",
            "large_stages:LargeBackbone",
            "large_stages:LargeDecoder",
        ),
        trunk_inputs=("features", "guide_features", "base", "valid", "context_mask", "candidates"),
        assemble_inputs=("head", "layers"),
        is_lightweight=False,
        size_multiple=8,
        halo_px=32,
        max_tile_px={4: 448, 16: 288},
    ),
}


def get_graph_path(architecture: str, rate: int, stage: str) -> Path:
    return _DIRECTORY / "graphs" / f"{architecture}-x{rate}-{stage}.onnx"


def get_shapes_path(architecture: str, rate: int) -> Path:
    return _DIRECTORY / "graphs" / f"{architecture}-x{rate}-shapes.json"
