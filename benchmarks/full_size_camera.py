"""A simulated driver with a Femto's load: 640x576 depth and infrared, and 1080p JPEG, at 30 frames a second."""

import time
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from egp3d.drivers.demo import RIG, DemoCamera
from egp3d.drivers.driver import Control, Device, Driver, Image, Mode, Sdk

MODE = Mode((640, 576), (1920, 1080), 30)
SDK_QUEUE_LENGTH = 10  # like the Orbbec SDK, it drops frames that are not polled in time
DISTINCT_FRAME_COUNT = 6


class EncodedFrame(NamedTuple):
    depth_mm: np.ndarray
    infrared: np.ndarray
    jpeg: bytes


def enlarge_with_noise(image: np.ndarray, size: tuple[int, int], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Noise makes the image as hard to compress as a real one. Zeros stay zero."""
    enlarged = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST)
    noisy = enlarged + rng.normal(0, sigma, enlarged.shape) * (enlarged > 0)
    return noisy.clip(0, np.iinfo(image.dtype).max).astype(image.dtype)


class FullSizeDriver(Driver):
    sdk = Sdk(vendor="Simulated", module="numpy", distribution="numpy", install_hint="", udev_hint="")

    def __init__(self, serial: str | None) -> None:
        self.device = Device("simulated:1", "Simulated full-size camera")
        self._rig = replace(RIG, depth=RIG.depth.upscale(2), color=RIG.color.resize(*MODE.color))
        self._frames = []
        camera = DemoCamera()
        rng = np.random.default_rng(0)
        for _ in range(DISTINCT_FRAME_COUNT):
            raw_frame = camera.grab()
            bgr = enlarge_with_noise(raw_frame.color[..., ::-1], MODE.color, 3, rng)
            self._frames.append(
                EncodedFrame(
                    depth_mm=enlarge_with_noise(raw_frame.depth // 10, MODE.depth, 2, rng),
                    infrared=enlarge_with_noise(raw_frame.infrared, MODE.depth, 20, rng),
                    jpeg=cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes(),
                )
            )

    @classmethod
    def list_devices(cls) -> list[Device]:
        return []

    def list_modes(self) -> list[Mode]:
        return [MODE]

    def start(self, mode: Mode) -> None:
        self._start_time_s = time.monotonic()
        self._next_index = 0

    def poll(self, timeout_s: float) -> list[Image]:
        newest_index = int((time.monotonic() - self._start_time_s) * MODE.fps)
        index = max(self._next_index, newest_index - SDK_QUEUE_LENGTH)
        self._next_index = index + 1
        time_s = self._start_time_s + index / MODE.fps
        time.sleep(max(time_s - time.monotonic(), 0))
        frame = self._frames[index % len(self._frames)]
        return [
            Image("infrared", time_s, frame.infrared),
            Image("depth", time_s, frame.depth_mm, 0.001, self._rig),
            Image("color", time_s, frame.jpeg),
        ]

    def get_controls(self) -> dict[str, Control]:
        return {}

    def set_control(self, name: str, value: float) -> None:
        raise KeyError(name)

    def close(self) -> None:
        pass
