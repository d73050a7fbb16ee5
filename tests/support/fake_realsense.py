"""A RealSense camera made of the real SDK's software device."""

import numpy as np
import pyrealsense2 as rs


def make_sdk_intrinsics(lens, model=None):
    intrinsics = rs.intrinsics()
    intrinsics.width, intrinsics.height = lens.width, lens.height
    intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = lens.fx, lens.fy, lens.cx, lens.cy
    intrinsics.model = model or rs.distortion.brown_conrady
    intrinsics.coeffs = [*lens.distortion, *[0.0] * 5][:5]
    return intrinsics


class SoftwareCamera:
    def __init__(self, rig, unit, serial="123", usb="3.2"):
        self.device, self._unit, self._count = rs.software_device(), unit, 0
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.device.register_info(rs.camera_info.usb_type_descriptor, usb)
        stereo, rgb = self.device.add_sensor("Stereo Module"), self.device.add_sensor("RGB Camera")
        stereo.add_read_only_option(rs.option.depth_units, unit)
        for sensor, option, top in (
            (stereo, "emitter_enabled", 2),
            (rgb, "exposure", 10000),
            (rgb, "enable_auto_exposure", 1),
        ):
            limits = rs.option_range()
            limits.min, limits.max, limits.step, limits.default = 0, top, 1, 1
            sensor.add_option(getattr(rs.option, option), limits, True)
        self.streams = {}
        for uid, (name, sensor, lens, index, form, size, model) in enumerate(
            [
                ("depth", stereo, rig.depth, 0, rs.format.z16, 2, None),
                ("infrared", stereo, rig.depth, 1, rs.format.y8, 1, None),
                ("color", rgb, rig.color, 0, rs.format.rgb8, 3, rs.distortion.inverse_brown_conrady),
            ]
        ):
            stream = rs.video_stream()
            stream.type, stream.index, stream.uid, stream.fmt = getattr(rs.stream, name), index, uid, form
            stream.width, stream.height, stream.fps, stream.bpp = lens.width, lens.height, 30, size
            stream.intrinsics = make_sdk_intrinsics(lens, model)
            self.streams[name] = sensor, sensor.add_video_stream(stream, True), size
        pose = rs.extrinsics()
        pose.rotation, pose.translation = (
            rig.color_from_depth[:3, :3].T.ravel().tolist(),
            rig.color_from_depth[:3, 3].tolist(),
        )
        self.streams["depth"][1].register_extrinsics_to(self.streams["color"][1], pose)
        pose.rotation, pose.translation = np.eye(3).ravel().tolist(), [0, 0, 0]
        self.streams["depth"][1].register_extrinsics_to(self.streams["infrared"][1], pose)
        self.device.create_matcher(rs.matchers.default)

    def push(self, depth, infrared, color, time_s):
        self._count += 1
        for name, pixels in (("depth", depth), ("infrared", infrared.astype(np.uint8)), ("color", color)):
            if pixels is None:
                continue
            sensor, profile, size = self.streams[name]
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp, frame.stride = pixels, size, size * pixels.shape[1]
            frame.timestamp, frame.domain = 1000 * time_s + 2 * (name == "color"), rs.timestamp_domain.hardware_clock
            frame.frame_number, frame.depth_units = self._count, self._unit
            frame.profile = profile.as_video_stream_profile()
            sensor.on_video_frame(frame)
