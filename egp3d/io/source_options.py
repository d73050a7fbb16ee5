"""What a caller knows about stored frames that their files may not say."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from egp3d.core.rig import Rig
from egp3d.errors import InputError


@dataclass(frozen=True)
class SourceOptions:
    """The keyword arguments of `open_camera`. Each replaces what the files say."""

    color: Path | None = None  # the color image that belongs to a single depth image
    depth_unit_m: float | None = None  # metres per step
    intrinsics: Sequence[float] | None = None  # fx, fy, cx, cy in pixels, of depth that is aligned with its color
    rig: Rig | None = None
    streams: Sequence[str] = ()  # the topics, subdirectories or sensor to read, where there are several

    def __post_init__(self) -> None:
        if self.intrinsics is not None and self.rig is not None:
            raise InputError("Give either --intrinsics FX,FY,CX,CY for aligned images, or --rig FILE.")
        if self.depth_unit_m is not None and not self.depth_unit_m > 0:
            raise InputError(f"Expected a depth unit above 0 m; got {self.depth_unit_m}.")

    @property
    def camera(self) -> Rig | Sequence[float] | None:
        """The calibration in the form that `read_pair` takes, if one was given."""
        return self.rig or self.intrinsics
