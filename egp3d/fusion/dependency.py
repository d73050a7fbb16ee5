"""The import of Open3D, which is slow and has no build for Python 3.15."""

from typing import Any

from egp3d.utils.optional import import_optional


def import_open3d() -> Any:
    open3d = import_optional("open3d", "Scanning")
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    return open3d
