"""Virtual environments for vendor SDKs that have no build for the application's Python version."""

import logging
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path
from uv import find_uv_bin

from egp3d.drivers.driver import Sdk
from egp3d.drivers.errors import SdkMissing

logger = logging.getLogger(__name__)

PYTHON_VERSION = "3.12"  # the newest version that both pyorbbecsdk2 and pyvidu support
_STAMP_NAME = "egp3d-requirements.txt"


def get_environment_directory(sdk: Sdk) -> Path:
    """Return the environment's location. `EGP3D_SDK_HOME` overrides its parent directory."""
    root = os.environ.get("EGP3D_SDK_HOME") or user_data_path("egp3d", appauthor=False) / "sdks"
    return Path(root, sdk.vendor.lower()).absolute()


def is_importable(sdk: Sdk) -> bool:
    """Return whether the running interpreter can find the SDK's module."""
    if sdk.module in sys.modules:
        return sys.modules[sdk.module] is not None
    return find_spec(sdk.module) is not None


def find_environment_python(sdk: Sdk) -> Path | None:
    """Return the interpreter of the SDK's environment, or None if the environment is missing or outdated."""
    directory = get_environment_directory(sdk)
    python, stamp = _get_python_path(directory), directory / _STAMP_NAME
    if sdk.requirements and python.exists() and stamp.exists() and stamp.read_text() == _format_stamp(sdk):
        return python
    return None


def install_environment(sdk: Sdk) -> Path:
    """Create the SDK's environment unless it is current, and return its directory.

    Downloads `sdk.requirements`, and also Python `PYTHON_VERSION` if the system has none.
    """
    directory = get_environment_directory(sdk)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if find_environment_python(sdk) is None:
            _run_uv(sdk, "venv", "--clear", "--no-project", "--python", PYTHON_VERSION, str(directory))
            # pyorbbecsdk2 declares the dependencies of its examples, including an OpenCV build that conflicts.
            _run_uv(sdk, "pip", "install", "--no-deps", "--python", str(_get_python_path(directory)), *sdk.requirements)
            (directory / _STAMP_NAME).write_text(_format_stamp(sdk))  # written last: it marks a complete installation
    return directory


def _get_python_path(directory: Path) -> Path:
    return directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _format_stamp(sdk: Sdk) -> str:
    return "\n".join([f"# Python {PYTHON_VERSION}", *sdk.requirements, ""])


def _run_uv(sdk: Sdk, *arguments: str) -> None:
    logger.info("Running uv %s", " ".join(arguments))
    environment = os.environ | {"PYENV_VERSION": PYTHON_VERSION}  # pyenv's shims run only the selected version
    result = subprocess.run(
        [find_uv_bin(), "--quiet", *arguments], env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise SdkMissing(
            f"Cannot install the {sdk.vendor} SDK's Python {PYTHON_VERSION} environment "
            f"({' '.join(result.stderr.split())}). Check the network connection, and run the command again."
        )
