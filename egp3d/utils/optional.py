"""Importing libraries that have no build for every supported Python version."""

import sys
from importlib import import_module
from typing import Any

from egp3d.errors import MissingDependencyError


def import_optional(module_name: str, feature: str) -> Any:
    """Import `module_name`, or raise `MissingDependencyError` naming `feature`, such as "The PU-GAN export"."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name != module_name:
            raise
        python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise MissingDependencyError(
            f"{feature} needs {module_name}, which is not installed for this Python ({python_version}). "
            f"Install egp3d on Python 3.14, as `make run` does, or try `pip install {module_name}`."
        ) from error
