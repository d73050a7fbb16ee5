"""Functions that tests run in the real Orbbec SDK's process. They must be valid on Python 3.12."""

import time
from pathlib import Path

import numpy as np

from egp3d.drivers import orbbec
from egp3d.drivers.orbbec_playback import OrbbecPlayback


def project_with_sdk(bag_path):
    """Return the SDK's own points in metres for the bag's first frame, and their color pixels."""
    sdk, driver = orbbec.SDK.load(), OrbbecPlayback(bag_path)
    profiles = driver._profiles.select_profiles(driver.list_modes()[0])
    driver.start(driver.list_modes()[0])
    while (frames := driver._pipeline.wait_for_frames(10_000)).get_depth_frame() is None:
        pass
    depth = frames.get_depth_frame()
    cloud = sdk.PointCloudFilter().process(depth).as_points_frame()
    points_mm = np.asarray(cloud.get_data()).view(np.float32).reshape(-1, 3) * cloud.get_position_value_scale()
    color = profiles["color"]
    calibration = color.get_intrinsic(), color.get_distortion(), profiles["depth"].get_extrinsic_to(color)
    pixels = [sdk.transformation3dto2d(sdk.OBPoint3f(*point), *calibration) for point in points_mm.tolist()]
    driver.close()
    return depth.get_index(), points_mm / 1000, [(pixel.x, pixel.y) for pixel in pixels]


def find_unknown_names():
    """Return the enum members that the driver uses and the SDK lacks."""
    sdk = orbbec.SDK.load()
    properties = [name for names in orbbec._PROPERTIES.values() for name in names] + ["SWITCH_IR_MODE_INT"]
    names = [(sdk.OBPropertyID, f"OB_PROP_{name}") for name in properties]
    for sensor, formats in orbbec._FORMATS.items():
        names += [(sdk.OBSensorType, f"{sensor}_SENSOR"), (sdk.OBFrameType, f"{sensor}_FRAME")]
        names += [(sdk.OBFormat, name) for name in formats]
    return [name for enum, name in names if not hasattr(enum, name)]


def list_bound_ports():
    """List the devices, and return the ports that this process then has bound."""
    orbbec.Orbbec.list_devices()
    time.sleep(0.3)
    descriptors = {str(path.readlink()) for path in Path("/proc/self/fd").iterdir() if path.exists()}
    rows = [line.split() for name in ("udp", "tcp") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {int(row[1].split(":")[1], 16) for row in rows if f"socket:[{row[9]}]" in descriptors}
