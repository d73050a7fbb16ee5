"""Reading JSON files that carry a format version."""

import json
from pathlib import Path
from typing import Any

from egp3d.errors import InputError
from egp3d.io.format_version import check_format_version

FORMAT = 1
_MAX_JSON_BYTES = 16_000_000


def read_json(path: Path, latest_version: int = FORMAT) -> dict[str, Any]:
    """Read a JSON object, with its keys in lower case. A "format" key must not exceed `latest_version`."""
    if (byte_count := path.stat().st_size) > _MAX_JSON_BYTES:
        raise InputError(
            f"The file has {byte_count:,} bytes, over the limit of {_MAX_JSON_BYTES // 10**6} MB. "
            "Check that it is the right one."
        )
    try:
        data = json.loads(path.read_bytes(), object_hook=_normalize_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not valid JSON ({error}). Correct it, and save it as UTF-8.") from error
    if not isinstance(data, dict):
        raise InputError(f"This is not a JSON object but a {type(data).__name__}. Check that it is the right file.")
    check_format_version(data.get("format", 1), latest_version)
    return data


def _normalize_keys(entries: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entries.items()}
