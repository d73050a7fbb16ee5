"""The interface of every model."""

from typing import Any, Protocol

from egp3d.core.point_cloud import PointCloud
from egp3d.utils.progress import ProgressCallback


class Upsampler(Protocol):
    name: str
    uses_grid: bool  # it takes a `Frame` only, and returns a cloud with a `mask`; otherwise it also takes a cloud

    @property
    def device(self) -> str: ...

    def upsample(self, data: Any, rate: int = ..., /, *, progress: ProgressCallback = ...) -> PointCloud:
        """Return `rate` points for each one of `data`. `progress` may raise `Cancelled`."""
