import itertools
import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from egp3d import Board, Egp3dError, Frame, calibrate, collect_views, open_camera, read_rig
from egp3d.calibration.fit_checks import InsufficientDataError
from egp3d.calibration.solver import get_image_sizes, solve
from egp3d.calibration.view_collector import ViewCollector
from egp3d.cli import main
from egp3d.drivers.demo import RIG
from egp3d.errors import Cancelled
from egp3d.geometry.transforms import make_transform
from egp3d.workflows.board_capture import prepare_camera_for_board
from tests.support.fake_driver import FakeUsbBus
from tests.support.synthetic_boards import (
    BROWN,
    CHESS,
    FISHEYE,
    compute_rig_errors,
    make_board_poses,
    make_exact_views,
    render_board_images,
)


@pytest.fixture(scope="module")
def view_directories(tmp_path_factory):
    directories = {}
    for rig in (BROWN, FISHEYE):
        directory, rng = directories.setdefault(rig, tmp_path_factory.mktemp("テスト views")), np.random.default_rng(0)
        for index, pose in enumerate(make_board_poses(rig, 16)):
            infrared, color, depth = render_board_images(rig, pose, rng)
            files = {"ir.png": infrared, "Colour.JPG": color, "depth.png": (depth * 1000).round().astype(np.uint16)}
            for name, image in files.items():
                (directory / f"{index}_{name}").write_bytes(cv2.imencode(name[-4:], image)[1].tobytes())
    return directories


def sample_board_poses(count, tilt_degrees, seed=0):
    rng, poses = np.random.default_rng(seed), []
    for z in rng.uniform(0.5, 0.9, count):
        position = rng.uniform(-1, 1, 2) * (0.6 * z - 0.2, 0.45 * z - 0.15)
        poses.append(
            make_transform((*position, z), (*np.radians(rng.uniform(-1, 1, 2) * tilt_degrees), rng.uniform(-0.3, 0.3)))
        )
    return poses


@pytest.mark.parametrize("rig", [BROWN, FISHEYE], ids=["brown", "fisheye"])
@pytest.mark.slow
def test_calibrate_recovers_rig_from_images_and_from_stored_detections(rig, view_directories, tmp_path, capsys):
    output = tmp_path / "rig.json"
    assert main(["calibrate", str(view_directories[rig]), "--board", str(CHESS), "-o", str(output)]) == 0
    assert "Reprojection error (held-out)" in capsys.readouterr().out
    for result in (read_rig(output), calibrate(output).rig):
        assert (result.depth.lens, result.color.lens) == (rig.depth.lens, rig.color.lens)
        assert np.less(compute_rig_errors(result, rig), (0.002, 0.05, 0.5)).all()
        assert result.apply_depth_correction(np.array(0.5)) == pytest.approx(0.5, abs=0.001)
    assert main(["calibrate", str(view_directories[rig]), "--board", str(CHESS), "-o", str(output)]) == 1


@pytest.mark.slow
def test_calibrate_names_cause_for_invalid_directory(view_directories, tmp_path):
    with pytest.raises(Egp3dError, match="No views here"):
        calibrate(tmp_path, CHESS)
    with pytest.raises(Egp3dError, match="Which board"):
        calibrate(view_directories[BROWN])
    with pytest.raises(Egp3dError, match="one mode"):
        calibrate(view_directories[BROWN], CHESS, factory=FISHEYE)
    with pytest.raises(InsufficientDataError, match="Measure a printed square"):
        calibrate(view_directories[BROWN], "chessboard:9x6:30mm")


@pytest.mark.slow
def test_calibrate_reads_one_subdirectory_per_camera(view_directories, tmp_path):
    for path in view_directories[BROWN].iterdir():
        name, stream = path.stem.split("_")
        directory = tmp_path / {"Colour": "RGB", "ir": "ir_images", "depth": "depth"}[stream]
        directory.mkdir(exist_ok=True)
        (directory / f"{'depth_' if stream == 'depth' else ''}{name}{path.suffix}").symlink_to(path)
    (tmp_path / "RGB/3.JPG").unlink()
    result = calibrate(tmp_path, CHESS, factory=BROWN)
    assert result.rejected == {"3": "There is no colour image."}
    assert np.less(compute_rig_errors(result.rig, BROWN), (0.002, 0.05, 0.5)).all()
    assert result.bias.dark_offset_m == pytest.approx(0, abs=0.001)
    parameters = {parameter.name: parameter for parameter in result.parameters}
    assert (parameters["Depth k2"].factory_value, parameters["Translation x"].factory_value) == (-0.2, -45)
    assert parameters["Depth k2"].value == pytest.approx(-0.2, abs=0.02)


@pytest.mark.slow
def test_solve_reports_depth_offset_of_black_squares():
    poses = make_board_poses(BROWN, 12)
    dark_views = make_exact_views(BROWN, poses, bias_m=0.008, seed=1)
    views = [
        view._replace(dark_depth_samples=dark.depth_samples)
        for view, dark in zip(make_exact_views(BROWN, poses), dark_views, strict=True)
    ]
    result = solve(views, CHESS, BROWN)
    assert (result.bias.bias_m, result.bias.dark_offset_m) == pytest.approx((0, 0.008), abs=0.001)
    assert re.search(r"Black squares read [78]\.\d mm farther", result.summary()[-1])


@pytest.mark.slow
def test_calibrate_stops_when_progress_raises(view_directories):
    def cancel(done, total):
        raise Cancelled

    with pytest.raises(Cancelled):
        calibrate(view_directories[BROWN], CHESS, progress=cancel)


@pytest.mark.parametrize("initial", [BROWN, get_image_sizes(BROWN)], ids=["factory", "sizes"])
@pytest.mark.slow
def test_solve_needs_tilted_views_for_focal_length(initial):
    with pytest.raises(InsufficientDataError, match="tilted"):
        solve(make_exact_views(BROWN, sample_board_poses(30, 0)), CHESS, initial)
    assert solve(make_exact_views(BROWN, sample_board_poses(30, 35)), CHESS, initial).rig.depth.fx == pytest.approx(
        365, rel=0.005
    )


def test_solve_refuses_parallel_boards():
    parallel = [make_transform(pose[:3, 3], (0.5, 0, 0)) for pose in sample_board_poses(20, 0)]
    with pytest.raises(InsufficientDataError, match="tilted"):
        solve(make_exact_views(BROWN, parallel), CHESS, BROWN)


@pytest.mark.slow
def test_solve_rejects_moved_and_reversed_pairs():
    poses = sample_board_poses(20, 35)
    views = make_exact_views(BROWN, poses)
    for index, displacement_m in (4, 0.01), (11, 0.0015):
        later = make_exact_views(BROWN, [make_transform((displacement_m, 0, 0)) @ poses[index]])[0]
        views[index] = views[index]._replace(color=later.color)
    views[15] = views[15]._replace(color=views[15].color._replace(ids=views[15].color.ids[::-1]))
    views[2].infrared.pixels[7] += 3
    result = solve(views, CHESS, get_image_sizes(BROWN))
    assert list(result.rejected) == ["04", "11", "15"]
    assert "moved" in result.rejected["04"] and "moved" in result.rejected["11"]
    assert "opposite ends" in result.rejected["15"]
    assert result.outlier_corner_count >= 1
    assert np.less(compute_rig_errors(result.rig, BROWN)[1:], (0.1, 1)).all()


@pytest.mark.parametrize("initial", [BROWN, get_image_sizes(BROWN)], ids=["factory", "sizes"])
@pytest.mark.slow
def test_solve_refuses_mirrored_camera(initial):
    views = make_exact_views(BROWN, sample_board_poses(20, 35))
    flipped = np.arange(54).reshape(6, 9)[:, ::-1].ravel()
    views = [
        view._replace(color=view.color._replace(ids=flipped, pixels=view.color.pixels * (-1, 1) + (1279, 0)))
        for view in views
    ]
    with pytest.raises(InsufficientDataError, match="mirrored"):
        solve(views, CHESS, initial)


@pytest.mark.slow
def test_solve_accepts_partial_boards_with_factory_rig(tmp_path):
    factory = replace(BROWN, depth=replace(BROWN.depth, fx=372, fy=372), color_from_depth=make_transform((-0.04, 0, 0)))
    views = []
    for index, view in enumerate(make_exact_views(BROWN, sample_board_poses(24, 35))):
        part = (view.infrared.ids % 9 - index % 5) % 9 < 5
        views.append(view._replace(infrared=view.infrared.select(part), color=view.color.select(np.roll(part, 1))))
    views[0] = views[0]._replace(color=views[0].color.select(views[0].color.ids < 9))
    result = solve(views, CHESS, factory)
    assert "Too little" in result.rejected["00"]
    assert compute_rig_errors(result.rig, BROWN)[0] < 0.005
    assert result.held_out_px < 1 < result.factory_px
    result.save(tmp_path / "rig.json")
    json.loads((tmp_path / "rig.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("count", [0, 2])
def test_solve_refuses_too_few_views(count):
    with pytest.raises(InsufficientDataError, match=f"usable in {count} views; calibration needs 8"):
        solve(make_exact_views(BROWN, sample_board_poses(count, 35)), CHESS, BROWN)


@pytest.mark.slow
def test_solve_fits_depth_bias_independently_of_extrinsics():
    poses = sample_board_poses(24, 30)
    for pose, z in zip(poses, (0.4, 0.7, 1.0) * 8, strict=True):
        pose[:3, 3] *= np.array([0.5, 0.5, 1]) * z / pose[2, 3]
    plain, biased = (solve(make_exact_views(BROWN, poses, bias_m=bias), CHESS, BROWN) for bias in (0, 0.01))
    assert biased.bias.bias_m == pytest.approx(0.01, abs=0.001)
    assert re.search(r"Depth bias: \+(9|10)\.", " ".join(biased.summary()))
    np.testing.assert_allclose(biased.rig.apply_depth_correction(np.array([0.41, 1.01])), [0.4, 1.0], atol=0.001)
    np.testing.assert_array_equal(biased.rig.color_from_depth, plain.rig.color_from_depth)


@pytest.mark.slow
def test_collector_accepts_only_stationary_new_poses():
    collector, rng, (first, second) = ViewCollector(CHESS), np.random.default_rng(0), make_board_poses(BROWN, 2)

    def process_pose(pose, time_s):
        infrared, color, depth = render_board_images(BROWN, pose, rng)
        return collector.process_frame(Frame(depth, color, BROWN, infrared, time_s, time_s))

    assert not any(process_pose(make_transform((0.004 * step, 0, 0)) @ first, step / 4).accepted for step in range(3))
    assert [process_pose(first, time_s).accepted for time_s in (1.0, 1.1, 1.3, 1.6, 2.0)] == [
        False,
        False,
        True,
        False,
        False,
    ]
    assert process_pose(second, 3).message == "Hold it still."
    step = process_pose(second, 3.3)
    assert (step.accepted, step.coverage.view_count) == (True, 2)
    assert step.message.startswith("Tilt")


@pytest.mark.parametrize("projects_pattern", [True, False])
def test_prepare_camera_disables_only_pattern_projector_and_restores_it(projects_pattern):
    bus = FakeUsbBus()
    bus.projects_pattern = projects_pattern
    with bus.open() as camera:
        restore = prepare_camera_for_board(camera, CHESS)
        assert bus.values["emitter"] == (not projects_pattern)
        restore()
        assert bus.values["emitter"] == 1


@pytest.mark.slow
def test_collect_views_recovers_miscalibrated_demo_rig():
    board = Board.parse("charuco:7x5:36mm:27mm:DICT_4X4_50")
    with open_camera("demo:miscalibrated") as camera:
        prepare_camera_for_board(camera, board)
        collector = collect_views(itertools.islice(camera, 0, 1200, 3), board)
    assert collector.coverage.complete
    result = collector.solve()
    assert np.less(compute_rig_errors(result.rig, RIG), (0.003, 0.1, 0.5)).all()
    assert result.bias.bias_m == pytest.approx(0.008, abs=0.001)
    assert result.held_out_px < 0.3 and result.factory_px > 5


@pytest.mark.slow
def test_calibrate_real_kinect_views_agrees_with_opencv_corners(shared):
    directory = shared / "data/calibration/kinect2"
    result = calibrate(directory, "chessboard:5x7:30mm")
    assert "moved" in result.rejected["0078"]
    assert result.held_out_px <= 0.49

    def to_opencv_model(camera):
        return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]), np.array(camera.distortion)

    errors, rig, corners = [], result.rig, result.board.corners
    for view in result.views:
        gray = cv2.imread(str(directory / f"{view.name}_color.jpg"), cv2.IMREAD_GRAYSCALE)
        expected = cv2.cornerSubPix(gray, view.color.pixels.astype(np.float32), (5, 5), (-1, -1), (3, 50, 1e-3))
        _, rotation_vector, translation = cv2.solvePnP(
            corners[view.infrared.ids], view.infrared.pixels, *to_opencv_model(rig.depth)
        )
        pose = rig.color_from_depth @ make_transform(translation.ravel(), rotation_vector)
        actual = cv2.projectPoints(
            corners[view.color.ids], pose[:3, :3].copy(), pose[:3, 3].copy(), *to_opencv_model(rig.color)
        )[0]
        errors.append(np.sqrt(((actual.reshape(-1, 2) - expected.reshape(-1, 2)) ** 2).sum(1).mean()))
    assert np.median(errors) <= 0.49
