"""A fake pyorbbecsdk module, for what the real SDK's playback device cannot do: enumeration, controls and faults."""

import queue
from types import SimpleNamespace

import numpy as np


class FakeEnum:
    """Every attribute is a member that is equal to its own name."""

    class Member(str):
        name = property(str)

    def __getattr__(self, name):
        return self.Member(name)


def make_list(items):
    return SimpleNamespace(
        get_count=lambda: len(items),
        get_type_by_index=items.__getitem__,
        get_stream_profile_by_index=items.__getitem__,
        get_default_video_stream_profile=lambda: items[0],
    )


class FakeOrbbecSdk:
    """`formats` lists each sensor's pixel formats. `properties` holds the device's, without the OB_PROP_ prefix."""

    OBSensorType = OBFrameType = OBPropertyID = OBPermissionType = FakeEnum()

    def __init__(self, rig, unit, formats=None, properties=None):
        self._rig, self._unit = rig, unit
        self._formats = formats or {"DEPTH": ["Y16"], "IR": ["Y16"], "COLOR": ["RGB"]}
        self._framesets = queue.Queue()
        self._frame_count = 0
        self.enabled_formats = {}
        properties = properties or {"LASER_BOOL": True, "COLOR_EXPOSURE_INT": 100, "COLOR_AUTO_EXPOSURE_BOOL": True}
        self.properties = {f"OB_PROP_{name}": value for name, value in properties.items()}
        self.device = SimpleNamespace(
            get_device_info=lambda: SimpleNamespace(
                get_serial_number=lambda: "123", get_name=lambda: "Femto", get_connection_type=lambda: "USB3.1"
            ),
            get_sensor_list=lambda: make_list([FakeEnum.Member(f"{sensor}_SENSOR") for sensor in self._formats]),
            is_property_supported=lambda key, _: key in self.properties,
            get_int_property_range=lambda _: SimpleNamespace(min=1, max=10000),
            get_int_property=self.properties.get,
            get_bool_property=self.properties.get,
            set_int_property=self.properties.__setitem__,
            set_bool_property=self.properties.__setitem__,
        )
        device_list = SimpleNamespace(
            get_count=lambda: 1,
            get_device_serial_number_by_index=lambda _: "123",
            get_device_name_by_index=lambda _: "Femto",
            get_device_connection_type_by_index=lambda _: "USB3.1",
            get_device_by_serial_number=lambda _: self.device,
        )
        self.context = SimpleNamespace(query_devices=lambda: device_list)

    def Config(self):
        return SimpleNamespace(enable_stream=lambda p: self.enabled_formats.update({p.sensor: p.get_format().name}))

    def Pipeline(self, device):
        return SimpleNamespace(
            get_stream_profile_list=lambda sensor: self._list_profiles(sensor.removesuffix("_SENSOR")),
            wait_for_frames=self._wait_for_frames,
            start=lambda config: None,
            stop=lambda: None,
        )

    def push(self, depth, infrared, color, time_s, color_clock_s=0, device_time_s=None):
        """Queue a frameset that arrives at `time_s`. `device_time_s` replaces every device timestamp."""
        self._frame_count += 1
        frames = {}
        for sensor, pixels in zip(self._formats, (depth, infrared, color), strict=True):
            if pixels is not None:
                host_s = time_s + (0.002 if sensor == "COLOR" else 0)
                device_s = host_s + (color_clock_s if sensor == "COLOR" else 0)
                device_s = device_s if device_time_s is None else device_time_s
                frames[f"{sensor}_FRAME"] = self._make_frame(sensor, pixels, device_s, host_s)
        self._framesets.put(SimpleNamespace(get_frame=frames.get))

    def _wait_for_frames(self, timeout_ms):
        try:
            return self._framesets.get(timeout=timeout_ms / 1000)
        except queue.Empty:
            return None

    def _list_profiles(self, sensor):
        return make_list([self._make_profile(sensor, pixel_format) for pixel_format in self._formats[sensor]])

    def _make_profile(self, sensor, pixel_format):
        lens, pose = self._rig.color if sensor == "COLOR" else self._rig.depth, self._rig.color_from_depth
        terms = dict(zip(("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), [*lens.distortion, *[0] * 8], strict=False))
        profile = SimpleNamespace(
            sensor=sensor,
            get_width=lambda: lens.width,
            get_height=lambda: lens.height,
            get_fps=lambda: 30,
            get_format=lambda: FakeEnum.Member(pixel_format),
            get_intrinsic=lambda: lens,
            get_distortion=lambda: SimpleNamespace(**terms, model=FakeEnum.Member("BROWN_CONRADY")),
            get_extrinsic_to=lambda _: SimpleNamespace(rot=pose[:3, :3], transform=1000 * pose[:3, 3]),
        )
        profile.as_video_stream_profile = lambda: profile
        return profile

    def _make_frame(self, sensor, pixels, device_s, host_s):
        frame = self._make_profile(sensor, self.enabled_formats[sensor])
        frame_number = self._frame_count
        vars(frame).update(
            get_data=lambda: np.frombuffer(pixels.tobytes(), np.uint8),
            get_depth_scale=lambda: 1000 * self._unit,
            get_index=lambda: frame_number,
            get_timestamp_us=lambda: round(1e6 * device_s),
            get_system_timestamp_us=lambda: round(1e6 * host_s),
            as_video_frame=lambda: frame,
            as_depth_frame=lambda: frame,
        )
        return frame
