"""Errors whose message is written for the user: what happened, then what to try."""

import errno
import re

_OUT_OF_MEMORY = re.compile(
    r"out of memory|(insufficient|not enough) memory|bad[ _]alloc|(failed to|can't|cannot|unable to) allocate",
    re.IGNORECASE,
)


class Egp3dError(Exception):
    """Base of every error that the package raises on purpose."""


class InputError(Egp3dError, ValueError):
    """A value or a file cannot be used."""


class AmbiguousSourceError(InputError):
    """A source has several sets of streams. Each of `choices` is a valid `streams` argument of `open_camera`."""

    def __init__(self, description: str, choices: list[tuple[str, ...]]) -> None:
        options = "; ".join(" ".join(f"--stream {name}" for name in choice) for choice in choices)
        super().__init__(f"There are {len(choices)} {description}. Choose one: {options}")
        self.choices = choices


class WriteError(Egp3dError, OSError):
    """A file could not be written. Whatever was there before is unchanged."""


class MissingDependencyError(Egp3dError, ImportError):
    """A feature needs a library that is not installed."""


class DeviceError(Egp3dError, RuntimeError):
    """A GPU that was requested explicitly cannot run the model."""


class Cancelled(Egp3dError):
    """Raised by a progress callback to stop the work that called it."""


class EndOfStream(Egp3dError, EOFError):
    """A sequence has no more frames."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for any exception."""
    if isinstance(error, Egp3dError):
        text = str(error)
    elif _is_out_of_memory(error):
        text = "Out of memory. Use a lower rate or a smaller input."
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}. Check the name and its permissions."
    else:
        text = f"Unexpected {type(error).__name__}: {error}. Please report this."
    return " ".join(text.splitlines())


def _is_out_of_memory(error: BaseException) -> bool:
    """torch, OpenCV and OpenVINO report a failed allocation with their own exception types."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return bool(_OUT_OF_MEMORY.search(str(error)))
