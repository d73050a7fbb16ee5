"""Reading safetensors files, which hold arrays and text but never code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from egp3d.errors import InputError
from egp3d.io.format_version import check_format_version
from egp3d.utils.arrays import Array


def read_tensors(path: Path, content: str, version: int, hint: str) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and metadata of a file that holds `content` in format `version` or an earlier one.

    `hint` ends each error message, and tells the user how to get a valid file.
    """
    with _open_tensor_file(path, hint) as (file, metadata):
        if metadata.get("content") != content:
            raise InputError(f"{path} does not hold egp3d {content}. {hint}")
        check_format_version(metadata.get("format"), version, str(path))
        return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118


def read_content_type(path: Path, hint: str) -> str:
    """Return the "content" entry of the file's metadata, such as "live weights", without reading its arrays."""
    with _open_tensor_file(path, hint) as (_, metadata):
        return metadata.get("content", "")


@contextmanager
def _open_tensor_file(path: Path, hint: str) -> Iterator[tuple[Any, dict[str, str]]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. {hint}")
    try:
        with safe_open(path, "numpy") as file:
            yield file, file.metadata() or {}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path} cannot be read as safetensors ({error}). {hint}") from error
