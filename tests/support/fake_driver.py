"""A driver that does whatever a test has queued for it."""

import ctypes
import os
import queue
import time

import numpy as np

from egp3d import Rig
from egp3d.drivers import driver_server
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.drivers.driver import Control, Device, Driver, Image, Mode, Sdk
from egp3d.drivers.errors import Unplugged
from tests.support.synthetic_scenes import make_intrinsics, make_small_frame

SDK = Sdk("Mock", "numpy", "numpy", "Install it.", "Add the udev rules.")
FRAME = make_small_frame()
FULL_MODE, LIGHT_MODE = Mode((48, 40), (96, 64), 30), Mode((48, 40), (96, 64), 15)


def make_depth_image(time_s, value=800, rig=FRAME.rig):
    return Image("depth", time_s, np.full((40, 48), value, np.uint16), 0.001, rig)


def make_color_image(time_s):
    return Image("color", time_s, FRAME.color)


class FakeUsbBus:
    """What is plugged in. Each queued item is a list of images, an exception, or a function to call."""

    def __init__(self, link="USB 3.2", refuses=None):
        self.plugged, self.link, self.refuses = ["A"], link, refuses or {}
        self.items, self.opened, self.values = queue.Queue(), [], {}
        bus, self.projects_pattern = self, True

        class Scripted(Driver):
            sdk = SDK

            def __init__(self, serial):
                if not (found := [each for each in bus.plugged if serial in (None, each)]):
                    raise Unplugged.from_serial("Mock", serial)
                self.device, bus.values = Device(f"mock:{found[0]}", "Mock", bus.link), {"emitter": 1}
                bus.opened.append(found[0])

            @classmethod
            def list_devices(cls):
                return [Device(f"mock:{serial}", "Mock") for serial in bus.plugged]

            def list_modes(self):
                return [FULL_MODE, LIGHT_MODE]

            def start(self, mode):
                if mode in bus.refuses:
                    raise RuntimeError(bus.refuses[mode])

            def poll(self, timeout_s):
                try:
                    item = bus.items.get(timeout=timeout_s)
                except queue.Empty:
                    return []
                if isinstance(item, Exception):
                    raise item
                return item() if callable(item) else item

            def get_controls(self):
                return {
                    name: Control(value, 0, 1, projects_pattern=bus.projects_pattern)
                    for name, value in bus.values.items()
                }

            def set_control(self, name, value):
                bus.values[name] = value

            def close(self):
                pass

        self.driver = Scripted

    def open(self, mode=None):
        return DeviceCamera(SDK, self.driver, None, mode)

    def queue_frames(self, numbers):
        for number in numbers:
            self.items.put([make_depth_image(1 + number / 30, 800 + number), make_color_image(1 + number / 30)])


class CrashingDriver(FakeUsbBus().driver):
    """Gives one frame. After a call to `controls` it holds the GIL forever, or crashes if its serial is "crash"."""

    def __init__(self, serial):
        self.device = Device(f"mock:{serial}", "Mock")
        self._poll_count, self._is_failing = 0, False

    def get_controls(self):
        self._is_failing = True
        return {}

    def poll(self, timeout_s):
        print("SDKs print")
        self._poll_count += 1
        if self._poll_count == 1:
            now = time.time()
            return [make_depth_image(now), make_color_image(now)]
        is_failing = self._is_failing
        time.sleep(0.2)
        if is_failing and self.device.serial == "crash":
            os._exit(1)
        if is_failing:
            ctypes.PyDLL(None).sleep(600)
        return []


class FullSizeDriver(FakeUsbBus().driver):
    """Gives uncompressed 640x576 depth and 1920x1080 color, at up to 30 frames per second."""

    def __init__(self, serial):
        self.device = Device("mock:A", "Mock")
        if serial == "unlimited backlog":
            driver_server.MAX_BACKLOG_S = np.inf
        self._rig = Rig(make_intrinsics(640, 576, 504), make_intrinsics(1920, 1080, 1120), np.eye(4))
        self._frame_count = 0

    def get_controls(self):
        return {"frame_count": Control(self._frame_count, 0, 1e9)}

    def poll(self, timeout_s):
        time.sleep(1 / 30)
        index = self._frame_count
        self._frame_count += 1
        return [
            Image("depth", index / 30, np.full((576, 640), 1 + index, np.uint16), 0.001, self._rig),
            Image("color", index / 30, np.full((1080, 1920, 3), index % 256, np.uint8)),
        ]
