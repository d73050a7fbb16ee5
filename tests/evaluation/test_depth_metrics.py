import numpy as np
import pytest

from egp3d.evaluation.depth_metrics import compute_depth_metrics
from tests.support.synthetic_scenes import make_small_frame


def test_metrics_are_in_their_stated_units():
    intrinsics = make_small_frame().rig.depth
    truth = np.where(np.arange(48) < 24, 1.0, 2.0).astype(np.float32) * np.ones((40, 1), np.float32)
    assert compute_depth_metrics(truth, truth, intrinsics) == (0, 0, 0, 0)
    assert compute_depth_metrics(truth * 1.002, truth, intrinsics).cd == pytest.approx(2, rel=0.06)
    blurred = truth.copy()
    blurred[:, 24] = 1.5
    assert compute_depth_metrics(blurred, truth, intrinsics)[2:] == (12.5, 12.5)  # one of eight columns at the edge
