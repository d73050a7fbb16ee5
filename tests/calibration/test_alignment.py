import importlib.util
import json
from dataclasses import replace

import numpy as np
import pytest

from egp3d import Egp3dError, Frame, Rig, check_alignment, open_camera, read_rig, refine_extrinsics, write_frame
from egp3d.calibration.alignment import propose_refinement
from egp3d.calibration.depth_edges import find_depth_edges
from egp3d.cli import main
from egp3d.geometry.transforms import get_rotation_vector, make_transform
from egp3d.visualization.alignment_overlay import AGREEING_RGB, DISAGREEING_RGB, render_alignment_overlay
from tests.support.synthetic_scenes import make_aligned_frame, make_intrinsics, make_square_scene, make_translation

RIG = Rig(make_intrinsics(320, 240, 300), make_intrinsics(640, 480, 600), make_translation(-0.03))


@pytest.fixture(scope="module")
def box():
    return make_square_scene(RIG, 0.41, 1.0, 1.8)


def rotate_extrinsics(frame, x=0.0, y=0.0, z=0.0):
    return frame.with_rig(
        replace(frame.rig, color_from_depth=make_transform(rotation_vector=(x, y, z)) @ frame.rig.color_from_depth)
    )


def compute_rms_offset_px(frame, rig):
    points = frame.rig.depth.unproject(frame.depth)[::4, ::4]
    return np.sqrt(np.nanmean(((frame.rig.project_to_color(points) - rig.project_to_color(points)) ** 2).sum(-1)))


@pytest.mark.parametrize(("x", "y", "direction"), [(0, 1, "left"), (0, -1, "right"), (1, 0, "down"), (-1, 0, "up")])
def test_check_measures_half_degree_rotation_and_its_direction(box, x, y, direction):
    result = check_alignment(rotate_extrinsics(box, *np.radians([x / 2, y / 2])))
    assert (result.verdict, result.direction) == ("misaligned", direction)
    assert result.offset_px == pytest.approx(5.2, abs=1)
    assert result.offset_mm == pytest.approx(8.7, abs=1.7)


def test_check_passes_true_extrinsics(box):
    result = check_alignment(box)
    assert result.verdict == "aligned"
    assert result.offset_px < 1


@pytest.mark.parametrize("wall", ["bare", "patterned", "slanted", "holes", "tiny"])
def test_wall_is_unknown_and_not_refined(wall):
    rng = np.random.default_rng(0)
    depth = 1 + rng.normal(0, 0.004, (3, 2) if wall == "tiny" else (240, 320))
    depth = depth / np.linspace(0.1, 1, 320) if wall == "slanted" else depth * (wall != "holes")
    color = rng.integers(0, 255, (30, 40, 3), np.uint8).repeat(8, 0).repeat(8, 1) if wall == "patterned" else None
    frame = make_aligned_frame(depth, color)
    result = check_alignment(frame)
    assert result.verdict == "unknown"
    assert "Cannot tell" in result.message
    assert refine_extrinsics([frame]) == frame.rig


@pytest.mark.parametrize("noise", [0, 60])
def test_depth_edges_without_color_edges_are_unknown(box, noise):
    color = np.random.default_rng(0).integers(100, 101 + noise, box.color.shape, np.uint8)
    assert check_alignment(replace(box, color=color)).verdict == "unknown"


def test_vertical_edges_constrain_only_horizontal_offset():
    bars = np.tile((np.arange(640) + 17) // 80 % 2 == 0, (480, 1))
    color = np.where(bars[..., None], (200, 60, 60), (230, 230, 230)).astype(np.uint8)
    frame = Frame(np.where(bars, 1.0, 1.5), color, Rig(RIG.color, RIG.color))
    along_edges = check_alignment(rotate_extrinsics(frame, x=0.01))
    assert along_edges.verdict == "unknown"
    assert "a vertical offset is unconstrained" in along_edges.message
    assert check_alignment(rotate_extrinsics(frame, y=0.01)).verdict == "misaligned"
    x, y, _ = get_rotation_vector(refine_extrinsics(rotate_extrinsics(frame, 0.01, 0.01)).color_from_depth)
    assert x == pytest.approx(0.01, abs=0.0005)
    assert abs(y) < 0.001


@pytest.mark.parametrize("rotation", [(0.007, 0, 0), (0.004, -0.006, 0.015), (0, 0.04, 0)])
def test_refinement_undoes_rotation_of_demo_rig(demo_frame, rotation):
    rotated = rotate_extrinsics(demo_frame, *rotation)
    assert check_alignment(rotated).verdict == "misaligned"
    refined = refine_extrinsics([rotated])
    assert compute_rms_offset_px(demo_frame, refined) < 1
    assert check_alignment(rotated.with_rig(refined)).verdict == "aligned"


def test_refinement_leaves_correct_extrinsics_unchanged(demo_frame):
    result = propose_refinement(demo_frame)
    assert result.rig is None
    assert "Nothing to change" in result.message


def test_refinement_needs_frames_of_one_rig(box, demo_frame):
    for frames, cause in ([], "no frames"), ([box, demo_frame], "another rig"):
        with pytest.raises(Egp3dError, match=cause):
            refine_extrinsics(frames)


@pytest.mark.slow
def test_command_reports_verdict_and_writes_refined_rig(box, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_frame(box, "good")
    write_frame(rotate_extrinsics(box, y=0.01), "bad")
    write_frame(make_aligned_frame(np.ones((60, 80))), "wall")
    assert [main(["check-alignment", name]) for name in ("good", "bad", "wall")] == [0, 3, 4]
    assert "bad: misaligned" in capsys.readouterr().out
    main(["check-alignment", "wall", "--json"])
    assert json.loads(capsys.readouterr().out)["rows"][0]["offset_px"] is None
    assert main(["check-alignment", "bad", "--refine", "rig.json", "--picture", "a.png"]) == 0
    assert compute_rms_offset_px(box, read_rig("rig.json")) < 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main(["upsample", "bad", "--rig", "rig.json", "-o", "a.npz"]) == 0
    assert main(["check-alignment", "bad", "--apply"]) == 1


@pytest.mark.slow
def test_applied_refinement_persists_for_that_camera_only():
    assert main(["check-alignment", "demo:miscalibrated"]) == 3
    assert main(["check-alignment", "demo:miscalibrated", "--apply"]) == 0
    assert main(["check-alignment", "demo:miscalibrated"]) == 0
    with open_camera("demo") as other:
        assert not other.calibration.applied
    assert main(["rig", "demo:miscalibrated", "--revert"]) == 0
    assert main(["check-alignment", "demo:miscalibrated"]) == 3


@pytest.mark.slow
def test_middlebury_scenes_are_measured_and_refined(shared, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location("scenes", shared / "bench/scenes.py")
    spec.loader.exec_module(scenes := importlib.util.module_from_spec(spec))
    cases = [scenes.load(directory, "rig", 4) for directory in sorted((shared / "data/scenes").iterdir())]
    assert any(cases)
    for case, _, _ in filter(None, cases):
        frame = scenes.product_frame(case)
        assert check_alignment(frame).verdict == "aligned"
        for angle in np.arange(8) * np.pi / 4:
            rotated = rotate_extrinsics(frame, *np.array([np.cos(angle), np.sin(angle)]) * 5 / frame.rig.color.fx)
            result = check_alignment(rotated)
            assert (result.verdict, result.offset_px) == ("misaligned", pytest.approx(5, abs=1.5))
            assert compute_rms_offset_px(frame, refine_extrinsics([rotated])) <= 1


@pytest.fixture(scope="module")
def cards():
    """Three cards at 0.3, 0.5 and 1.5 m in front of a wall, seen by a registered rig."""
    depth = np.full((480, 640), 2.5)
    color = np.full((480, 640, 3), 235, np.uint8)
    for region, distance_m, rgb in (
        (np.s_[80:280, 100:220], 0.3, (200, 40, 40)),
        (np.s_[265:420, 295:415], 0.5, (40, 160, 40)),
        (np.s_[60:220, 420:560], 1.5, (40, 40, 200)),
    ):
        depth[region] = distance_m
        color[region] = rgb
    return Frame(depth, color, Rig(RIG.color, RIG.color))


@pytest.mark.parametrize(
    ("translation", "rotation", "cause"),
    [
        ((0.005, 0, 0), (0, 0, 0), "translation"),
        ((-0.015, 0, 0), (0, 0, 0), "translation"),
        ((0.007, -0.007, 0), (0, 0, 0), "translation"),
        ((0, 0, 0), (0, 0.012, 0), "rotation"),
        ((0.008, 0, 0), (0.015, 0, 0), "rotation and translation"),
    ],
)
def test_check_tells_translation_from_rotation(cards, translation, rotation, cause):
    frame = cards.with_rig(replace(cards.rig, color_from_depth=make_transform(translation, rotation)))
    result = check_alignment(frame)
    assert (result.verdict, result.cause) == ("misaligned", cause)
    refined = refine_extrinsics(frame)
    assert refined.baseline_m < 0.001
    assert compute_rms_offset_px(cards, refined) < 1


def test_check_names_no_cause_at_a_single_distance(box):
    assert check_alignment(rotate_extrinsics(box, y=0.01)).cause == "rotation or translation"


def test_depth_edges_exclude_far_rims_of_shadows_and_holes():
    depth = np.tile(1 / np.linspace(0.6, 1.2, 240)[:, None], (1, 320))  # a receding table
    depth[60:160, 140:200] = 0.5
    depth[60:160, 125:140] = np.nan  # the object's shadow
    depth[180:195, 30:80] = depth[100:110, 160:180] = np.nan  # holes in the table and in the object
    frame = make_aligned_frame(depth)
    points = find_depth_edges(frame).points
    u, v = frame.rig.depth.project(points).T
    np.testing.assert_allclose(points[:, 2], 0.5, atol=0.01)
    assert np.abs([u - 139.5, u - 199.5, v - 59.5, v - 159.5]).min(0).max() < 1
    assert (np.abs(u - 139.5) < 1).sum() > 80


def test_overlay_colors_edges_by_agreement(box):
    def count_pixels(frame):
        image = render_alignment_overlay(frame, "outlines")
        return [(image == color).all(-1).sum() for color in (AGREEING_RGB, DISAGREEING_RGB)]

    agreeing, disagreeing = count_pixels(box)
    assert agreeing > 500 and disagreeing == 0
    agreeing, disagreeing = count_pixels(rotate_extrinsics(box, 0.01, 0.01))
    assert disagreeing > 500 and agreeing == 0


def test_factory_calibrated_real_camera_is_aligned(shared):
    result = check_alignment(open_camera(shared / "data/captures/azure-kinect-mug").read())
    assert result.verdict == "aligned"
    assert result.offset_px < result.tolerance_px < 5


def test_ragged_stereo_edges_are_not_called_aligned_after_refinement(shared):
    frame = open_camera(shared / "data/captures/realsense-d435-table").read()
    assert check_alignment(frame).verdict == "misaligned"
    assert check_alignment(frame.with_rig(refine_extrinsics(frame))).verdict == "unknown"


@pytest.mark.slow
def test_real_captures_measure_added_rotation_or_are_unknown(shared):
    measured_count = 0
    for directory in sorted((shared / "data/captures").iterdir()):
        frame = open_camera(directory).read()
        baseline = check_alignment(frame)
        if baseline.verdict == "unknown":
            continue
        errors_px = []
        for angle in np.arange(8) * np.pi / 4:
            dx, dy = 10 * np.cos(angle), 10 * np.sin(angle)
            result = check_alignment(rotate_extrinsics(frame, dy / frame.rig.color.fx, -dx / frame.rig.color.fx))
            if result.verdict != "unknown":
                errors_px.append(np.linalg.norm(np.subtract(result.shift_px, baseline.shift_px) - (dx, dy)))
        assert max(errors_px, default=0) < 2, directory.name
        measured_count += len(errors_px) >= 4
    assert measured_count >= 4
