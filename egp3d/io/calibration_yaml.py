"""Reading the YAML dialects of calibration tools, and the numbers in them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from egp3d.errors import InputError
from egp3d.io.format_version import check_format_version
from egp3d.io.json_file import FORMAT
from egp3d.utils.arrays import Array, validate_finite

YAML_SUFFIXES = (".yml", ".yaml")
_MAX_YAML_BYTES = 1_000_000
_MAX_NESTING = 8
_TITLE_LINES = re.compile(rb"\A(?:[^\n:{\[\x00]*\n)++(?=[^\n]*:)")  # leading lines without a key
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping, with its keys in lower case and every scalar as text.

    Tags are ignored, so none can run code, and OpenCV's `!!opencv-matrix` reads as a plain mapping.
    """
    import yaml

    if (byte_count := path.stat().st_size) > _MAX_YAML_BYTES:
        raise InputError(f"The file has {byte_count:,} bytes, over the limit of 1 MB. Check that it is the right one.")
    content = path.read_bytes().replace(b"%YAML:", b"#YAML:")  # OpenCV's directive is not valid YAML
    content = _TITLE_LINES.sub(lambda title: b"\n" * title[0].count(b"\n"), content)  # keeps the line numbers
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content, yaml.BaseLoader)):
            raise InputError("The file uses YAML aliases. Write the numbers out.")
        data = next(yaml.load_all(content, yaml.BaseLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"This is not valid YAML ({' '.join(str(error).split())[:200]}). Export it again.") from error
    if not isinstance(data, dict):
        raise InputError("This is not a calibration: expected a YAML mapping. Check that it is the right file.")
    data = _normalize_keys(data)
    check_format_version(data.get("format", 1), FORMAT)
    return data


def read_numbers(data: Mapping[str, Any], keys: Sequence[str], counts: Sequence[int] = ()) -> Array:
    """Return the entry under the first of `keys` that exists, flattened in the order written.

    The entry may be a scalar, a list, a list of rows, or a mapping with `data` and optionally `rows` and `cols`.
    `counts` lists the accepted lengths.
    """
    key = next((key for key in keys if key in data), None)
    if key is None:
        raise InputError(f"There is no {keys[0]}. Add it from the calibration.")
    entry = data[key]
    if isinstance(entry, dict):
        if not counts and {"rows", "cols"} <= entry.keys():
            counts = [int(validate_finite(f"The shape of {key}", [entry["rows"], entry["cols"]], 1).prod())]
        entry = entry.get("data")
    values = validate_finite(key, [_to_decimal_point(key, token) for token in _split_tokens(entry)], 1)
    if counts and len(values) not in counts:
        raise InputError(
            f"{key} has {len(values)} numbers; expected {counts[0]}. If it has decimal commas, change them to points."
        )
    return values


def _normalize_keys(data: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    return {
        key.strip().lower(): (
            _normalize_keys(value, depth + 1) if isinstance(value, dict) and depth < _MAX_NESTING else value
        )
        for key, value in data.items()
    }


def _split_tokens(entry: object) -> list[str]:
    """Return the text of each number. Semicolons or white space may separate them in place of commas."""
    items: list[Any] = entry if isinstance(entry, list) else [entry]
    if items and all(isinstance(item, list) for item in items):
        return [token for row in items for token in _split_row(row)]
    return _split_row(items)


def _split_row(items: Sequence[object]) -> list[str]:
    texts = [str(item).strip() for item in items]
    if any(re.search(r"[;\s]", text) for text in texts):
        # Commas were not the separators, so YAML has split the numbers at their decimal commas.
        return [token for token in re.split(r",?[;\s]+", ",".join(texts)) if token]
    return [text for text in texts if text]


def _to_decimal_point(key: str, token: str) -> str:
    if _THOUSANDS_OR_DECIMAL.fullmatch(token):
        raise InputError(f"In {key}, the comma in {token} may mark decimals or thousands. Use a decimal point.")
    return token.replace(",", ".")
