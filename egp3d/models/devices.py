"""Device selection, and the fallback to the CPU when an automatically selected GPU fails."""

import ctypes
import logging
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from egp3d.errors import DeviceError, Egp3dError, InputError

logger = logging.getLogger(__name__)


def select_device(requested_device: str | None = None) -> str:
    """Validate `requested_device`; for None or "auto", select CUDA, then MPS, then the CPU.

    A GPU that cannot run a kernel raises `DeviceError` if it was requested, and otherwise gives "cpu" with a warning.
    """
    device = _parse_device(requested_device)
    if device == "cpu" or (device == "auto" and not _has_gpu_driver()):
        return "cpu"
    available_devices = _list_devices()
    if device != "auto" and device not in available_devices:
        raise InputError(f"PyTorch finds no {device} device here. Use {' or '.join(available_devices)}.")
    selected_device = available_devices[0] if device == "auto" else device
    try:
        _run_test_kernel(selected_device)
    except Exception as error:
        _report_failure(selected_device, error, is_automatic=device == "auto")
        return "cpu"
    return selected_device


class DeviceFallback[Backend]:
    """Owns a backend on the selected device, and recreates it on the CPU if its creation or first inference fails.

    `create_backend` takes a device name. A device that was requested explicitly raises `DeviceError` instead.
    """

    def __init__(self, create_backend: Callable[[str], Backend], requested_device: str | None = None) -> None:
        self.device = select_device(requested_device)
        self._create_backend = create_backend
        self._is_automatic = _parse_device(requested_device) == "auto"
        self._is_verified = self.device == "cpu"
        self.backend: Backend = self._call_with_fallback(lambda: create_backend(self.device))

    def run[Result](self, infer: Callable[[Backend], Result]) -> Result:
        """Return `infer(backend)`. After a fallback, `infer` is called a second time."""
        result = self._call_with_fallback(lambda: infer(self.backend))
        self._is_verified = True
        return result

    def _call_with_fallback[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return function()
        except Exception as error:
            if self._is_verified or isinstance(error, Egp3dError):
                raise
            _report_failure(self.device, error, self._is_automatic)
        self.device = "cpu"
        self._is_verified = True
        self.backend = self._create_backend("cpu")
        return function()


def _parse_device(requested_device: str | None) -> str:
    device = str(requested_device or "auto").lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"Unknown device {device!r}. Use cpu, cuda, cuda:N or mps.")
    return device


@cache
def _has_gpu_driver() -> bool:
    """Return whether torch could find a GPU, without the seconds that importing it takes."""
    if sys.platform == "darwin" or Path("/dev/kfd").exists():  # Metal, or AMD's ROCm
        return True
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)


def _list_devices() -> list[str]:
    """Return the devices that torch reports, in order of preference."""
    import torch

    devices = []
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def _run_test_kernel(device: str) -> None:
    """Raise if the torch build has no kernels for `device`, which `torch.cuda.is_available` does not check."""
    import torch

    torch.ones(1, device=device).add(1).item()


def _report_failure(device: str, error: Exception, is_automatic: bool) -> None:
    """Log the fallback to the CPU, or raise `DeviceError` if `device` was requested explicitly."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    cause = f"The GPU ({device}) failed with {type(error).__name__}: {first_line}."
    if not is_automatic:
        raise DeviceError(f"{cause} Use the device cpu, or install a torch build that supports this GPU.") from error
    logger.warning("%s Using the CPU instead.", cause)
    logger.debug("Traceback of the GPU failure", exc_info=error)
