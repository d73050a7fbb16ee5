"""Finding the cameras that are plugged in."""

import logging
import threading

from egp3d.drivers.driver import Device
from egp3d.drivers.errors import SdkMissing, translate_sdk_error
from egp3d.drivers.sdk_environment import find_environment_python, is_importable
from egp3d.drivers.subprocess_driver import DriverProcess
from egp3d.drivers.vendors import DRIVERS
from egp3d.errors import Egp3dError

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 2.0


def find_devices(process: DriverProcess, vendor: str) -> list[Device] | Egp3dError:
    """Return the connected devices of `vendor`, or the error that its SDK raised."""
    driver = DRIVERS[vendor]
    try:
        return list(process.call("call_function", driver.list_devices))
    except Exception as error:
        logger.debug("Cannot list %s devices: %s", vendor, error)
        return translate_sdk_error(error, driver.sdk.vendor, driver.sdk.udev_hint)


class DeviceDiscovery:
    """Keeps `devices` up to date, with one child process for each installed SDK."""

    def __init__(self) -> None:
        self.devices: list[Device] = []
        self.in_use = ""  # the open source. An Okulo is found by opening it, so that is skipped while one streams
        self._processes: dict[str, DriverProcess] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._poll_devices, name="egp3d discovery", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            for process in self._processes.values():
                process.kill()
        if self._thread.is_alive():
            self._thread.join()
        while self._processes:
            self._processes.popitem()[1].close()

    def _poll_devices(self) -> None:
        devices_by_vendor: dict[str, list[Device]] = {
            vendor: []
            for vendor, driver in DRIVERS.items()
            if is_importable(driver.sdk) or find_environment_python(driver.sdk)
        }
        while not self._stopped.is_set():
            for vendor in list(devices_by_vendor):
                if vendor == "okulo" and self.in_use.startswith(vendor):
                    continue
                if (process := self._get_process(vendor)) is None:
                    return
                result = find_devices(process, vendor)
                devices_by_vendor[vendor] = result if isinstance(result, list) else []
                if isinstance(result, SdkMissing):
                    del devices_by_vendor[vendor]
                    process.kill()
            self.devices = [device for devices in devices_by_vendor.values() for device in devices]
            self._stopped.wait(_POLL_INTERVAL_S)

    def _get_process(self, vendor: str) -> DriverProcess | None:
        """Return the vendor's child process, restarted if it has ended, or None after `stop`."""
        with self._lock:
            if self._stopped.is_set():
                return None
            if vendor in self._processes and not self._processes[vendor].alive:
                self._processes.pop(vendor).close()
            if vendor not in self._processes:
                self._processes[vendor] = DriverProcess(DRIVERS[vendor].sdk)
            return self._processes[vendor]
