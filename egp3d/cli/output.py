"""Progress bars, tables, notes and interrupt handling for commands."""

import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def show_progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yield `update(done, of=None, note="")`, which is also a `ProgressCallback`.

    A terminal gets a bar, and a log a line for every tenth.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False)
    logged_tenths = 0
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total)

        def update(done: int, of: int | None = None, note: str = "") -> None:
            nonlocal logged_tenths, total
            total = of or total
            bar.update(task, completed=done, total=total, description=note)
            if not console.is_terminal and total and total > 1 and 10 * done // total > logged_tenths:
                logged_tenths = 10 * done // total
                console.print(f"{title} {done}/{total} {note}".rstrip())

        yield update


@contextmanager
def catch_interrupts() -> Iterator[threading.Event]:
    """Yield an event that Ctrl+C or a request to terminate sets, so that work can stop cleanly."""
    cancel = threading.Event()
    previous_handlers = {
        number: signal.signal(number, lambda *_: cancel.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield cancel
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def print_notes(notes: Sequence[str]) -> None:
    """Print each note on standard error."""
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def print_json(caption: str, **tables: Sequence[dict[str, object]]) -> None:
    """Print `caption` and each named list of rows as one JSON object. NaN becomes null."""
    import json

    json_tables = {
        name: [{key: None if value != value else value for key, value in row.items()} for row in rows]
        for name, rows in tables.items()
    }
    print(json.dumps({"about": caption, **json_tables}, indent=1))


def print_table(caption: str, rows: Sequence[dict[str, object]], as_json: bool) -> None:
    """Print `rows`, which all have the same keys, as a table under `caption` or as JSON."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    if as_json:
        print_json(caption, rows=rows)
        return
    if not rows:
        print(caption)
        return
    table = Table(box=box.SIMPLE_HEAD)
    for name, value in rows[0].items():
        table.add_column(name, justify="left" if isinstance(value, str) else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row.values()))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    console.print(caption, table)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    return f"{value:.3f}" if abs(value) < 1 else f"{value:.2f}"
