"""A `Camera` over a vendor's driver. It pairs and checks the images, and reconnects after a failure."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.camera import Camera, format_skew_message
from egp3d.drivers.driver import Control, Driver, Image, Mode, Sdk, combine_images
from egp3d.drivers.errors import (
    CameraError,
    NoFrames,
    NoValidDepth,
    OutOfSync,
    SlowLink,
    Unplugged,
    translate_sdk_error,
)
from egp3d.errors import Egp3dError, InputError
from egp3d.io.calibration_store import CalibrationStore
from egp3d.processing.synchronization import FrameSynchronizer, StreamType

logger = logging.getLogger(__name__)

TIMEOUT_S = 1.2
FIRST_TIMEOUT_S = 6.0
_POLL_TIMEOUT_S = 0.1
_MAX_EMPTY_FRAMES = 30  # consecutive frames without depth, after which `NoValidDepth` is raised
_MAX_CANDIDATE_MODES = 5
_FALLBACK_BANDWIDTH_RATIO = 0.7  # each fallback mode has at most this fraction of the previous one's pixel rate
_MAX_CLOCK_LEAD_S = 5.0  # a timestamp gap that exceeds the elapsed host time by more is a clock jump


class DeviceCamera(Camera):
    """A physical camera. After a `CameraError`, read again: it resumes when its own serial number is back."""

    def __init__(
        self, sdk: Sdk, open_driver: Callable[[str | None], Driver], serial: str | None = None, mode: Mode | None = None
    ) -> None:
        self._sdk = sdk
        self._open_driver = open_driver
        self._driver: Driver | None = None
        self._control_values: dict[str, float] = {}  # restored after every reconnection
        self._has_device_time = True
        self._connect(serial, mode)
        self.calibration = CalibrationStore(self.device.source)

    def grab(self) -> RawFrame:
        with self._use_driver() as driver:
            images = self._wait_for_images(driver)
            if self._last_time_s is None or images["depth"].has_device_time != self._has_device_time:
                self._has_device_time = images["depth"].has_device_time
                self._device_notes = [*self._get_link_notes(), *driver.get_notes()]
            raw = self._build_frame(images, driver)
        rig, calibration_notes = self.calibration.resolve_rig(raw.rig)
        self.notes = [*self._device_notes, *calibration_notes]
        return raw._replace(rig=rig)

    def set_mode(self, mode: Mode) -> None:
        """Switch to one of `modes`. If it fails to start, the next read returns to the previous mode."""
        self._check_mode(mode)
        self.close()
        self._connect(self.device.serial, mode)

    def controls(self) -> dict[str, Control]:
        """Return the device's controls by name, with their current values and ranges."""
        with self._use_driver() as driver:
            return driver.get_controls()

    def set_control(self, name: str, value: float) -> None:
        """Set a control, in the device's own units. Setting "exposure" turns "auto_exposure" off."""
        controls = self.controls()
        if name not in controls:
            raise InputError(f"{self.name} has no {name} control. It has: {', '.join(controls) or 'none'}.")
        control = controls[name]
        if not control.low <= value <= control.high:
            raise InputError(f"The {name} cannot be {value:g}. Use {control.low:g} to {control.high:g}.")
        if name == "exposure" and "auto_exposure" in controls:
            self.set_control("auto_exposure", 0)
        with self._use_driver() as driver:
            driver.set_control(name, value)
        if name == "auto_exposure":
            self._control_values.pop("exposure", None)
        self._control_values[name] = value

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            with suppress(Exception):  # an unplugged device cannot be stopped
                driver.close()

    @property
    def _is_usb2(self) -> bool:
        return self.device.link.replace(" ", "").upper().startswith(("USB2", "USB1"))

    @contextmanager
    def _use_driver(self) -> Iterator[Driver]:
        """Yield the driver, reconnected if necessary. Translate its errors, and close it after a fatal one."""
        if self._driver is None:
            self._connect(self.device.serial, self.mode)
        assert self._driver
        try:
            yield self._driver
        except Exception as error:
            translated = self._translate_error(error)
            logger.info("%s: %s", self.name, translated)
            if isinstance(translated, Unplugged) or type(translated) is CameraError:
                self.close()
            raise translated from (None if translated is error else error)

    def _translate_error(self, error: Exception) -> Egp3dError:
        return translate_sdk_error(error, self._sdk.vendor, self._sdk.udev_hint)

    def _connect(self, serial: str | None, requested_mode: Mode | None) -> None:
        try:
            driver = self._driver = self._open_driver(serial)
            self.device = driver.device
            self.name = f"{self.device.name} {self.device.serial}"
            self.modes = driver.list_modes()
            self.mode = self._start_streams(driver, requested_mode)
            for name, value in self._control_values.items():
                driver.set_control(name, value)
        except Exception as error:
            self.close()
            translated = self._translate_error(error)
            raise translated from (None if translated is error else error)
        self.notes = self._device_notes = self._get_link_notes()
        self._synchronizer: FrameSynchronizer[Image] = FrameSynchronizer(0.5 / self.mode.fps + 0.001)
        self._last_time_s: float | None = None
        self._last_host_time_s = time.monotonic()
        self._empty_frame_count = 0
        logger.info("Opened %s in mode %s", self.name, self.mode)

    def _get_link_notes(self) -> list[str]:
        if not self._is_usb2:
            return []
        link = self.device.link
        return [f"The camera is on {link}, so it runs at {self.mode}. A USB 3 port and cable give every mode."]

    def _check_mode(self, mode: Mode) -> None:
        if mode not in self.modes and not self._is_usb2:
            raise InputError(f"{self.name} has no mode {mode}. Use {self.modes[0]}, or see `egp3d devices --modes`.")

    def _start_streams(self, driver: Driver, requested_mode: Mode | None) -> Mode:
        """Start streaming, and return the mode. On USB 2 a listed mode can be refused, so lighter ones are tried."""
        if not self.modes:
            raise CameraError(f"{self.name} does not stream both depth and colour. Use a camera that does.")
        mode = requested_mode or self.modes[0]
        self._check_mode(mode)
        alternative = ""
        for candidate in self._list_candidate_modes(mode):
            try:
                driver.start(candidate)
            except Exception as error:
                if not self._is_usb2 or type(self._translate_error(error)) is not CameraError:
                    raise
                continue
            if requested_mode in (None, candidate):
                return candidate
            alternative = f", or the mode {candidate}"
            break
        raise SlowLink(
            f"The camera is on {self.device.link}, which cannot carry {mode}. Use a USB 3 port and cable{alternative}."
        )

    def _list_candidate_modes(self, mode: Mode) -> list[Mode]:
        """Return `mode` if the device lists it, followed on USB 2 by modes of decreasing pixel rate."""
        candidates = [mode] if mode in self.modes else []
        while self._is_usb2 and len(candidates) < _MAX_CANDIDATE_MODES:
            max_pixels_per_s = _FALLBACK_BANDWIDTH_RATIO * mode.pixels_per_s
            lighter_modes = [other for other in self.modes if other.pixels_per_s < max_pixels_per_s]
            if not lighter_modes:
                break
            mode = max(lighter_modes, key=lambda other: (other.fps >= 15, other.pixels_per_s))
            candidates.append(mode)
        return candidates

    def _wait_for_images(self, driver: Driver) -> dict[StreamType, Image]:
        """Poll until depth and color are paired."""
        deadline = time.monotonic() + (FIRST_TIMEOUT_S if self._last_time_s is None else TIMEOUT_S)
        active_streams: set[StreamType] = set()
        while not (images := self._synchronizer.take()):
            if time.monotonic() > deadline:
                raise self._diagnose_timeout(driver, active_streams)
            for image in driver.poll(_POLL_TIMEOUT_S):
                if self._synchronizer.add(image.stream_type, image.time_s, image):
                    active_streams.add(image.stream_type)
        return images

    def _diagnose_timeout(self, driver: Driver, active_streams: set[StreamType]) -> CameraError:
        if {"depth", "color"} <= active_streams:
            latest_s = self._synchronizer.latest_s
            return OutOfSync(format_skew_message(latest_s["color"] - latest_s["depth"]))
        if active_streams & {"depth", "color"}:
            stalled = "colour" if "depth" in active_streams else "depth"
            return NoFrames(f"No {stalled} frames from the camera. Use a lighter mode, or a USB 3 port without a hub.")
        if not driver.is_connected():
            return Unplugged(f"{self.name} was unplugged. Plug it back in, and it will resume.")
        return NoFrames()

    def _build_frame(self, images: dict[StreamType, Image], driver: Driver) -> RawFrame:
        depth = images["depth"]
        assert isinstance(depth.pixels, np.ndarray)
        missed_frame_count = self._count_missed_frames(depth)
        is_malformed = 0 in depth.pixels.strides  # an SDK built for another NumPy repeats one value
        self._empty_frame_count = 0 if (depth.pixels > 0).any() else self._empty_frame_count + 1
        if is_malformed or self._empty_frame_count >= _MAX_EMPTY_FRAMES:
            raise NoValidDepth(
                f"The SDK returns no valid depth ({driver.get_versions()}). If the lens is uncovered and something "
                f"is in range, install an SDK built for this NumPy. {self._sdk.install_hint}"
            )
        return combine_images(images)._replace(missed_frame_count=missed_frame_count)

    def _count_missed_frames(self, depth: Image) -> int:
        """Return the number of frames that the device's timestamps show were lost before `depth`."""
        host_time_s = time.monotonic()
        gap_s = 0.0 if self._last_time_s is None else depth.time_s - self._last_time_s
        is_clock_jump = gap_s > host_time_s - self._last_host_time_s + _MAX_CLOCK_LEAD_S
        self._last_time_s = depth.time_s
        self._last_host_time_s = host_time_s
        if is_clock_jump or not depth.has_device_time:
            return 0
        return max(round(gap_s * self.mode.fps) - 1, 0)
