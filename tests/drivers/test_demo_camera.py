import numpy as np
import pytest

import egp3d
from egp3d import PointCloud
from tests.support.synthetic_scenes import to_depth_image


def test_demo_is_labeled_simulated_and_unregistered():
    with egp3d.open_camera("demo") as camera:
        frame = camera.read()
    assert camera.simulated and "simulated" in camera.name
    assert (frame.depth.shape, frame.color.shape, frame.infrared.shape) == ((288, 320), (720, 1280, 3), (288, 320))
    assert frame.rig.baseline_m > 0.02 and any(frame.rig.depth.distortion) and any(frame.rig.color.distortion)
    assert frame.infrared.std() > 100


@pytest.mark.slow
def test_demo_frames_move_and_match_truth_within_sensor_noise():
    camera = egp3d.open_camera("demo")
    frames = [camera.read() for _ in range(16)]
    assert frames[15].depth_time_s == pytest.approx(0.5)
    assert (np.abs(camera.truth(frames[0]) - camera.truth(frames[15])) > 0.05).sum() > 100
    for frame in (frames[0], frames[15]):
        error = np.abs(frame.depth / camera.truth(frame) - 1)
        assert 0.0005 < np.nanmedian(error) < 0.003  # noise
        assert 0.001 < np.isnan(error).mean() < 0.02  # dropouts
        assert 0.001 < (error > 0.02).mean() < 0.01  # mixed pixels


def test_truth_of_table_is_exact_plane(demo_frame):
    truth = egp3d.open_camera("demo").truth(demo_frame, 2)
    table = demo_frame.rig.depth.upscale(2).unproject(truth)[-40:].reshape(-1, 3).astype(float)
    assert np.linalg.svd(table - table.mean(0), full_matrices=False)[1][2] / np.sqrt(len(table)) < 1e-6


@pytest.mark.slow
def test_object_colors_do_not_bleed_onto_wall(demo_frame, model):
    for cloud in (PointCloud.from_frame(demo_frame), model.upsample(demo_frame)):
        on_wall = (cloud.points[:, 1] < -0.09) & (cloud.points[:, 2] > 0.64)
        assert on_wall.sum() > 0.2 * np.isfinite(to_depth_image(cloud)).sum()
        assert np.ptp(cloud.colors[on_wall], axis=1).max() < 45  # the wall is nearly grey, and the objects are not
