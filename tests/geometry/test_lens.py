import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egp3d import Egp3dError, Frame, Intrinsics, PointCloud, Rig
from tests.support.synthetic_scenes import compute_opencv_rays, make_intrinsics, make_pixel_grid, make_translation


def draw_distortion_terms(*limits):
    return st.tuples(*(st.floats(-limit, limit) for limit in limits))


LENSES = st.one_of(
    draw_distortion_terms(0.3, 0.1, 0.01, 0.01, 0.05, 0.3, 0.05, 0.02).map(
        lambda k: make_intrinsics(64, 48, 60, distortion=k)
    ),
    draw_distortion_terms(0.05, 0.02, 0.01, 0.005).map(
        lambda k: make_intrinsics(64, 48, 36, lens="fisheye", distortion=k)
    ),
)


@given(LENSES)
def test_projection_agrees_with_opencv(lens):
    points = np.random.default_rng(0).uniform((-0.5, -0.4, 1), (0.5, 0.4, 2), (200, 1, 3))
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    module = cv2.fisheye if lens.lens == "fisheye" else cv2
    expected = module.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array(lens.distortion))[0]
    np.testing.assert_allclose(lens.project(points), expected.reshape(-1, 1, 2), atol=1e-4)


@given(LENSES)
def test_round_trip_is_within_a_hundredth_of_a_pixel(lens):
    error = np.linalg.norm(lens.project(lens.unproject(np.full((48, 64), 1.3))) - make_pixel_grid(lens), axis=-1)
    assert np.isfinite(error[12:-12, 16:-16]).all()
    assert np.nanmax(error) < 0.01


@given(LENSES, st.integers(1, 4))
def test_enlarging_keeps_the_view(lens, factor):
    point = [0.2, -0.1, 1.0]
    np.testing.assert_allclose(lens.upscale(factor).project(point), (lens.project(point) + 0.5) * factor - 0.5)


@pytest.mark.parametrize(
    "lens",
    [{"distortion": (-0.2, 0, 0, 0)}, {"lens": "fisheye", "distortion": (0.016, -0.099, 0.176, -0.079)}],
    ids=["brown", "fisheye"],
)
def test_a_bar_near_the_border_is_straight(lens, model):
    lens = make_intrinsics(640, 480, 520, **lens)
    x, y = compute_opencv_rays(lens) * 0.5
    bar = (np.abs(y + 0.205) < 0.006) & (np.abs(x) < 0.25)
    assert np.ptp(np.nonzero(bar)[0]) > 20  # the bar is 12 px thick, and bent in the image
    frame = Frame(np.where(bar, 0.5, np.nan), np.zeros((480, 640, 3), np.uint8), Rig(lens, lens))
    for cloud in (PointCloud.from_frame(frame), model.upsample(frame)):
        pieces = np.digitize(cloud.points[:, 0], np.linspace(-0.2, 0.2, 9))
        assert max(abs(cloud.points[pieces == piece, 1].mean() + 0.205) for piece in range(10)) < 0.001


def test_pixels_beyond_the_invertible_part_of_a_lens_are_holes(model):
    lens = make_intrinsics(160, 128, 100, distortion=(-0.3,))
    fold_px = 100 * (2 / 3) * (1 / 0.9) ** 0.5
    radius = np.linalg.norm(make_pixel_grid(lens) - (lens.cx, lens.cy), axis=-1)
    frame = Frame(np.ones((128, 160)), np.zeros((128, 160, 3), np.uint8), Rig(lens, lens))
    cloud = PointCloud.from_frame(frame)
    assert cloud.mask[radius < fold_px - 0.5].all()
    assert not cloud.mask[radius > fold_px].any()
    assert np.isfinite(model.upsample(frame).points).all()


def test_points_behind_the_camera_or_past_the_fold_have_no_pixel():
    assert np.isnan(make_intrinsics(distortion=(-0.3,)).project([[0, 0, -1], [1.7, 0, 1]])).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lens": "ftheta"}, "Unknown lens model 'ftheta'"),
        ({"distortion": [0.0] * 12}, "12 distortion terms"),
        ({"lens": "fisheye", "distortion": [0.0] * 5}, "5 distortion terms"),
        ({"fx": 0}, "focal lengths"),
        ({"cx": float("nan")}, "cx must be a finite number"),
        ({"width": 10.5}, "whole pixels"),
    ],
)
def test_bad_intrinsics_are_refused(change, cause):
    with pytest.raises(Egp3dError, match=cause):
        Intrinsics(**{"width": 4, "height": 4, "fx": 1, "fy": 1, "cx": 1, "cy": 1} | change)


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (make_translation(32), "millimetres"),
        (make_translation(0.03).T, "last row"),
        (np.diag([1, -1, 1, 1]), "not a rotation"),
    ],
)
def test_a_pose_in_the_wrong_convention_is_refused(pose, cause):
    with pytest.raises(Egp3dError, match=cause):
        Rig(make_intrinsics(), make_intrinsics(), pose)
