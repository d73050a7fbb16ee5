"""Progress reporting for long jobs."""

from collections.abc import Callable

ProgressCallback = Callable[[int, int], None]  # completed steps and total steps; it may raise `Cancelled`


def ignore_progress(done: int, total: int) -> None:
    """Default progress callback; does nothing."""
