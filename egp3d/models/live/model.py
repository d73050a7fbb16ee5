"""The grid models, `live` and `large`, as users call them."""

import logging
import threading
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Protocol

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.models.devices import DeviceFallback
from egp3d.models.live.config import SCALES
from egp3d.models.live.weights import Weights, load_weights
from egp3d.models.registry import ModelSpec
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


class Backend(Protocol):
    def upsample(self, frame: Frame, rate: int, progress: ProgressCallback) -> PointCloud: ...


def check_rate(rate: int) -> int:
    if rate not in SCALES:
        raise InputError(f"The grid models have no rate {rate!r}. Use {' or '.join(map(str, SCALES))}.")
    return int(rate)


def _create_backend(weights: Weights, device: str) -> Backend:
    if device == "cpu" and find_spec("openvino"):
        from egp3d.models.live.openvino_backend import OpenVinoBackend

        logger.info("Running the grid model with OpenVINO on the CPU")
        return OpenVinoBackend(weights)
    from egp3d.models.live.torch_backend import TorchBackend

    logger.info("Running the grid model with torch on %s", device)
    return TorchBackend(weights, device)


class GridModel:
    """Super-resolves a frame on its depth grid. The result depends on that frame alone."""

    uses_grid = True

    def __init__(self, weights: Weights, device: str | None = None) -> None:
        self.name = weights[min(weights)].config.architecture
        self._lock = threading.Lock()  # backends reuse their buffers
        self._fallback = DeviceFallback(partial(_create_backend, weights), device)

    @property
    def device(self) -> str:
        return self._fallback.device

    def upsample(self, frame: Frame, rate: int = 4, *, progress: ProgressCallback = ignore_progress) -> PointCloud:
        """Return a colored cloud with `rate` points per depth pixel, each with a confidence.

        The first call at a new size is slower. `progress` gets finished and total tiles, and may raise to cancel.
        """
        if not isinstance(frame, Frame):
            raise InputError(
                f"The {self.name} model needs a Frame, with its grid and colour image, not a {type(frame).__name__}."
            )
        with self._lock:
            cloud = self._fallback.run(lambda backend: backend.upsample(frame, check_rate(rate), progress))
        return replace(cloud, rig=frame.rig, model_name=self.name)


def create_grid_model(spec: ModelSpec, device: str | None) -> GridModel:
    return GridModel(load_weights(spec.weights_path, spec.model_type), device)
