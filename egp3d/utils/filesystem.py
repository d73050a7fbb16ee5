"""Atomic writes, unique file names, and errors that name their file."""

import itertools
import logging
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from egp3d.errors import InputError, WriteError

logger = logging.getLogger(__name__)

# A temporary name identifies its process and host, so that another process can tell when it is abandoned.
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}(?:-(?P<pid>\d{1,9})-(?P<host>[0-9a-f]{8}))?\.part")
_STALE_AGE_S = 24 * 3600  # for a temporary file whose process cannot be checked


def check_not_exists(path: Path) -> None:
    """Raise `WriteError` if `path` exists, even as a broken link."""
    if os.path.lexists(path):
        raise WriteError(f"{path} already exists. Choose another name, or move it away.")


@contextmanager
def write_atomically(path: str | PathLike[str], *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`. The file or directory created there becomes `path` on success.

    Without `overwrite`, `WriteError` is raised if `path` exists, even if another process creates it meanwhile.
    """
    path = Path(path)
    if not overwrite:
        check_not_exists(path)
    temporary_path = path.parent / f".{uuid.uuid4().hex[:12]}-{os.getpid()}-{_HOST_ID}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        for file in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        if overwrite:
            temporary_path.replace(path)
        else:
            _move_without_replacing(temporary_path, path)
    except WriteError as error:
        raise WriteError(str(error).replace(str(temporary_path), str(path))) from error.__cause__
    except OSError as error:
        cause = error.strerror or error
        raise WriteError(f"Cannot write {path}: {cause}. Choose a directory that is writable and has room.") from error
    finally:
        _remove_path(temporary_path)


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete what `write_atomically` left in `directory` when its process was killed."""
    import psutil

    for path in directory.glob(".*.part"):
        if not (match := _TEMPORARY_NAME.fullmatch(path.name)):
            continue
        with suppress(FileNotFoundError):
            if match["host"] == _HOST_ID:
                is_stale = not psutil.pid_exists(int(match["pid"]))
            else:
                is_stale = time.time() - path.stat().st_mtime > _STALE_AGE_S
            if is_stale:
                logger.info("Removing the stale partial output %s", path)
                _remove_path(path)


def get_unique_path(path: Path) -> Path:
    """Return the first of `iter_numbered_paths(path)` that does not exist."""
    return next(candidate for candidate in iter_numbered_paths(path) if not os.path.lexists(candidate))


def iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, and then the same with -2, -3 and so on after its stem."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def natural_sort_key(path: Path) -> list[tuple[float, str]]:
    """Sort key that puts frame2 before frame10, and the timestamp 1.25 before 1.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", path.name.casefold())
    return [(float(part), part) if index % 2 else (0, part) for index, part in enumerate(parts)]


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Raise any `InputError` or `OSError` as an `InputError` whose message starts with `path`."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(str(path)):
            error.args = (f"{path}: {error}",)  # in place, so that a subclass keeps its type and attributes
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the name, and that you may read it.") from error


def _move_without_replacing(source: Path, destination: Path) -> None:
    """A hard link fails if its name is taken, where a check followed by a rename leaves a race."""
    try:
        destination.hardlink_to(source)
    except OSError:  # the name is taken, `source` is a directory, or the file system has no hard links
        check_not_exists(destination)
        source.rename(destination)


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
