"""The registry of camera drivers."""

from egp3d.drivers.driver import Driver
from egp3d.drivers.okulo import Okulo
from egp3d.drivers.orbbec import Orbbec
from egp3d.drivers.realsense import RealSense

DRIVERS: dict[str, type[Driver]] = {"realsense": RealSense, "orbbec": Orbbec, "okulo": Okulo}
