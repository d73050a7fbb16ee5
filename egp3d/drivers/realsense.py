"""RealSense cameras, through pyrealsense2."""

from functools import cache
from typing import Any

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.drivers.driver import Control, Device, Driver, Image, Mode, Sdk, StreamProfiles
from egp3d.drivers.errors import Unplugged
from egp3d.drivers.pixel_formats import convert_pixels
from egp3d.errors import InputError
from egp3d.processing.synchronization import StreamType

SDK = Sdk(
    vendor="RealSense",
    module="pyrealsense2",
    distribution="pyrealsense2",
    install_hint=(
        'Run `pip install ".[realsense]"` in the egp3d directory, on Python 3.14; on Linux it also needs libusb-1.0-0.'
    ),
    udev_hint=(
        "Copy config/99-realsense-libusb.rules from librealsense to /etc/udev/rules.d, and plug the camera in again."
    ),
)
_FORMATS: dict[StreamType, tuple[str, ...]] = {  # in order of preference
    "depth": ("z16",),
    "infrared": ("y8",),
    "color": ("rgb8", "bgr8", "yuyv", "mjpeg"),
}
_OPTIONS: dict[str, tuple[StreamType, str]] = {  # by control: the sensor's stream, and the SDK's option
    "auto_exposure": ("color", "enable_auto_exposure"),
    "exposure": ("color", "exposure"),
    "emitter": ("depth", "emitter_enabled"),
    "range": ("depth", "max_distance"),
}


class RealSense(Driver):
    sdk = SDK

    def __init__(self, serial: str | None) -> None:
        # Starting a pipeline without a camera would hold the GIL for 15 seconds, so the device is found first.
        devices = [device for device in _query_devices() if serial in (None, _get_info(device, "serial_number"))]
        if not devices:
            raise Unplugged.from_serial(SDK.vendor, serial)
        self._device = devices[0]
        self._pipeline = None
        self.device = _describe_device(self._device)
        self._profiles = StreamProfiles()
        for stream_type, pixel_formats in _FORMATS.items():
            self._profiles[stream_type] = {
                ((profile.width(), profile.height()), profile.fps()): profile
                for pixel_format in reversed(pixel_formats)  # a later entry replaces an earlier one
                for _, profile in list_streams(self._device, stream_type)
                if profile.format().name == pixel_format
            }

    @classmethod
    def list_devices(cls) -> list[Device]:
        return [_describe_device(device) for device in _query_devices()]

    def list_modes(self) -> list[Mode]:
        modes = self._profiles.list_modes(_rank_mode)
        if "D405" in self.device.name:  # one imager gives depth and color, so the SDK refuses unequal sizes
            return sorted((mode for mode in modes if mode.depth == mode.color), key=_rank_mode)
        return modes

    def start(self, mode: Mode) -> None:
        rs = SDK.load()
        profiles = self._profiles.select_profiles(mode)
        config = rs.config()
        for profile in profiles.values():
            size = profile.width(), profile.height()
            config.enable_stream(profile.stream_type(), profile.stream_index(), *size, profile.format(), profile.fps())
        self._rig = read_factory_rig(profiles["depth"], profiles["color"])
        pipeline = rs.pipeline(_get_context())
        pipeline.set_device(self._device)
        pipeline.start(config)
        self._pipeline = pipeline
        color_sensor = self._get_sensor("color")
        if color_sensor.supports(rs.option.auto_exposure_priority):
            color_sensor.set_option(rs.option.auto_exposure_priority, 0)  # keeps the frame rate in dim light

    def poll(self, timeout_s: float) -> list[Image]:
        assert self._pipeline
        has_frames, frames = self._pipeline.try_wait_for_frames(round(1000 * timeout_s))
        return [copy_image(frame, self._rig) for frame in frames] if has_frames else []

    def get_controls(self) -> dict[str, Control]:
        controls = {}
        for name in _OPTIONS:
            sensor, option = self._get_option(name)
            if not sensor.supports(option) or sensor.is_option_read_only(option):
                continue
            limits = sensor.get_option_range(option)
            is_emitter = name == "emitter"
            high = 1 if is_emitter else limits.max
            value = min(sensor.get_option(option), high)
            controls[name] = Control(value, limits.min, high, is_integer=limits.step >= 1, projects_pattern=is_emitter)
        return controls

    def set_control(self, name: str, value: float) -> None:
        sensor, option = self._get_option(name)
        sensor.set_option(option, value)

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.stop()

    def _get_sensor(self, stream_type: StreamType) -> Any:
        sensor, _ = list_streams(self._device, stream_type)[0]
        return sensor

    def _get_option(self, control_name: str) -> tuple[Any, Any]:
        """Return the sensor and the SDK option of a control."""
        stream_type, option_name = _OPTIONS[control_name]
        return self._get_sensor(stream_type), getattr(SDK.load().option, option_name)


def list_streams(device: Any, stream_type: StreamType) -> list[tuple[Any, Any]]:
    """Return each (sensor, video profile) of one stream type. Infrared is the left imager's, which depth is in."""
    return [
        (sensor, profile.as_video_stream_profile())
        for sensor in device.query_sensors()
        for profile in sensor.get_stream_profiles()
        if profile.stream_type().name == stream_type and profile.stream_index() <= 1
    ]


def read_factory_rig(depth_profile: Any, color_profile: Any) -> Rig:
    """Return the calibration that the SDK holds for two video profiles."""
    extrinsics = depth_profile.get_extrinsics_to(color_profile)
    color_from_depth = np.eye(4)
    color_from_depth[:3, :3] = np.reshape(extrinsics.rotation, (3, 3)).T  # the SDK is column-major
    color_from_depth[:3, 3] = extrinsics.translation
    return Rig(_read_intrinsics(depth_profile), _read_intrinsics(color_profile), color_from_depth)


def copy_image(frame: Any, rig: Rig) -> Image:
    """Return a copy of an SDK frame. The SDK stops delivering while its own frames are held."""
    profile = frame.profile.as_video_stream_profile()
    pixels = convert_pixels(np.asarray(frame.get_data()), profile.format().name, profile.width())
    image = Image(profile.stream_type().name, frame.timestamp / 1000, pixels)
    if image.stream_type != "depth":
        return image
    unit_m = float(f"{frame.as_depth_frame().get_units():.6g}")  # removes float32 rounding
    return image._replace(depth_unit_m=unit_m, rig=rig)


@cache
def _get_context() -> Any:
    return SDK.load().context()


def _query_devices() -> list[Any]:
    """Return the SDK's devices, without the ordinary webcams that it can list."""
    return [device for device in _get_context().query_devices() if _get_info(device, "name") != "Platform Camera"]


def _get_info(device: Any, name: str) -> str:
    key = getattr(SDK.load().camera_info, name)
    return str(device.get_info(key)) if device.supports(key) else ""


def _describe_device(device: Any) -> Device:
    usb_version = _get_info(device, "usb_type_descriptor")
    link = f"USB {usb_version}" if usb_version else ""
    return Device(f"realsense:{_get_info(device, 'serial_number')}", _get_info(device, "name"), link)


def _rank_mode(mode: Mode) -> tuple[int, ...]:
    """Return the mode's distance from 848x480 depth and 1280-wide color at 30 frames per second."""
    return abs(mode.fps - 30), abs(mode.depth[0] - 848) + abs(mode.depth[1] - 480), abs(mode.color[0] - 1280)


def _read_intrinsics(profile: Any) -> Intrinsics:
    """Return a profile's intrinsics. Despite their names, all three Brown models apply forwards in projection."""
    values = profile.get_intrinsics()
    pinhole = values.width, values.height, values.fx, values.fy, values.ppx, values.ppy
    model = values.model.name
    if model == "none":
        return Intrinsics(*pinhole)
    if model == "kannala_brandt4":
        return Intrinsics(*pinhole, "fisheye", values.coeffs[:4])
    if not model.endswith("brown_conrady"):
        raise InputError(f"The RealSense lens model {model} is not supported. Use a depth camera's own streams.")
    return Intrinsics(*pinhole, "brown", values.coeffs)
