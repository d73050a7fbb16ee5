"""The meaning of a cloud file's columns: from their names, or from their values where that is unambiguous."""

import re
from collections.abc import Sequence

import numpy as np

from egp3d.errors import InputError
from egp3d.utils.arrays import Array

COORDINATES = ("x", "y", "z")
COLORS = ("red", "green", "blue")
NORMALS = ("nx", "ny", "nz")
PACKED_COLOR = "rgb"
SKIPPED_COLUMN = "_"
MAX_UNNAMED_COLUMNS = 16  # a wider table without names is an image
COLUMNS_HINT = "Name the columns in a header line, or with --columns, such as id,x,y,z,r,g,b; _ skips one."

# For each group, patterns for the names of its three columns, in order of preference.
_ALIASES = {
    COORDINATES: [
        ("x", "y", "z"),
        (r"e(ast(ing)?)?|x", r"n(orth(ing)?)?|y", r"elev(ation)?|h(eight)?|alt(itude)?|level|z"),
        tuple(rf"(p|pos|position|points?|coord(inate)?|vertex)_?{axis}|{axis}_?coord(inate)?" for axis in "xyz"),
        ("points_0", "points_1", "points_2"),
    ],
    COLORS: [
        COLORS,
        tuple(rf"((diffuse|colou?r)_)?({name}|{name[0]})" for name in COLORS),
        ("rf", "gf", "bf"),
    ],
    NORMALS: [tuple(rf"(n|normals?)_?({axis}|{index})" for index, axis in enumerate("xyz"))],
}
_NOT_COORDINATES = re.compile(
    r"id|index|u|v|row|depth|time(stamp)?|lat(itude)?|long?(itude)?|range|azimuth|theta|[xyz]"
)
_PLACEHOLDER = re.compile(r"(v|var|c|col|column|field|f|x)?_?\d+")
_MAX_SAMPLED_ROWS = 100_000


def normalize_column_names(names: Sequence[str]) -> list[str]:
    """Return `names` as lower-case ASCII identifiers without units, and with standard names for known columns."""
    normalized = list(map(_to_identifier, names))
    for standard_names, alternatives in _ALIASES.items():
        for patterns in alternatives:
            matches = [[i for i, name in enumerate(normalized) if re.fullmatch(pattern, name)] for pattern in patterns]
            if all(matches):
                for standard_name, indices in zip(standard_names, matches, strict=True):
                    for index in indices:
                        normalized[index] = standard_name
                break
    return [PACKED_COLOR if name == "rgba" else name for name in normalized]


def has_coordinates(names: Sequence[str]) -> bool:
    return set(COORDINATES) <= set(names)


def is_essential_column(name: str) -> bool:
    """Whether the normalized `name` is geometry or color, rather than an attribute."""
    return name in (*COORDINATES, *COLORS, *NORMALS, PACKED_COLOR)


def is_placeholder_header(names: Sequence[str], may_be_title: bool) -> bool:
    """Whether a header without x, y and z says nothing against reading the columns in their usual order."""
    identifiers = list(map(_to_identifier, names))
    if len(identifiers) == 3 or may_be_title:
        return not any(map(_NOT_COORDINATES.fullmatch, identifiers))
    return all(map(_PLACEHOLDER.fullmatch, identifiers))


def infer_column_names(columns: Sequence[Array], is_pts: bool = False) -> list[str]:
    """Name unnamed (N,) columns: x, y and z, then at most one triple each of normals and colors, and attributes.

    Raises `InputError` if the values allow another reading. A PTS file has an intensity before its colors.
    """
    if len(columns) > MAX_UNNAMED_COLUMNS:
        raise InputError(
            f"The table has {len(columns):,} unnamed columns, as an image would; expected a row for each point. "
            f"{COLUMNS_HINT}"
        )
    names = [*COORDINATES, *(f"column_{index + 1}" for index in range(3, len(columns)))]
    values = np.column_stack([column[:: 1 + len(column) // _MAX_SAMPLED_ROWS] for column in columns]).astype(float)
    values = values[np.isfinite(values[:, :3]).all(1) & values[:, :3].any(1)]
    if not len(values):
        return names
    _check_no_leading_index(values)
    if is_pts and len(columns) in (4, 7, 10):
        names[3] = "intensity"

    def find_free_triples() -> list[int]:
        is_free = [name.startswith("column_") for name in names]
        return [start for start in range(3, len(names) - 2) if all(is_free[start : start + 3])]

    if starts := [start for start in find_free_triples() if _are_normals(values[:, start : start + 3])]:
        start = min(starts, key=lambda start: start % 3)  # a column of zeros beside them fits too
        names[start : start + 3] = NORMALS
    if len(columns) == 7 and np.ptp(values[:, 6]) == 0 and values[0, 6] in (1, 255) and NORMALS[2] not in names:
        names[6] = "alpha" if _are_colors(values[:, 3:6]) else names[6]
    starts = [start for start in find_free_triples() if _are_colors(values[:, start : start + 3])]
    if len(starts) > 1 or (starts and _has_narrow_channel(values[:, starts[0] : starts[0] + 3])):
        raise InputError(f"It is unclear which of columns 4 to {len(columns)}, if any, are colours. {COLUMNS_HINT}")
    if starts:
        names[starts[0] : starts[0] + 3] = COLORS
    elif len(columns) == 4 and 0 < np.nanmax(np.abs(values[:, 3]), initial=0) < 1e-37:  # PCL's float-packed color
        names[3] = PACKED_COLOR
    return names


def _to_identifier(name: str) -> str:
    without_unit = re.sub(r"[(\[].*|[_/ ](mm|cm|m)$", "", name.strip().lower())
    return re.sub(r"[^a-z0-9]+", "_", without_unit).strip("_")


def _check_no_leading_index(values: Array) -> None:
    """Refuse a table that starts with point IDs, timestamps, labels or pixel coordinates."""
    if len(values) < 4:
        return
    is_integer = (values == values.round()).all(0)
    steps = np.diff(values[:, 0])
    if values.shape[1] == 3:
        is_index = is_integer[0] and (steps == 1).all() and not is_integer[1:].any()
    else:
        is_sorted = (steps > 0).all() and len(values) >= 10
        is_timestamp = is_sorted and np.abs(values[0, 0]) > 1e4 * np.abs(values[:, 1:4]).max()
        precedes_fractions = any(
            is_integer[:count].all() and is_integer[count : count + 3].tolist() == [False] * 3 for count in (1, 2)
        )
        has_constant_step = steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
        is_id = is_integer[0] and (is_sorted or (np.diff(np.sort(values[:, 0])) == 1).all())
        is_index = is_timestamp or precedes_fractions or has_constant_step or is_id
    if is_index:
        raise InputError(
            f"Column 1 ({values[0, 0]:.12g}, {values[1, 0]:.12g}, ...) looks like an ID or index, not x. {COLUMNS_HINT}"
        )


def _are_normals(triples: Array) -> bool:
    lengths = np.linalg.norm(triples, axis=1)
    lengths = lengths[lengths > 0]  # a normal that could not be estimated is zero or NaN
    return 2 * len(lengths) > len(triples) and bool(np.allclose(lengths, 1, atol=0.01))


def _are_colors(triples: Array) -> bool:
    """Whether all three columns are fractions, all are bytes, or all are 16-bit values."""
    if not triples.min() >= 0:
        return False
    if triples.max() <= 1.01:
        return True
    is_integer = not (triples % 1).any()
    return is_integer and bool(triples.max() <= 255 or (triples.max() <= 65535 and triples.max(0).min() > 255))


def _has_narrow_channel(triples: Array) -> bool:
    """Whether one column varies over a far smaller range than another, as a label or a return number does."""
    ranges = np.ptp(triples, axis=0)
    return len(triples) >= 20 and bool(((ranges > 0) & (triples.max(0) < ranges.max() / 7)).any())
