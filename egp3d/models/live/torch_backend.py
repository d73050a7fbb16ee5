"""A grid model in torch, from frame to cloud on one device."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from egp3d.core.colorization import torch_backend as colorization
from egp3d.core.colorization.projection import make_color_projection
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.core.rig import Rig
from egp3d.models.live.guide_torch import sample_guide
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.tiling import plan_tiles
from egp3d.models.live.weights import Weights
from egp3d.utils.arrays import set_readonly
from egp3d.utils.cuda_graph import capture_cuda_graph
from egp3d.utils.progress import ProgressCallback, ignore_progress


class TorchBackend:
    def __init__(self, weights: Weights, device: str) -> None:
        self._device = torch.device(device)
        networks = {rate: GridNetwork(*weights[rate]).to(device).requires_grad_(False).eval() for rate in weights}
        self._get_plan = lru_cache(maxsize=2)(
            lambda rig, rate: InferencePlan(networks[rate], rig, torch.device(device))
        )

    def upsample(self, frame: Frame, rate: int, progress: ProgressCallback = ignore_progress) -> PointCloud:
        with torch.cuda.device(self._device if self._device.type == "cuda" else -1):
            return self._get_plan(frame.rig, rate).upsample(frame, progress)


class InferencePlan:
    """The buffers and constants for one rig and rate, and on CUDA the graph that runs them."""

    def __init__(self, network: GridNetwork, rig: Rig, device: torch.device) -> None:
        self._network = network
        self._is_cuda = device.type == "cuda"
        self._view = make_color_projection(rig)
        self._fisheye = rig.color.lens == "fisheye"
        self._tile_plan = plan_tiles(network.config, rig.depth.height, rig.depth.width)
        self._rays = torch.tensor(rig.depth.get_rays(), device=device)
        self._fine_rays = torch.tensor(rig.depth.upscale(network.config.scale).get_rays(), device=device)
        self._depth = torch.zeros(1, 1, rig.depth.height, rig.depth.width, device=device)
        self._image = torch.zeros(rig.color.height, rig.color.width, 3, dtype=torch.uint8, device=device)
        self._staging = [
            torch.empty_like(tensor, device="cpu", pin_memory=self._is_cuda) for tensor in (self._depth, self._image)
        ]
        self._replay = capture_cuda_graph(self.compute_dense_cloud) if self._is_cuda else None

    @torch.no_grad()
    def compute_dense_cloud(self, progress: ProgressCallback = ignore_progress) -> tuple[Tensor, ...]:
        """Return, for every enlarged pixel: its point, color, `colored` flag and confidence, and whether it exists."""
        config = self._network.config
        depth = self._depth.nan_to_num()
        image = self._image.permute(2, 0, 1)[None]
        guide = sample_guide(depth, self._fine_rays[None], image, self._view, self._fisheye, config.guide_radii)
        rows, columns = self._tile_plan.tiles[-1].input_region
        padding = 0, columns.stop - depth.shape[-1], 0, rows.stop - depth.shape[-2]
        inputs = F.pad(depth, padding), F.pad(guide, padding)
        enlarged, certainty = torch.empty_like(self._fine_rays)
        dtype = torch.float16 if self._is_cuda else None
        for index, tile in enumerate(self._tile_plan.tiles):
            progress(index, len(self._tile_plan.tiles))
            tile_inputs = (tensor[(..., *tile.input_region)] for tensor in inputs)
            enlarged[tile.output_region], certainty[tile.output_region] = self._network(
                *tile_inputs, tile.crop, self._tile_plan.refine_count, dtype
            )
        occlusion = colorization.compute_occlusion_map(depth, self._rays, self._view, self._fisheye)
        *planes, mask = colorization.colorize_depth(
            enlarged, self._fine_rays, self._image, occlusion, self._view, self._fisheye
        )
        return *planes, certainty.sigmoid().ravel(), mask

    def upsample(self, frame: Frame, progress: ProgressCallback) -> PointCloud:
        inputs = zip((frame.depth, frame.color), self._staging, (self._depth, self._image), strict=True)
        for array, staging, tensor in inputs:
            staging.numpy()[:] = array
            tensor.copy_(staging, non_blocking=self._is_cuda)
        *planes, exists = self._replay() if self._replay else self.compute_dense_cloud(progress)
        indices = exists.ravel().nonzero()[:, 0]
        # Non-blocking copies land in pinned memory, which is several times faster to fill.
        tensors = *(plane[indices] for plane in planes), exists
        results = [tensor.to("cpu", non_blocking=self._is_cuda) for tensor in tensors]
        if self._is_cuda:
            torch.cuda.current_stream().synchronize()
        points, colors, colored, confidence, mask = (set_readonly(result.numpy()) for result in results)
        progress(len(self._tile_plan.tiles), len(self._tile_plan.tiles))
        return PointCloud(points, colors, colored, mask, confidence=confidence)
