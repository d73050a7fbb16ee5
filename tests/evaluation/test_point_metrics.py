import numpy as np
import pytest

from egp3d.evaluation.objects import summarize_rows
from egp3d.evaluation.point_metrics import PointMetrics, compute_point_metrics
from tests.support.synthetic_scenes import make_sphere_cloud


def test_distances_are_in_thousandths_of_the_unit():
    true_points = make_sphere_cloud(3000)
    assert compute_point_metrics(true_points, true_points) == (0, 0, 0, 0)
    assert compute_point_metrics(true_points * 1.01, true_points)[:3] == pytest.approx((10, 10, 10), rel=0.02)


def test_random_points_on_the_surface_score_badly_only_in_uniformity():
    true_points = make_sphere_cloud(3000)
    directions = np.random.default_rng(0).normal(size=(3000, 3))
    metrics = compute_point_metrics(directions / np.linalg.norm(directions, axis=1, keepdims=True), true_points)
    assert metrics.p2f < 1
    assert metrics.uniformity > 10 * compute_point_metrics(make_sphere_cloud(3000, 1), true_points).uniformity


def test_summarize_rows_averages_each_category_and_skips_nan():
    rows = [
        {"category": category, "rate": 4, "method": "model", **dict.fromkeys(PointMetrics._fields, value)}
        for category, value in [("cup", 1), ("cup", 3), ("box", 8), ("box", np.nan)]
    ]
    means = [(row["category"], row["samples"], row["cd"]) for row in summarize_rows(rows)]
    assert means == [("cup", 2, 2), ("box", 2, 8), ("(all)", 4, 4)]
    assert [row["category"] for row in summarize_rows(rows, by_category=False)] == ["(all)"]
    assert [row["category"] for row in summarize_rows(rows[:2])] == ["cup"]
