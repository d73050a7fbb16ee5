"""From a frame to coloured points, before and after super-resolution."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from egp3d import Egp3dError, Frame, PointCloud, Rig
from tests.support.synthetic_scenes import (
    RED,
    WHITE,
    make_aligned_frame,
    make_intrinsics,
    make_pixel_grid,
    make_square_scene,
    make_translation,
    to_depth_image,
)


@pytest.fixture(params=[1, 4, 16], ids=["sensor", "x4", "x16"])
def make_cloud(request, model):
    def make(frame):
        return PointCloud.from_frame(frame) if request.param == 1 else model.upsample(frame, request.param)

    make.scale = round(request.param**0.5)
    return make


@pytest.mark.parametrize("depth_f", [390, 615], ids=["native", "aligned"])
def test_a_square_keeps_its_size(make_cloud, depth_f):
    pose = make_translation(0.015) if depth_f == 390 else np.eye(4)
    odd = depth_f % 2  # so that the square's edges fall between pixels, not on their centres
    cloud = make_cloud(
        make_square_scene(Rig(make_intrinsics(200 + odd, 160 + odd, depth_f), make_intrinsics(321, 257, 615), pose))
    )
    square = cloud.points[:, 2] < 1
    pitch = 0.5 / depth_f
    sides = np.ptp(cloud.points[square, :2], axis=0) + pitch / make_cloud.scale
    np.testing.assert_allclose(sides, 0.1, atol=pitch)
    assert (cloud.colors[square] == RED).all(1).mean() > 0.95


def test_an_image_of_another_size_than_its_intrinsics_is_refused():
    rig = Rig(make_intrinsics(64, 48), make_intrinsics(128, 96))
    with pytest.raises(Egp3dError, match="depth image is 128x96, but its intrinsics are for 64x48"):
        Frame(np.ones((96, 128)), np.zeros((96, 128, 3), np.uint8), rig)
    with pytest.raises(Egp3dError, match="colour image is 64x48"):
        Frame(np.ones((48, 64)), np.zeros((48, 64, 3), np.uint8), rig)


@pytest.mark.parametrize("direction", [(1, 0), (-1, 0), (0, 1)])
def test_the_hidden_band_is_flagged_and_the_wall_is_never_red(make_cloud, direction):
    lens = make_intrinsics(320, 320, 600)
    cloud = make_cloud(
        make_square_scene(Rig(lens, make_intrinsics(480, 480, 600), make_translation(*0.05 * np.array(direction))))
    )
    wall = cloud.points[:, 2] > 1
    assert not (cloud.colors[wall] == RED).all(1).any()
    assert (cloud.colors[wall & cloud.colored] == WHITE).all()
    assert (cloud.colors[~cloud.colored] == 128).all()
    assert cloud.colored[~wall].all()

    along, across = (cloud.points[:, :2] / cloud.points[:, 2:] * 600 @ np.array([direction, direction[::-1]]).T).T
    strip = wall & (np.abs(across) < 50)
    assert not cloud.colored[strip & (along > 60) & (along < 100)].any()
    assert cloud.colored[strip & ((along > 103) | (along < -62))].all()


def test_an_object_still_hides_the_wall_where_its_own_depth_is_lost(make_cloud):
    frame = make_square_scene(
        Rig(make_intrinsics(320, 240, 600), make_intrinsics(480, 320, 600), make_translation(0.05))
    )
    depth = frame.depth.copy()
    depth[100:140, 190:210] = depth[60:180, 217:220] = np.nan  # a glint, and the rim
    cloud = make_cloud(replace(frame, depth=depth))
    assert not (cloud.colors[cloud.points[:, 2] > 1] == RED).all(1).any()


def test_points_outside_the_colour_image_keep_their_geometry(make_cloud):
    frame = Frame(
        np.ones((40, 60)), np.full((20, 20, 3), 255, np.uint8), Rig(make_intrinsics(60, 40), make_intrinsics(20, 20))
    )
    cloud = make_cloud(frame)
    assert len(cloud) == 2400 * make_cloud.scale**2
    assert cloud.colored.sum() == 400 * make_cloud.scale**2
    assert (cloud.colors[~cloud.colored] == 128).all()


@given(st.tuples(*[st.floats(-0.15, 0.15)] * 3), st.tuples(*[st.floats(-0.05, 0.05)] * 3), st.booleans())
def test_each_point_takes_the_colour_that_it_projects_to(rotation_vector, shift, fisheye):
    pose = make_translation(*shift)
    pose[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    lens = make_intrinsics(
        250, 250, 150, lens="fisheye" if fisheye else "brown", distortion=(0.03, -0.02, 0.002, 0.001)
    )
    color = np.dstack([make_pixel_grid(lens), np.zeros((250, 250))]).astype(np.uint8)
    rig = Rig(make_intrinsics(40, 30, 50, distortion=(-0.1, 0.02)), lens, pose)
    cloud = PointCloud.from_frame(Frame(np.full((30, 40), 0.8), color, rig))
    assert cloud.colored.all()
    np.testing.assert_allclose(cloud.colors[:, :2], rig.project_to_color(cloud.points), atol=0.501)


def make_disc_with_rim():
    radius = np.hypot(*(np.mgrid[:128, :160] - np.array([63.5, 79.5])[:, None, None]))
    return radius, np.select([radius < 30, radius < 31], [0.5, 0.6], 0.7)


@pytest.mark.parametrize("colored", [False, True], ids=["grey", "coloured"])
def test_nothing_flies_between_a_disc_and_its_background(make_cloud, colored):
    radius, depth = make_disc_with_rim()
    color = np.where(radius[..., None] < 30.5, RED, WHITE).astype(np.uint8) if colored else None
    z = make_cloud(make_aligned_frame(depth, color)).points[:, 2]
    assert not ((z > 0.52) & (z < 0.68)).any()
    assert len(z) > 0.98 * depth.size * make_cloud.scale**2


@pytest.mark.parametrize("slant", [0, 0.3, 1])
def test_a_thin_rod_survives(make_cloud, slant):
    y, x = np.mgrid[:128, :160]
    rod = np.abs(x - 20.4 - slant * y) <= 1.5 * np.hypot(1, slant)  # 3 px thick, measured across it
    z = make_cloud(make_aligned_frame(np.where(rod, 1.0, 2.0), f=400)).points[:, 2]
    assert (np.abs(z - 1) < 0.01).sum() >= 0.95 * rod.sum() * make_cloud.scale**2


@pytest.mark.parametrize(("degrees", "f"), [(70, 600), (70, 250), (82, 600)])
def test_a_tilted_plane_survives(make_cloud, degrees, f):
    slope = np.tan(np.radians(degrees))
    depth = 1 / (1 + slope * (np.arange(100)[:, None] - 49.5) / f) * np.ones(120)
    _, y, z = make_cloud(make_aligned_frame(depth, f=f)).points.T
    on_plane = np.abs(z + slope * y - 1) * np.cos(np.radians(degrees)) < 0.002
    assert on_plane.sum() >= 0.95 * depth.size * make_cloud.scale**2


def test_the_filter_has_an_off_switch_and_counts_what_it_removes():
    _, depth = make_disc_with_rim()
    frame = make_aligned_frame(depth)
    filtered, raw = PointCloud.from_frame(frame), PointCloud.from_frame(frame, filtered=False)
    assert (len(raw), raw.removed) == (depth.size, 0)
    assert filtered.removed == (depth == 0.6).sum() == len(raw) - len(filtered)


@pytest.mark.parametrize(
    ("block", "allowed"),
    [
        ([[1.0, 0], [1.0, 0]], [1.0]),
        ([[0, 0], [0, 0]], [np.nan]),
        ([[np.nan] * 2] * 2, [np.nan]),
        ([[0.5, 1.5], [0.5, 1.5]], [0.5, 1.5, np.nan]),
    ],
)
def test_binning_never_averages_with_holes_or_across_outlines(block, allowed):
    assert np.isclose(make_aligned_frame(block).binned(2).depth[0, 0], allowed, equal_nan=True).any()


@given(arrays(np.float32, (7, 9), elements=st.sampled_from([0, 0.5, 1.5])), st.integers(1, 3))
def test_binning_gives_only_measured_depths_on_matching_rays(depth, factor):
    frame = make_aligned_frame(depth)
    binned = frame.binned(factor)
    assert set(np.nan_to_num(binned.depth).flat) <= set(depth.flat)
    np.testing.assert_allclose(
        binned.rig.depth.get_rays()[:, 0, 0], frame.rig.depth.get_rays()[:, :factor, :factor].mean((1, 2)), atol=1e-6
    )


def test_the_mask_lays_points_back_on_their_grid(demo_frame):
    cloud = PointCloud.from_frame(demo_frame, filtered=False)
    np.testing.assert_array_equal(to_depth_image(cloud), demo_frame.depth)
    np.testing.assert_allclose(cloud.points, demo_frame.rig.depth.unproject(demo_frame.depth)[cloud.mask])


def test_a_frame_is_safe_from_later_changes_to_its_arrays():
    depth, color = np.ones((4, 4), np.float32), np.zeros((4, 4, 3), np.uint8)
    frame = make_aligned_frame(depth, color)
    depth[:], color[:] = 2, 9
    assert (frame.depth == 1).all() and not frame.color.any()
    with pytest.raises(ValueError, match="read-only"):
        frame.depth[0, 0] = 3


def test_integer_depth_needs_its_unit():
    with pytest.raises(Egp3dError, match="depth unit"):
        Frame(
            np.ones((4, 4), np.uint16), np.zeros((4, 4, 3), np.uint8), Rig(make_intrinsics(4, 4), make_intrinsics(4, 4))
        )
