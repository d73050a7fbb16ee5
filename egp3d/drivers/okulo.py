"""Okulo P1 and C1 cameras, through pyvidu."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.drivers.driver import BASE_REQUIREMENTS, Control, Device, Driver, Image, Mode, Sdk
from egp3d.drivers.errors import CameraError, Unplugged
from egp3d.drivers.pixel_formats import convert_pixels
from egp3d.errors import InputError
from egp3d.utils.arrays import Array, set_readonly

SDK = Sdk(
    vendor="Okulo",
    module="pyvidu",
    distribution="pyvidu",
    install_hint=(
        "Install ViduSdk 1.9 or newer from github.com/point-spread/ViduSdk, put its pyvidu module for Python 3.12 on "
        "PYTHONPATH, and run `egp3d devices --install okulo`."
    ),
    udev_hint="Copy camdriver/53-psf-camera.rules from ViduSdk to /etc/udev/rules.d, and plug the camera in again.",
    requirements=BASE_REQUIREMENTS,
)
_LENS_MODELS = {1: ("brown", 5), 5: ("fisheye", 4)}  # by the SDK's model number: the lens and its term count
_DEFAULT_FPS = 30
_LENS_CHECK_STRIDE = 8


class _Feature(NamedTuple):
    name: str  # in the SDK
    types: tuple[type, ...]  # the Python type of a value selects the SDK's overload
    max_value: float


_FEATURES = {
    "auto_exposure": _Feature("RGB::AutoExposure", (bool,), 1),
    "exposure": _Feature("RGB::Exposure", (float, int), 1e6),  # float ms on the P1, integer microseconds on the C1
    "range": _Feature("ToF::Distance", (float,), 100),
}


class _StreamCalibration(NamedTuple):
    intrinsics: Intrinsics
    camera_from_depth: Array  # (4, 4), in metres


class Okulo(Driver):
    """Uses the PCL stream, the only one that gives depth and color together. Its depth is in metres."""

    sdk = SDK

    def __init__(self, serial: str | None) -> None:
        vidu = SDK.load()
        self._device = vidu.PDdevice(serial) if serial else vidu.PDdevice()
        if not self._device.init():
            hint = "The SDK says the same if the camera is busy or access is denied; see `egp3d devices`."
            raise Unplugged(f"{Unplugged.from_serial(SDK.vendor, serial)} {hint}")
        self.device = Device(f"okulo:{self._device.getSerialsNumber()}", "Okulo")
        self._exit_stack = ExitStack()
        self._rig: Rig | None = None  # selected from the first frame that has points
        self._stream: Any = None

    @classmethod
    def list_devices(cls) -> list[Device]:
        """Return at most the first device, by opening it. The SDK cannot list devices."""
        try:
            return [cls(None).device]
        except Unplugged:
            return []

    def is_connected(self) -> bool:
        return False  # the SDK cannot tell, so every timeout reopens the camera

    def list_modes(self) -> list[Mode]:
        """Return the current mode. The SDK cannot list others."""
        if self._stream is None:
            self._factory_rig = self._read_factory_rig()
            self._stream = self._open_stream("PCL", self._exit_stack)
        fps, has_fps = self._stream.get("ToF::StreamFps", 0.0)
        depth, color = self._factory_rig.depth, self._factory_rig.color
        fps = round(fps) if has_fps and fps >= 1 else _DEFAULT_FPS
        return [Mode((depth.width, depth.height), (color.width, color.height), fps)]

    def start(self, mode: Mode) -> None:
        self._stream.set("PCL::DepthAlign2Color", False)
        self._stream.set("PCL::EnableRgbAttach", True)

    def poll(self, timeout_s: float) -> list[Image]:
        deadline = time.monotonic() + timeout_s
        while not (arrays := self._stream.getPyImage(1)):  # one attempt per call, because it holds the GIL
            if time.monotonic() > deadline:
                return []
            time.sleep(0.002)
        return self._copy_images(*arrays)

    def get_controls(self) -> dict[str, Control]:
        return {
            name: Control(float(value), 0, feature.max_value, is_integer=not isinstance(value, float))
            for name, feature in _FEATURES.items()
            if (value := self._read_feature(feature)) is not None
        }

    def set_control(self, name: str, value: float) -> None:
        feature = _FEATURES[name]
        value_type = type(self._read_feature(feature))
        if not self._stream.set(feature.name, value_type(value)):
            raise InputError(f"The Okulo refuses {value:g} as its {name}. Try a value nearer to the present one.")

    def get_notes(self) -> list[str]:
        notes = ["The Okulo SDK gives no timestamps, so skew is unknown."]
        if self._rig and self._rig.registered:
            notes.append("It gives only colour aligned to depth.")
        return notes

    def close(self) -> None:
        self._exit_stack.close()
        self._stream = self._device = None

    def _copy_images(self, points: Array, infrared: Array, aligned_color: Array, *attachments: Array) -> list[Image]:
        """Copy the SDK's arrays before any slow work: they are views of a buffer that it has already released."""
        time_s = time.time()
        is_malformed = 0 in points.strides  # passed on unchanged, for `DeviceCamera` to report
        depth = points[..., 2] if is_malformed else set_readonly(points[..., 2].copy())
        images = []
        if infrared.shape == depth.shape:
            images.append(Image("infrared", time_s, infrared.copy(), has_device_time=False))
        color_shape = self._factory_rig.color.height, self._factory_rig.color.width, 3
        raw_color = next((each for each in attachments if each.shape == color_shape and each.dtype == np.uint8), None)
        if self._rig is None and not is_malformed and (depth > 0).any():
            aligned_color = aligned_color.copy()
            raw_color = None if raw_color is None else raw_color.copy()
            self._rig = self._select_rig(points.copy(), has_raw_color=raw_color is not None)
        rig = self._rig or Rig(self._factory_rig.depth, self._factory_rig.depth)
        color = aligned_color if rig.registered else raw_color
        if color is not None:
            images.append(Image("color", time_s, convert_pixels(color, "bgr", color.shape[1]), has_device_time=False))
        return [*images, Image("depth", time_s, depth, rig=rig, has_device_time=False)]

    def _open_stream(self, name: str, exit_stack: ExitStack) -> Any:
        stream = exit_stack.enter_context(SDK.load().PDstream(self._device, name))  # it works only inside `with`
        if not stream.init():
            raise CameraError(
                f"The Okulo's {name} stream does not start. Close other programs that use it, and use USB 3."
            )
        return stream

    def _read_factory_rig(self) -> Rig:
        """Read the ToF and RGB streams' calibration. They cannot be open at the same time as PCL."""
        with ExitStack() as exit_stack:
            depth = _read_calibration(self._open_stream("ToF", exit_stack))
        with ExitStack() as exit_stack:
            color = _read_calibration(self._open_stream("RGB", exit_stack))
        if not (depth and color):
            raise CameraError("The Okulo gives no calibration. Use ViduSdk 1.9 or newer.")
        return Rig(depth.intrinsics, color.intrinsics, color.camera_from_depth)

    def _read_feature(self, feature: _Feature) -> Any:
        """Return the feature's value in the type that the device uses, or None if it lacks the feature."""
        for value_type in feature.types:
            value, is_supported = self._stream.get(feature.name, value_type())
            if is_supported:
                return value_type(value)
        return None

    def _select_rig(self, points: Array, has_raw_color: bool) -> Rig:
        """Return the rig that (H, W, 3) `points` fit. The camera's settings can undistort or align them."""
        factory = self._factory_rig
        for intrinsics in (factory.depth, replace(factory.depth, lens="brown", distortion=())):
            if _fits_intrinsics(points, intrinsics):
                return replace(factory, depth=intrinsics) if has_raw_color else Rig(intrinsics, intrinsics)
        calibration = _read_calibration(self._stream)
        if calibration and _fits_intrinsics(points, calibration.intrinsics):
            return Rig(calibration.intrinsics, calibration.intrinsics)
        raise CameraError("The Okulo's points do not fit its calibration. Reset its settings in the vendor's viewer.")


def _read_calibration(stream: Any) -> _StreamCalibration | None:
    vidu = SDK.load()
    values, extrinsics = vidu.intrinsics(), vidu.extrinsics()
    if not (stream.getCamPara(values, extrinsics) and values.fx > 0):
        return None
    camera_from_depth = np.eye(4)
    camera_from_depth[:3, :3] = np.reshape(extrinsics.rotation, (3, 3))
    camera_from_depth[:3, 3] = extrinsics.translation
    lens, term_count = _LENS_MODELS.get(int(values.model), ("brown", 0))
    pinhole = values.width, values.height, values.fx, values.fy, values.cx, values.cy
    return _StreamCalibration(Intrinsics(*pinhole, lens, list(values.coeffs)[:term_count]), camera_from_depth)


def _fits_intrinsics(points: Array, intrinsics: Intrinsics) -> bool:
    """Return whether over 90% of (H, W, 3) `points` project to within one pixel of their own positions."""
    if points.shape[:2] != (intrinsics.height, intrinsics.width):
        return False
    samples = points[::_LENS_CHECK_STRIDE, ::_LENS_CHECK_STRIDE]
    rows, columns = np.nonzero(samples[..., 2] > 0)
    expected_pixels = _LENS_CHECK_STRIDE * np.column_stack([columns, rows])
    residuals = np.abs(intrinsics.project(samples[rows, columns]) - expected_pixels)
    return bool((residuals < 1).all(1).mean() > 0.9)
