"""A stand-in for the pyvidu module, with the habits of the real one."""

from collections import deque
from types import SimpleNamespace

import numpy as np


class FakeVidu:
    intrinsics = extrinsics = SimpleNamespace

    def __init__(self, rig, unit, attaches_color=True, undistorts=False):
        self.rig, self._unit, self._attaches = rig, unit, attaches_color
        self.lens = type(rig.depth)(*list(vars(rig.depth).values())[:6]) if undistorts else rig.depth
        self.features = {"ToF::StreamFps": 30.0, "ToF::Distance": 7.5, "RGB::Exposure": 100, "RGB::AutoExposure": True}
        self.features |= {"PCL::EnableRgbAttach": False, "PCL::DepthAlign2Color": False}
        self.open, self._frames, self._lent = set(), deque(), []

    def PDdevice(self, serial="123"):
        return SimpleNamespace(init=lambda: serial == "123", getSerialsNumber=lambda: "123")

    def PDstream(self, device, name):
        return Stream(self, name)

    def push(self, depth, infrared, color, time_s):
        if color is not None:  # PCL gives nothing unless both sensors do
            self._frames.append((depth, infrared, color))

    def next_images(self):
        for array in self._lent:
            array[...] = 77  # the buffer is used again
        if not self._frames:
            return []
        depth, infrared, color = self._frames.popleft()
        xyz = np.nan_to_num(self.lens.unproject(depth * np.float32(self._unit))).astype(np.float32)
        aligned = np.broadcast_to(color[0, 0, ::-1], xyz.shape).copy()
        attached = self._attaches and self.features["PCL::EnableRgbAttach"]
        self._lent = [xyz, infrared.copy(), aligned, *[color[..., ::-1].copy()] * attached]
        return list(self._lent)


class Stream:
    def __init__(self, sdk, name):
        self._sdk, self._name, self._ready = sdk, name, False

    def __enter__(self):
        self._sdk.open.add(self._name)
        return self

    def __exit__(self, *_):
        self._sdk.open.discard(self._name)

    def init(self):
        clash = "PCL" in self._sdk.open and len(self._sdk.open) > 1
        self._ready = self._name in self._sdk.open and not clash
        return self._ready

    def getPyImage(self, timeOut=1):
        assert self._ready and timeOut <= 1, "a long wait would hold the GIL"
        return self._sdk.next_images()

    def get(self, name, example):
        known = type(self._sdk.features.get(name)) is type(example)
        return (self._sdk.features[name] if known else example), known

    def set(self, name, value):
        if known := self.get(name, value)[1]:
            self._sdk.features[name] = value
        return known

    def getCamPara(self, intrinsics, extrinsics):
        rig = self._sdk.rig
        lens, pose = (rig.color, rig.color_from_depth) if self._name == "RGB" else (rig.depth, np.eye(4))
        vars(intrinsics).update(
            vars(lens), model=5 if lens.lens == "fisheye" else 1, coeffs=[*lens.distortion, *[0] * 5][:5]
        )
        vars(extrinsics).update(rotation=pose[:3, :3].ravel().tolist(), translation=pose[:3, 3].tolist())
        return self._ready
