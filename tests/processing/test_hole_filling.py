import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egp3d import Egp3dError, PointCloud, write_frame
from egp3d.cli import main
from egp3d.processing.hole_filling import fill_holes
from tests.support.synthetic_scenes import BLUE, WHITE, make_aligned_frame

Y, X = np.mgrid[:64, :64]
RADIUS = np.hypot(X - 32, Y - 32)


def fill_frame(depth, color=None):
    frame = make_aligned_frame(depth, color)
    return fill_holes(PointCloud.from_frame(frame, filtered=False), frame)


@given(st.floats(-0.004, 0.004), st.floats(0, 5e-5), st.integers(2, 14))
def test_hole_in_a_curved_surface_is_closed_and_marked(slope, curvature, radius):
    truth = 1 / (2 + slope * Y - curvature * (X - 30) ** 2)
    cloud = fill_frame(np.where(radius > RADIUS, np.nan, truth))
    np.testing.assert_allclose(cloud.to_depth_image(), truth, atol=1e-4)
    np.testing.assert_array_equal(cloud.filled, (radius > RADIUS).ravel())


def test_hole_between_two_surfaces_stays_open():
    assert not fill_frame(np.where(RADIUS < 6, np.nan, np.where(X < 32, 0.5, 0.6))).filled.any()


def test_hole_at_the_border_stays_open():
    assert not fill_frame(np.where(np.hypot(X, Y - 32) < 8, np.nan, 0.5)).filled.any()


def test_opening_of_a_rounded_handle_stays_open():
    across = (RADIUS - 16) / 5
    depth = np.where(np.abs(across) < 0.9, 0.5 - 0.0125 * np.sqrt(np.abs(1 - across**2)), np.nan)
    assert not fill_frame(depth).filled.any()


def test_opening_that_shows_another_color_stays_open():
    color = np.where(RADIUS[..., None] < 8, BLUE, WHITE).astype(np.uint8)
    assert not fill_frame(np.where(RADIUS < 8, np.nan, 0.5), color).filled.any()


def test_opening_of_an_isolated_object_stays_open_if_background_was_measured():
    frame = make_aligned_frame(np.where(RADIUS < 8, 1.0, 0.5))
    assert not fill_holes(PointCloud.from_frame(frame).only(RADIUS >= 8), frame).filled.any()


def test_model_points_and_confidence_are_unchanged(model):
    frame = make_aligned_frame(np.where(RADIUS < 8, np.nan, 0.5))
    cloud = model.upsample(frame)
    result = fill_holes(cloud, frame)
    assert result.mask.all()
    np.testing.assert_array_equal(result.points[~result.filled], cloud.points)
    np.testing.assert_array_equal(result.confidence[~result.filled], cloud.confidence)
    assert not result.confidence[result.filled].any()


def test_cloud_without_grid_is_refused():
    with pytest.raises(Egp3dError, match="depth grid"):
        fill_holes(PointCloud(np.ones((3, 3))), make_aligned_frame(np.ones((4, 4))))


def test_command_fills_holes_only_when_asked(tmp_path):
    write_frame(make_aligned_frame(np.where(RADIUS < 8, np.nan, 0.5)), tmp_path / "frame")
    command = ["upsample", str(tmp_path / "frame"), "-o"]
    assert main([*command, str(tmp_path / "open.npz")]) == 0
    assert main([*command, str(tmp_path / "closed.npz"), "--fill-holes"]) == 0
    with np.load(tmp_path / "open.npz") as default, np.load(tmp_path / "closed.npz") as closed:
        assert closed["mask"].all()
        assert closed["filled"].sum() == (~default["mask"]).sum() > 400
