import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egp3d.geometry.concave_hull import compute_concave_hull
from egp3d.geometry.neighbors import compute_nearest_distances
from egp3d.geometry.sampling import downsample_farthest_points


@given(st.integers(0, 1000), st.floats(0.3, 0.7))
def test_concave_hull_follows_a_notch(seed, notch_depth):
    points = np.random.default_rng(seed).random((1500, 2))
    points = points[(np.abs(points[:, 0] - 0.5) > 0.15) | (points[:, 1] > notch_depth)].astype(np.float32)
    hull = points[compute_concave_hull(points)]
    assert cv2.contourArea(hull, oriented=True) == pytest.approx(1 - 0.3 * notch_depth, abs=0.07)
    assert cv2.pointPolygonTest(hull, (0.5, notch_depth / 3), False) < 0


def test_downsampling_in_blocks_stays_even():
    points = np.random.default_rng(0).random((100_000, 3)) * (1, 1, 0)
    selected_points = points[downsample_farthest_points(points, 500)]
    assert len(np.unique(selected_points, axis=0)) == 500
    assert compute_nearest_distances(points, selected_points).max() < 0.9 / np.sqrt(500)
