"""Camera errors. Each message says what happened and what to try."""

import re
import sys
from pathlib import Path

from egp3d.errors import Egp3dError


class CameraError(Egp3dError):
    """A camera failed. Reading again is allowed, and may succeed."""


class NoFrames(CameraError, TimeoutError):
    """No frame arrived within the timeout."""

    def __init__(
        self, message: str = "No frames from the camera. Check its cable and its power; it will resume by itself."
    ) -> None:
        super().__init__(message)


class Unplugged(CameraError):
    """The camera is not connected, or its SDK's process has ended."""

    @classmethod
    def from_serial(cls, vendor: str, serial: str | None) -> "Unplugged":
        """Return the error for a camera that was not found. A `serial` of None means any camera."""
        camera = f"{vendor} camera {serial}" if serial else f"{vendor} camera"
        return cls(f"No {camera} is connected. Plug it into a USB 3 port.")


class Busy(CameraError):
    """Another program has the camera open."""


class AccessDenied(CameraError):
    """The operating system denies access to the camera."""


class SlowLink(CameraError):
    """A USB 2 link cannot carry the requested mode."""


class OutOfSync(CameraError):
    """The depth and color timestamps are too far apart to pair."""


class NoValidDepth(CameraError):
    """The depth images are empty or malformed."""


class SdkMissing(Egp3dError):
    """A vendor's SDK is not installed, or does not load."""


class SdkError(RuntimeError):
    """An exception that an SDK raised in its child process. `translate_sdk_error` converts it for the user."""

    def __init__(self, message: str, log_path: Path) -> None:
        super().__init__(message)
        self.log_path = log_path


def translate_sdk_error(error: Exception, vendor: str, udev_hint: str) -> Egp3dError:
    """Return the error for the user. The SDKs distinguish their failures only by message."""
    if isinstance(error, Egp3dError):
        return error
    message = " ".join(str(error).split())
    if re.search(r"permission|access.denied|(status|error)_access|errno=13\b", message, re.IGNORECASE):
        hint = udev_hint if sys.platform == "linux" else "Allow camera access in the system's privacy settings."
        return AccessDenied(f"Access to the {vendor} camera is denied. {hint}")
    if re.search(r"busy|in use|already (been )?open|errno=16\b", message, re.IGNORECASE):
        return Busy(f"The {vendor} camera is busy. Close the other program that is using it.")
    if re.search(r"disconnect|no (such )?device|deactivated|errno=19\b", message, re.IGNORECASE):
        return Unplugged(f"The {vendor} camera was unplugged. Plug it back in, and it will resume.")
    if re.search(r"time.?out|timed out|didn't arrive", message, re.IGNORECASE):
        return NoFrames()
    log_hint = f" Its log is {error.log_path}." if isinstance(error, SdkError) else ""
    return CameraError(
        f"The {vendor} SDK reports: {message.rstrip('.')}. Unplug the camera and plug it in again.{log_hint}"
    )
