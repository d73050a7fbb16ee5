"""One fake device for each vendor's SDK, and the images that it delivers."""

import sys
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from egp3d import Rig
from tests.support.fake_okulo import FakeVidu
from tests.support.fake_orbbec import FakeOrbbecSdk
from tests.support.synthetic_scenes import make_intrinsics, make_translation

DEPTH_UNIT_M = 0.00025
POSE = make_translation(0.032, -0.002, 0.004)
POSE[:3, :3] = Rotation.from_rotvec([0.09, -0.06, 0.04]).as_matrix()  # transposed, it would be 20 px out
BROWN = Rig(
    make_intrinsics(64, 48, 70), make_intrinsics(128, 96, 110, distortion=(0.06, -0.03, 0.001, -0.002, 0.01)), POSE
)
RIGS = {
    "realsense": BROWN,
    "orbbec": replace(
        BROWN, color=make_intrinsics(128, 96, 110, distortion=(0.3, -0.1, 0.001, -0.002, 0.02, 0.2, -0.05, 0.01))
    ),
    "okulo": Rig(
        *(
            make_intrinsics(*size, lens="fisheye", distortion=(0.02, -0.09, 0.17, -0.08))
            for size in ((64, 48, 50), (128, 96, 80))
        ),
        POSE,
    ),
}


def make_device_images(number):
    rng = np.random.default_rng(number)
    depth = rng.integers(2000, 6000, (48, 64), np.uint16)
    depth[:2] = 0
    return depth, rng.integers(0, 256, (48, 64), np.uint16), rng.integers(0, 256, (96, 128, 3), np.uint8)


def install_fake_device(vendor, monkeypatch, **options):
    if vendor == "realsense":
        from tests.support.fake_realsense import SoftwareCamera

        device = SoftwareCamera(RIGS[vendor], DEPTH_UNIT_M)
        monkeypatch.setattr("egp3d.drivers.realsense._query_devices", lambda: [device.device])
    elif vendor == "orbbec":
        device = FakeOrbbecSdk(RIGS[vendor], DEPTH_UNIT_M, **options)
        monkeypatch.setitem(sys.modules, "pyorbbecsdk", device)
        monkeypatch.setattr("egp3d.drivers.orbbec.get_context", lambda: device.context)
    else:
        device = FakeVidu(RIGS[vendor], DEPTH_UNIT_M, **options)
        monkeypatch.setitem(sys.modules, "pyvidu", device)
    return device
