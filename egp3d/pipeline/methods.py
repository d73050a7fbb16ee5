"""The methods that a pane can show: a constant from here, a shipped model's name, or the path of a weights file."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from egp3d.core.point_cloud import PointCloud
from egp3d.evaluation.baselines import InterpolationBaseline
from egp3d.models.base import Upsampler
from egp3d.models.registry import load_model

logger = logging.getLogger(__name__)

SENSOR = "sensor"
BILINEAR = "bilinear"
DEFAULT_MODEL = "default"  # the model that the pipeline was created with

MethodPair = tuple[str, str]  # left pane, right pane
DEFAULT_METHODS: MethodPair = SENSOR, DEFAULT_MODEL


class MethodOutput(NamedTuple):
    method: str
    model: Upsampler | None  # None for SENSOR
    cloud: PointCloud

    @property
    def name(self) -> str:
        """What made the cloud: "sensor", "bilinear", a shipped model's name, or a weights file's name."""
        if self.model and self.method == DEFAULT_MODEL:
            return self.model.name
        return Path(self.method).name


class ModelCache:
    """Loads each method's model once. Any thread may use it."""

    def __init__(self, load_default_model: Callable[[], Upsampler], device: str | None = None) -> None:
        self._load_default_model = load_default_model
        self._device = device
        self._models: dict[str, Upsampler] = {BILINEAR: InterpolationBaseline()}
        self._load_lock = threading.Lock()

    def get_loaded(self, method: str) -> Upsampler | None:
        """Return the model if it is loaded. Never blocks."""
        return self._models.get(method)

    def load(self, method: str) -> Upsampler:
        if model := self.get_loaded(method):
            return model
        with self._load_lock:
            if method not in self._models:
                logger.debug("Loading the model %r", method)
                is_default = method == DEFAULT_MODEL
                self._models[method] = self._load_default_model() if is_default else load_model(method, self._device)
            return self._models[method]
