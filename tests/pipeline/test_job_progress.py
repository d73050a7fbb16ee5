import pytest

from egp3d.pipeline.job_progress import JobProgress, RemainingTimeEstimator, format_progress


def test_estimate_excludes_setup_time_and_resumed_steps():
    estimator = RemainingTimeEstimator()
    assert estimator.estimate_seconds(JobProgress("Training", 0, 1000), now_s=0) is None
    assert estimator.estimate_seconds(JobProgress("Training", 500, 1000), now_s=60) is None
    assert estimator.estimate_seconds(JobProgress("Training", 600, 1000), now_s=70) == pytest.approx(40)


def test_estimate_restarts_with_each_phase():
    estimator = RemainingTimeEstimator()
    estimator.estimate_seconds(JobProgress("Training", 1, 10), now_s=0)
    assert estimator.estimate_seconds(JobProgress("Evaluating", 2, 10), now_s=100) is None
    assert estimator.estimate_seconds(JobProgress("Evaluating", 6, 10), now_s=102) == pytest.approx(2)


@pytest.mark.parametrize(
    ("progress", "remaining_s", "expected"),
    [
        (JobProgress("Loading"), None, "Loading\N{HORIZONTAL ELLIPSIS}"),
        (JobProgress("Training", 120, 1000), None, "Training: 120 of 1,000"),
        (JobProgress("Training", 120, 1000), 12.4, "Training: 120 of 1,000, 12 s left"),
        (JobProgress("Training", 120, 1000), 185, "Training: 120 of 1,000, 3 min left"),
    ],
)
def test_progress_text_names_phase_step_and_remaining_time(progress, remaining_s, expected):
    assert format_progress(progress, remaining_s) == expected
