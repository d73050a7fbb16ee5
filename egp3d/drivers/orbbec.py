"""Orbbec cameras, through pyorbbecsdk."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.drivers.driver import BASE_REQUIREMENTS, Control, Device, Driver, Image, Mode, Sdk, Size, StreamProfiles
from egp3d.drivers.errors import Unplugged
from egp3d.drivers.orbbec_clock import ClockSelector, StampedImage
from egp3d.drivers.pixel_formats import convert_pixels
from egp3d.errors import InputError
from egp3d.processing.synchronization import StreamType

SDK = Sdk(
    vendor="Orbbec",
    module="pyorbbecsdk",
    distribution="pyorbbecsdk2",
    install_hint="Run `egp3d devices --install orbbec`.",
    udev_hint=(
        "Copy the SDK's pyorbbecsdk/shared/99-obsensor-libusb.rules to /etc/udev/rules.d, and plug the camera in again."
    ),
    requirements=(*BASE_REQUIREMENTS, "pyorbbecsdk2>=2.1.2"),
)
_DEFAULT_NETWORK_PORT = 8090
_PACKED_FORMATS = ("RLE", "RVL", "Y14", "Y12", "Y11", "Y10")  # the SDK unpacks these to 16 bits by default
_SENSORS: dict[StreamType, tuple[str, ...]] = {"depth": ("DEPTH",), "infrared": ("IR", "LEFT_IR"), "color": ("COLOR",)}
_FORMATS = {  # by sensor, in order of preference
    "DEPTH": ("Y16", *_PACKED_FORMATS),
    "IR": ("Y16", "Y8"),
    "LEFT_IR": ("Y8",),  # the Gemini 330 series lists Y16, but streams it only during factory calibration
    "COLOR": ("MJPG", "RGB", "BGR", "YUYV", "NV12", "UYVY"),
}
_PROPERTIES = {  # by control; the first that a device has is used
    "auto_exposure": ("COLOR_AUTO_EXPOSURE_BOOL",),
    "exposure": ("COLOR_EXPOSURE_INT",),
    "emitter": ("LASER_CONTROL_INT", "LASER_BOOL"),
    "range": ("MAX_DEPTH_INT",),
}


@cache
def get_context() -> Any:
    """Return the SDK's context. It must be created first and kept, or the SDK makes one that searches the network."""
    return SDK.load().Context(str(Path(__file__).with_name("orbbec.xml")))


def read_factory_rig(depth_profile: Any, color_profile: Any) -> Rig:
    """Return the calibration that the SDK holds for two video profiles."""
    extrinsic = depth_profile.get_extrinsic_to(color_profile)
    color_from_depth = np.eye(4)
    color_from_depth[:3, :3] = np.reshape(extrinsic.rot, (3, 3))
    color_from_depth[:3, 3] = np.ravel(extrinsic.transform) / 1000  # the SDK uses millimetres
    return Rig(_read_intrinsics(depth_profile), _read_intrinsics(color_profile), color_from_depth)


def _read_intrinsics(profile: Any) -> Intrinsics:
    values, terms = profile.get_intrinsic(), profile.get_distortion()
    pinhole = profile.get_width(), profile.get_height(), values.fx, values.fy, values.cx, values.cy
    model = terms.model.name if hasattr(terms, "model") else "BROWN_CONRADY"  # absent before version 2.1
    if model == "NONE":
        return Intrinsics(*pinhole)
    if model == "KANNALA_BRANDT4":
        return Intrinsics(*pinhole, "fisheye", (terms.k1, terms.k2, terms.k3, terms.k4))
    opencv_order = terms.k1, terms.k2, terms.p1, terms.p2, terms.k3, terms.k4, terms.k5, terms.k6
    return Intrinsics(*pinhole, "brown", opencv_order)


def convert_frame(stream_type: StreamType, frame: Any, rig: Rig) -> StampedImage:
    """Copy an SDK frame into an `Image` that has the device time."""
    data = np.asarray(frame.get_data())
    pixel_format = frame.get_format().name
    video = frame.as_video_frame()
    if pixel_format in _PACKED_FORMATS:  # an unpacked frame can keep its profile's label
        expected_size = 2 * video.get_width() * video.get_height()
        if data.nbytes != expected_size:
            raise InputError(
                f"The Orbbec SDK did not unpack a {pixel_format} {stream_type} image: got {data.nbytes} bytes, "
                f"expected {expected_size}. Choose another mode, or update the camera's firmware."
            )
        pixel_format = "Y16"
    image = Image(stream_type, frame.get_timestamp_us() / 1e6, convert_pixels(data, pixel_format, video.get_width()))
    if stream_type == "depth":
        image = image._replace(depth_unit_m=float(f"{frame.as_depth_frame().get_depth_scale() / 1000:.6g}"), rig=rig)
    return StampedImage(image, frame.get_system_timestamp_us() / 1e6, frame.get_index())


def _get_size_and_fps(profile: Any) -> tuple[Size, int]:
    return (profile.get_width(), profile.get_height()), profile.get_fps()


class _Property(NamedTuple):
    key: Any  # an `OBPropertyID`
    is_bool: bool


class Orbbec(Driver):
    """A `serial` that is an IPv4 address, with an optional port, opens that network camera."""

    sdk = SDK

    def __init__(self, serial: str | None) -> None:
        self._is_started = False
        self._clock = ClockSelector()
        self._address = re.fullmatch(r"(?P<host>\d+(?:\.\d+){3})(?::(?P<port>\d+))?", serial or "")
        self._device = self._open_device(serial)
        info = self._device.get_device_info()
        source = f"orbbec:{serial or info.get_serial_number()}"
        self.device = Device(source, info.get_name(), info.get_connection_type())
        self._pipeline = SDK.load().Pipeline(self._device)
        self._profiles = StreamProfiles({stream_type: {} for stream_type in _SENSORS})
        self._default_profiles: dict[StreamType, tuple[Size, int]] = {}
        self._sensor_types: dict[StreamType, Any] = {}
        self._frame_types: dict[StreamType, Any] = {}
        sensors = self._device.get_sensor_list()
        available_sensors = {sensors.get_type_by_index(index).name for index in range(sensors.get_count())}
        for stream_type, sensor_names in _SENSORS.items():
            if sensor_name := next((name for name in sensor_names if f"{name}_SENSOR" in available_sensors), None):
                self._register_sensor(stream_type, sensor_name)

    @classmethod
    def list_devices(cls) -> list[Device]:
        device_list = get_context().query_devices()
        return [
            Device(
                f"orbbec:{device_list.get_device_serial_number_by_index(index)}",
                device_list.get_device_name_by_index(index),
                device_list.get_device_connection_type_by_index(index),
            )
            for index in range(device_list.get_count())
        ]

    def is_connected(self) -> bool:
        return not self._address and super().is_connected()  # for a network camera, only reopening can tell

    def list_modes(self) -> list[Mode]:
        def rank_mode(mode: Mode) -> tuple[bool, bool]:
            default_color_size, _ = self._default_profiles["color"]
            return (mode.depth, mode.fps) != self._default_profiles["depth"], mode.color != default_color_size

        return self._profiles.list_modes(rank_mode)

    def list_stream_types(self, mode: Mode) -> list[StreamType]:
        return list(self._profiles.select_profiles(mode))

    def start(self, mode: Mode) -> None:
        self._disable_passive_infrared()
        config = SDK.load().Config()
        profiles = self._profiles.select_profiles(mode)
        for profile in profiles.values():
            config.enable_stream(profile)
        self._pipeline.start(config)
        self._is_started = True
        self._rig = read_factory_rig(profiles["depth"], profiles["color"])

    def poll(self, timeout_s: float) -> list[Image]:
        frameset = self._pipeline.wait_for_frames(round(1000 * timeout_s))
        if frameset is None:
            return []
        images = [
            convert_frame(stream_type, frame, self._rig)
            for stream_type, frame_type in self._frame_types.items()
            if (frame := frameset.get_frame(frame_type)) is not None
        ]
        return self._clock.stamp_images(images)

    def get_controls(self) -> dict[str, Control]:
        controls = {}
        for name, property_names in _PROPERTIES.items():
            if not (sdk_property := self._find_property(*property_names)):
                continue
            get_value = self._device.get_bool_property if sdk_property.is_bool else self._device.get_int_property
            value = get_value(sdk_property.key)
            if name in ("emitter", "auto_exposure"):
                controls[name] = Control(float(bool(value)), 0, 1, projects_pattern=name == "emitter")
            else:
                limits = self._device.get_int_property_range(sdk_property.key)
                controls[name] = Control(value, limits.min, limits.max)
        return controls

    def set_control(self, name: str, value: float) -> None:
        sdk_property = self._find_property(*_PROPERTIES[name])
        assert sdk_property
        if sdk_property.is_bool:
            self._device.set_bool_property(sdk_property.key, bool(value))
        else:
            self._device.set_int_property(sdk_property.key, round(value))

    def get_notes(self) -> list[str]:
        return self._clock.get_notes()

    def close(self) -> None:
        if self._is_started:
            self._pipeline.stop()

    def _open_device(self, serial: str | None) -> Any:
        if self._address:
            port = int(self._address["port"] or _DEFAULT_NETWORK_PORT)
            device = get_context().create_net_device(self._address["host"], port)
        else:
            serials = [device.serial for device in self.list_devices() if serial in (None, device.serial)]
            device = get_context().query_devices().get_device_by_serial_number(serials[0]) if serials else None
        if device is None:
            raise Unplugged.from_serial(SDK.vendor, serial)
        return device

    def _register_sensor(self, stream_type: StreamType, sensor_name: str) -> None:
        """Keep the sensor's profile of the preferred format, for each size and rate."""
        sdk = SDK.load()
        self._sensor_types[stream_type] = getattr(sdk.OBSensorType, f"{sensor_name}_SENSOR")
        self._frame_types[stream_type] = getattr(sdk.OBFrameType, f"{sensor_name}_FRAME")
        profile_list = self._pipeline.get_stream_profile_list(self._sensor_types[stream_type])
        profiles = [
            profile_list.get_stream_profile_by_index(index).as_video_stream_profile()
            for index in range(profile_list.get_count())
        ]
        self._profiles[stream_type] = {
            _get_size_and_fps(profile): profile
            for pixel_format in reversed(_FORMATS[sensor_name])  # a later entry replaces an earlier one
            for profile in profiles
            if profile.get_format().name == pixel_format
        }
        self._default_profiles[stream_type] = _get_size_and_fps(profile_list.get_default_video_stream_profile())

    def _disable_passive_infrared(self) -> None:
        """Leave a Femto's passive infrared mode, which gives no depth and persists after the camera is closed."""
        sdk_property = self._find_property("SWITCH_IR_MODE_INT")
        if sdk_property and self._device.get_int_property(sdk_property.key):
            self._device.set_int_property(sdk_property.key, 0)

    def _find_property(self, *property_names: str) -> _Property | None:
        """Return the first of the properties that the device can read and write."""
        sdk = SDK.load()
        for name in property_names:
            key = getattr(sdk.OBPropertyID, f"OB_PROP_{name}")
            if self._device.is_property_supported(key, sdk.OBPermissionType.PERMISSION_READ_WRITE):
                return _Property(key, is_bool=name.endswith("BOOL"))
        return None
