import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from egp3d.fusion.registration import Samples, register
from egp3d.fusion.surface_filter import SurfaceFilter
from egp3d.fusion.view import View
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.simulation import scan_scene
from tests.support.scan_sequences import RIG, STEP, make_orbit_frames


def create_samples(frame):
    view = View(frame)
    values = view.get_samples(view.depth > 0, 4000)
    return Samples(values, len(values), 0.5)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1, 1), min_size=6, max_size=6))
def test_register_converges_from_perturbed_pose(offset):
    first, second = make_orbit_frames(2)
    expected = scan_scene.get_orbit_pose(STEP) @ np.linalg.inv(scan_scene.get_orbit_pose(0))
    initial = make_transform(0.005 * np.array(offset[:3]), 0.01 * np.array(offset[3:])) @ expected
    samples = create_samples(first)
    registration = register(samples, View(second), initial)
    assert registration.is_reliable
    errors = apply_transform(registration.target_from_source - expected, samples.subject_points)
    assert np.linalg.norm(errors, axis=1).mean() < 0.001


def test_register_rejects_opposite_view():
    frames = make_orbit_frames()
    assert not register(create_samples(frames[0]), View(frames[18]), np.eye(4)).is_reliable


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(-0.8, 0.8), st.floats(-0.8, 0.8))
def test_normals_of_plane_are_exact_up_to_depth_discontinuity(slope_x, slope_y):
    rays = RIG.color.get_rays()
    depth = 1 / (slope_x * rays[0] + slope_y * rays[1] + 1)
    depth[:, 100:] *= 1.5
    normals = SurfaceFilter(depth, RIG.color.fx).compute_normals(depth, rays, 1.5)
    expected = -np.array([slope_x, slope_y, 1])
    assert np.abs(normals - expected / np.linalg.norm(expected)).max() < 1e-3
