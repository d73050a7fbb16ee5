"""Scanning through the library, on simulated sequences."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import egp3d
from egp3d.errors import Cancelled, InputError, MissingDependencyError
from egp3d.fusion.errors import ScanError
from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, scan_scene, tabletop
from tests.support.scan_sequences import (
    STEP,
    cover_lens,
    make_floor,
    make_orbit_frames,
    make_plain_object,
    make_turntable_frames,
    measure_figure_distances,
    needs_open3d,
    render_frame,
)

pytestmark = [needs_open3d, pytest.mark.slow]
CAMERA_FROM_FIGURE = scan_scene.get_orbit_pose(0)
SPHERE = make_plain_object(mesh_primitives.make_sphere(0.05, 40).transform(make_transform((0, -0.05, 0))))


@pytest.fixture(scope="module")
def orbit_scan():
    return egp3d.scan(make_orbit_frames())


def test_scan_of_orbit_recovers_figure_without_table(orbit_scan):
    distances = measure_figure_distances(orbit_scan, CAMERA_FROM_FIGURE)
    assert np.mean(distances) < 0.0002
    assert distances.max() < 0.004
    assert trimesh.Trimesh(orbit_scan.vertices, orbit_scan.faces).area > 0.03
    assert orbit_scan.warnings == []


def test_trajectory_file_has_true_poses_at_depth_times(orbit_scan, tmp_path):
    orbit_scan.trajectory.save(tmp_path / "poses.txt")
    rows = np.loadtxt(tmp_path / "poses.txt")
    expected = np.array([CAMERA_FROM_FIGURE @ np.linalg.inv(scan_scene.get_orbit_pose(i * STEP)) for i in range(36)])
    assert rows[:, 0] == pytest.approx([frame.depth_time_s for frame in make_orbit_frames()])
    assert np.abs(rows[:, 1:4] - expected[:, :3, 3]).max() < 0.005
    assert np.abs(Rotation.from_quat(rows[:, 4:]).as_matrix() - expected[:, :3, :3]).max() < 0.012


def test_watertight_mesh_is_closed_and_marks_only_its_base_and_gaps(orbit_scan):
    closed = orbit_scan.make_watertight()
    mesh = trimesh.Trimesh(closed.vertices, closed.faces, process=False)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(3.9e-4, rel=0.08)
    heights = closed.vertices @ closed.support_plane[:3] + closed.support_plane[3]
    assert np.median(np.abs(heights[closed.filled])) < 0.001
    assert 0.08 < closed.filled_fraction < 0.16
    assert "filled in" in closed.describe()


def test_scan_of_turntable_ignores_static_room_and_removes_plate():
    result = egp3d.scan(make_turntable_frames(scan_scene.make_figure()), model="sensor")
    camera_from_figure = tabletop.CAMERA_FROM_SCENE @ make_transform((0, -scan_scene.PLATE_HEIGHT_M, 0))
    assert result.warnings == []
    assert measure_figure_distances(result, camera_from_figure).max() < 0.003
    assert (result.colors == 255).all(1).mean() < 0.01


def test_covered_lens_fuses_nothing_and_tracking_resumes_elsewhere():
    frames = make_orbit_frames()
    covered = [cover_lens(frames[0], depth_m) for depth_m in (np.nan, 0.05, 0.3, 0.42)]
    result = egp3d.scan([*frames[:12], *covered, *frames[3:16]], model="sensor")
    assert "lost in 4 of 29 frames" in result.warnings[0]
    assert len(result.keyframe_poses) == 16
    assert measure_figure_distances(result, CAMERA_FROM_FIGURE).max() < 0.003


def test_vertex_colors_compensate_exposure_changes():
    frames = make_orbit_frames()[:9]
    gains = [1, 1, 0.55, 1, 0.7, 1, 0.5, 1, 0.6]
    dimmed = [
        replace(frame, color=(frame.color * gain).astype(np.uint8)) for frame, gain in zip(frames, gains, strict=True)
    ]
    expected, actual = (egp3d.scan(each, model="sensor").colors.mean(0) for each in (frames, dimmed))
    assert actual == pytest.approx(expected, rel=0.03)


def test_scene_scan_keeps_table():
    result = egp3d.scan(make_orbit_frames()[:6], scene=True, model="sensor")
    assert len(result.trajectory) == 6
    assert np.ptp(result.vertices[:, 0]) > 0.4


def test_bare_wall_warns_and_fuses_one_view():
    wall = [make_plain_object(mesh_primitives.make_plane(3, 3))]
    frames = [render_frame(wall, make_transform((0.03 * index, 0, 0.8), (0, 0.2, 0)), index) for index in range(6)]
    result = egp3d.scan(frames, scene=True, model="sensor")
    assert "Tracking was ambiguous in 5 of 6" in result.warnings[0]
    assert len(result.keyframe_poses) == 1
    with pytest.raises(ScanError, match="Tracking never started"):
        egp3d.scan(frames, model="sensor")


def test_featureless_sphere_warns_about_tracking():
    def circle(floor):
        return [render_frame([floor, SPHERE], scan_scene.get_orbit_pose(index * STEP / 2), index) for index in range(5)]

    floor = make_floor()
    for frames, expected in (
        (make_turntable_frames([SPHERE], 5), "almost no motion"),
        (circle(make_plain_object(floor.mesh)), "ambiguous"),
        (circle(floor), "relied on the surroundings"),
    ):
        assert expected in egp3d.scan(frames, model="sensor").warnings[0]


def test_repeated_views_add_no_keyframes():
    frames = make_orbit_frames()[:5]
    result = egp3d.scan((frames + frames[::-1]) * 3, model="sensor")
    assert (len(result.trajectory), len(result.keyframe_poses)) == (30, 5)


def test_killed_scan_can_be_finished(tmp_path):
    program = (
        "import os, sys, egp3d\n"
        "from tests.support.scan_sequences import make_orbit_frames\n"
        "def kill(done, total):\n"
        "    if done == 6: os._exit(9)\n"
        "egp3d.scan(make_orbit_frames(8), model='sensor', directory=sys.argv[1], progress=kill)"
    )
    root = Path(egp3d.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "scan"], cwd=root).returncode == 9
    with (tmp_path / "scan" / "frames.bin").open("ab") as stream:
        stream.write(b"incomplete record")
    result = egp3d.scan(tmp_path / "scan", model="sensor")
    assert len(result.trajectory) == 6
    assert np.median(measure_figure_distances(result, CAMERA_FROM_FIGURE)) < 0.0003


def test_cancelled_scan_keeps_its_keyframes(tmp_path):
    def cancel(done, total):
        if done == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        egp3d.scan(make_orbit_frames(), model="sensor", directory=tmp_path, progress=cancel)
    assert len(egp3d.scan(tmp_path, model="sensor").keyframe_poses) == 3


def test_scan_rejects_voxel_size_in_millimeters():
    with pytest.raises(InputError, match=r"expected 0\.0002 to 0\.1 m"):
        egp3d.scan([], voxel_size_m=2)


def test_scan_without_open3d_names_python_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(MissingDependencyError, match=r"Scanning needs open3d.*Python 3\.14"):
        egp3d.scan("demo")


@pytest.mark.parametrize("motion", ["circle", "turntable"])
def test_demo_camera_can_be_scanned(motion):
    with egp3d.open_camera("demo") as camera:
        camera.show_scan(motion)
        result = egp3d.scan(camera, model="sensor", max_frames=12)
    assert len(result.trajectory) == 12
    assert np.degrees(Rotation.from_matrix(result.trajectory.world_from_camera[-1, :3, :3]).magnitude()) > 20


def test_noisy_sensor_gets_larger_voxels():
    rng = np.random.default_rng(0)
    frames = make_orbit_frames()[:8]
    noisy_frames = [frame.with_depth(frame.depth + rng.normal(0, 0.002, frame.depth.shape)) for frame in frames]
    clean, noisy = (egp3d.scan(each, model="sensor") for each in (frames, noisy_frames))
    assert len(noisy.trajectory) == 8
    assert noisy.voxel_size_m > 1.2 * clean.voxel_size_m
    assert np.median(measure_figure_distances(noisy, CAMERA_FROM_FIGURE)) < 0.0006
