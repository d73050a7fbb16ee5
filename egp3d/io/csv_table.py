"""Rows of results as CSV, in which users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` as CSV, under a header of the first row's keys.

    NaN becomes an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if rows:
        writer.writerow(rows[0])
    writer.writerows(map(_format_cell, row.values()) for row in rows)
    return text.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return "" if value != value else value
