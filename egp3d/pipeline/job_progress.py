"""The progress of a long job, and the estimate of its remaining time."""

from typing import NamedTuple

_MIN_ELAPSED_S = 1.0  # before the first estimate


class JobProgress(NamedTuple):
    phase: str
    done: int = 0
    total: int = 0  # 0 while it is unknown


class RemainingTimeEstimator:
    """Extrapolates from the first finished step of a phase, so setup time and resumed steps do not count."""

    def __init__(self) -> None:
        self._baseline: JobProgress | None = None
        self._baseline_time_s = 0.0

    def estimate_seconds(self, progress: JobProgress, now_s: float) -> float | None:
        """Return the seconds left in the phase, or None until there is a rate to extrapolate."""
        baseline = self._baseline
        if (
            baseline is None
            or not 0 < baseline.done <= progress.done
            or progress._replace(done=baseline.done) != baseline
        ):
            self._baseline = progress
            self._baseline_time_s = now_s
            return None
        elapsed_s = now_s - self._baseline_time_s
        if progress.done == baseline.done or elapsed_s < _MIN_ELAPSED_S:
            return None
        return elapsed_s * (progress.total - progress.done) / (progress.done - baseline.done)


def format_progress(progress: JobProgress, remaining_s: float | None) -> str:
    """Return text such as "Training: 120 of 1,000, 3 min left"."""
    if not progress.total:
        return f"{progress.phase}\N{HORIZONTAL ELLIPSIS}"
    text = f"{progress.phase}: {progress.done:,} of {progress.total:,}"
    if remaining_s is None:
        return text
    if remaining_s < 90:
        return f"{text}, {max(remaining_s, 1):.0f} s left"
    return f"{text}, {remaining_s / 60:.0f} min left"
