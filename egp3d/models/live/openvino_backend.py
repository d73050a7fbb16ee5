"""A grid model on a CPU: the exported network in OpenVINO, between Numba's geometry kernels.

For a small network each core takes whole tiles. That is faster, despite their overlap, than cores that wait for each
other at every layer.
"""

import os
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from egp3d.core.colorization import numba_kernels
from egp3d.core.colorization.numba_backend import colorize_depth
from egp3d.core.colorization.projection import make_color_projection
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.geometry.morphology import dilate
from egp3d.models.live.architectures import ARCHITECTURES
from egp3d.models.live.guide import find_guide_inverse_depth
from egp3d.models.live.openvino_compile import compile_stage, get_input_names, get_output_tensors
from egp3d.models.live.openvino_refinement import PointRefiner, compile_refiner
from egp3d.models.live.tiling import Tile, plan_tiles
from egp3d.models.live.weights import NetworkWeights, Weights
from egp3d.utils import parallel
from egp3d.utils.arrays import Array, set_readonly
from egp3d.utils.progress import ProgressCallback, ignore_progress


class OpenVinoBackend:
    def __init__(self, weights: Weights, allow_half: bool = True) -> None:
        """With `allow_half`, the networks run at reduced precision on processors that are faster at it."""
        self._weights = weights
        is_lightweight = ARCHITECTURES[weights[min(weights)].config.architecture].is_lightweight
        worker_count = parallel.WORKER_COUNT if is_lightweight else 1
        self._workers = [_Worker(weights, allow_half and is_lightweight, is_lightweight) for _ in range(worker_count)]

    def upsample(self, frame: Frame, rate: int, progress: ProgressCallback = ignore_progress) -> PointCloud:
        config = self._weights[rate].config
        plan = plan_tiles(config, *frame.depth.shape)
        worker_count = min(len(self._workers), len(plan.tiles))
        thread_count = max((os.cpu_count() or 1) // worker_count, 1)
        rays = frame.rig.depth.upscale(config.scale).get_rays()
        inverse_depth = find_guide_inverse_depth(frame.inverse_depth, config.guide_radii, dilate)
        depth, confidence = np.empty((2, *rays.shape[1:]), np.float32)

        def run_worker(worker_index: int) -> None:
            for tile_index in range(worker_index, len(plan.tiles), worker_count):
                if worker_index == 0:  # the caller's thread
                    progress(tile_index, len(plan.tiles))
                tile = plan.tiles[tile_index]
                network = self._workers[worker_index].get_network(rate, plan.shape, thread_count)
                network.load_tile(tile, frame, rays, inverse_depth)
                network.infer(tile, plan.refine_count, depth[tile.output_region], confidence[tile.output_region])

        parallel.run_in_parallel(*(partial(run_worker, index) for index in range(worker_count)))
        points, colors, colored, mask = colorize_depth(set_readonly(depth), frame)
        progress(len(plan.tiles), len(plan.tiles))
        return PointCloud(points, colors, colored, mask, confidence=set_readonly(confidence[mask]))


class _Worker:
    """One thread's own compiled networks and buffers."""

    def __init__(self, weights: Weights, allow_half: bool, is_lightweight: bool) -> None:
        get_refiner = cache(lambda rate, thread_count: compile_refiner(weights[rate], allow_half, thread_count))

        def compile_network(rate: int, shape: tuple[int, int], thread_count: int) -> _TileNetwork:
            refiner = get_refiner(rate, 1 if is_lightweight else thread_count)
            return _TileNetwork(weights[rate], shape, allow_half, thread_count, refiner)

        self.get_network = lru_cache(maxsize=2 if is_lightweight else 1)(compile_network)


class _TileNetwork:
    """The stages for one tile size, joined by shared buffers."""

    def __init__(
        self, weights: NetworkWeights, shape: tuple[int, int], allow_half: bool, thread_count: int, refiner: Any
    ) -> None:
        config = weights.config
        shapes = {"depth": (1, 1, *shape), "guide": (1, 3 * config.rate, *shape)}
        tensors: dict[str, Any] = {}
        self._requests = []
        for stage in ("describe", "trunk", "assemble"):
            request = compile_stage(weights, stage, shapes, allow_half and stage == "trunk", thread_count)
            for index, name in enumerate(get_input_names(request)):
                if name in tensors:
                    request.set_input_tensor(index, tensors[name])
            tensors |= get_output_tensors(request)
            shapes = {name: tensor.data.shape for name, tensor in tensors.items()}
            self._requests.append(request)
        depth, guide = (tensor.data for tensor in self._requests[0].input_tensors)
        self._depth = depth[0, 0]
        self._guide = guide.reshape(3, config.scale, config.scale, *shape)
        self._outputs = {name: tensor.data for name, tensor in tensors.items()}
        self._refiner = PointRefiner(config, refiner, depth, guide, self._outputs)

    def load_tile(self, tile: Tile, frame: Frame, rays: Array, inverse_depth: Array) -> None:
        """Fill the input buffers, with holes and black beyond the frame's border."""
        height, width = frame.depth[tile.input_region].shape
        for buffer in (self._depth, self._guide):
            buffer[..., height:, :] = 0
            buffer[..., width:] = 0
        np.fmax(frame.depth[tile.input_region], 0, out=self._depth[:height, :width])
        top, left = (span.start for span in tile.input_region)
        numba_kernels.sample_guide(
            top, left, inverse_depth, rays, make_color_projection(frame.rig), frame.color, self._guide
        )

    def infer(self, tile: Tile, refine_count: int, depth: Array, confidence: Array) -> None:
        """Write the tile's part of the enlarged `depth` and `confidence`."""
        for request in self._requests:
            request.infer(share_outputs=True)
        self._refiner.refine(tile.crop, refine_count)
        depth[:] = self._outputs["depth"][0, 0][tile.crop]
        np.negative(self._outputs["certainty"][0, 0][tile.crop], out=confidence)
        np.exp(confidence.clip(max=30, out=confidence), out=confidence)
        np.reciprocal(np.add(confidence, 1, out=confidence), out=confidence)
