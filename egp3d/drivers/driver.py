"""The interface of a vendor's driver. Pairing, timeouts and reconnection belong to `DeviceCamera`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module, metadata
from typing import Any, NamedTuple

import numpy as np

from egp3d.core.raw_frame import RawFrame
from egp3d.core.rig import Rig
from egp3d.drivers.errors import SdkMissing
from egp3d.errors import InputError
from egp3d.processing.synchronization import StreamType
from egp3d.utils.arrays import Array

BASE_REQUIREMENTS = ("numpy>=2.5", "opencv-python-headless>=5.1")  # all that a driver imports besides its SDK

type Size = tuple[int, int]  # width and height in pixels


class Sdk(NamedTuple):
    """A vendor's Python module, and how users set it up."""

    vendor: str
    module: str
    distribution: str
    install_hint: str
    udev_hint: str
    requirements: tuple[str, ...] = ()  # of the SDK's own environment; empty if it runs on the application's

    def load(self) -> Any:
        """Import and return the module, or raise `SdkMissing`."""
        try:
            return import_module(self.module)
        except ModuleNotFoundError as error:
            raise SdkMissing(f"The {self.vendor} SDK is not installed. {self.install_hint}") from error
        except ImportError as error:
            raise SdkMissing(f"The {self.vendor} SDK does not load ({error}). {self.install_hint}") from error

    def check_import(self) -> None:
        """Raise `SdkMissing` unless the SDK loads in this process."""
        self.load()

    def get_version(self) -> str:
        """Return the module's name, followed by its version if it has package metadata."""
        distribution = next(iter(metadata.distributions(name=self.distribution)), None)
        return f"{self.module} {distribution.version}" if distribution else self.module


class Device(NamedTuple):
    source: str  # what `open_camera` takes, such as "orbbec:CL8K14100WB"
    name: str
    link: str = ""  # such as "USB 3.2", if the SDK reports it

    @property
    def serial(self) -> str:
        return self.source.partition(":")[2]


class Mode(NamedTuple):
    """The image sizes and frame rate of a camera. Its text form is "640x480+1280x720@30"."""

    depth: Size
    color: Size
    fps: int

    def __str__(self) -> str:
        return "{}x{}+{}x{}@{}".format(*self.depth, *self.color, self.fps)

    @classmethod
    def parse(cls, text: str) -> "Mode":
        match = re.fullmatch(r"(\d+)x(\d+)\+(\d+)x(\d+)@(\d+)", text.strip().lower())
        if not match:
            raise InputError(f"{text!r} is not a mode. Give depth, colour and rate, as in 640x480+1280x720@30.")
        depth_width, depth_height, color_width, color_height, fps = map(int, match.groups())
        return cls((depth_width, depth_height), (color_width, color_height), fps)

    @property
    def pixels_per_s(self) -> int:
        return (self.depth[0] * self.depth[1] + self.color[0] * self.color[1]) * self.fps


class Control(NamedTuple):
    """A control's value and range, in the device's own units. An integer control from 0 to 1 is a switch."""

    value: float
    low: float
    high: float
    is_integer: bool = True
    projects_pattern: bool = False  # an emitter that projects a pattern; a time-of-flight camera's light is uniform


class Image(NamedTuple):
    """One image, copied out of the SDK's buffer. Only depth has `depth_unit_m` and `rig`."""

    stream_type: StreamType
    time_s: float
    pixels: Array | bytes  # (H, W) depth or infrared, (H, W, 3) uint8 RGB, or a JPEG file
    depth_unit_m: float | None = None  # None if depth is in float metres
    rig: Rig | None = None
    has_device_time: bool = True  # False if `time_s` is the arrival time on the host


def combine_images(images: dict[StreamType, Image]) -> RawFrame:
    """Return the frame that paired images make. Its color time is None unless the device's clock stamped them."""
    depth, color = images["depth"], images["color"]
    assert depth.rig and isinstance(depth.pixels, np.ndarray)
    return RawFrame(
        depth=depth.pixels,
        depth_unit_m=depth.depth_unit_m,
        color=color.pixels,
        rig=depth.rig,
        infrared=np.asarray(images["infrared"].pixels, np.uint16) if "infrared" in images else None,
        depth_time_s=depth.time_s,
        color_time_s=color.time_s if depth.has_device_time else None,
    )


class Driver(ABC):
    """One open device of one vendor."""

    sdk: Sdk
    device: Device

    @abstractmethod
    def __init__(self, serial: str | None) -> None:
        """Open the device with this serial number, or the first device for None."""

    @classmethod
    @abstractmethod
    def list_devices(cls) -> list[Device]: ...

    @abstractmethod
    def list_modes(self) -> list[Mode]:
        """Return the device's modes, with the default first."""

    @abstractmethod
    def start(self, mode: Mode) -> None: ...

    @abstractmethod
    def poll(self, timeout_s: float) -> list[Image]:
        """Return the next images in any combination of streams, or an empty list after `timeout_s`."""

    @abstractmethod
    def get_controls(self) -> dict[str, Control]:
        """Return those of "auto_exposure", "exposure", "emitter" and "range" that the device has."""

    @abstractmethod
    def set_control(self, name: str, value: float) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def is_connected(self) -> bool:
        return any(device.source == self.device.source for device in self.list_devices())

    def get_notes(self) -> list[str]:
        """Return the limitations of this SDK or device, for the user."""
        return []

    def get_versions(self) -> str:
        """Return the SDK and NumPy versions of the process that runs this driver."""
        return f"{self.sdk.get_version()}, NumPy {np.__version__}"


class StreamProfiles(dict[StreamType, dict[tuple[Size, int], Any]]):
    """An SDK's stream profile objects, by stream type and then by (size, frames per second)."""

    def list_modes(self, rank_mode: Callable[[Mode], Any]) -> list[Mode]:
        """Return each depth size with each color size of the same rate. The mode of the lowest rank comes first."""
        modes = sorted(
            Mode(depth_size, color_size, depth_fps)
            for depth_size, depth_fps in self["depth"]
            for color_size, color_fps in self["color"]
            if depth_fps == color_fps
        )
        default_mode = min(modes, key=rank_mode, default=None)
        return sorted(modes, key=lambda mode: mode != default_mode)

    def select_profiles(self, mode: Mode) -> dict[StreamType, Any]:
        """Return the profiles of `mode`. Infrared is absent unless it has the depth's size and rate."""
        selected = {}
        for stream_type, profiles in self.items():
            key = (mode.color if stream_type == "color" else mode.depth), mode.fps
            if key in profiles:
                selected[stream_type] = profiles[key]
        return selected
