"""The error of scans."""

from egp3d.errors import Egp3dError


class ScanError(Egp3dError):
    """A scan's keyframes do not give what was requested."""
