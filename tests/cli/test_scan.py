import numpy as np
import pytest
import trimesh

import egp3d
from egp3d.cli import main
from tests.support.scan_sequences import make_orbit_frames, needs_open3d

pytestmark = needs_open3d


@pytest.fixture
def sequence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, frame in enumerate(make_orbit_frames(4)):
        egp3d.write_frame(frame, tmp_path / "frames" / str(index))
    return "frames"


@pytest.mark.slow
def test_scan_writes_mesh_cloud_and_trajectory(sequence, tmp_path, capsys):
    assert main(["scan", sequence, "-o", "mesh.glb", "--cloud", "cloud.ply", "--trajectory", "poses.txt"]) == 0
    assert "Warning: Tracking did not go around" in capsys.readouterr().err
    mesh = trimesh.load("mesh.glb", force="mesh", process=False)
    assert 0.3 < mesh.vertices[:, 2].mean() < 0.45
    assert len(egp3d.read_cloud("cloud.ply")) == len(mesh.vertices)
    assert b"property float nx" in (tmp_path / "cloud.ply").read_bytes()[:600]
    assert np.loadtxt("poses.txt").shape == (4, 8)
    assert not (tmp_path / "mesh.scan").exists()


@pytest.mark.slow
def test_scan_finishes_kept_keyframes(sequence, capsys):
    assert main(["scan", sequence, "-o", "a.ply", "--model", "sensor", "--keyframes", "kept", "--frames", "3"]) == 0
    assert main(["scan", "kept", "-o", "b.obj", "--model", "sensor"]) == 0
    assert capsys.readouterr().out.count("3 of 3 frames tracked") == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-o", "mesh.stl"], "not a mesh format"),
        (["-o", "mesh.ply", "--cloud", "mesh.ply"], "different files"),
        (["-o", "mesh.ply", "--trajectory", "frames"], "already exists"),
        (["-o", "mesh.ply", "--dataset", "objects"], "go together"),
        (["-o", "mesh.ply", "--scene", "--watertight"], "one object"),
    ],
)
def test_scan_rejects_options_before_tracking(sequence, tmp_path, capsys, options, expected):
    assert main(["scan", sequence, *options]) == 1
    assert expected in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["frames"]
