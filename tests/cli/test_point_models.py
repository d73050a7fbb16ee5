"""`eva` and `field` through the command line."""

import re

import numpy as np
import pytest

from egp3d import read_cloud, write_frame
from egp3d.cli import main
from tests.support.synthetic_scenes import make_aligned_frame, make_small_frame, make_sphere_cloud


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_upsample_keeps_the_precision_of_a_georeferenced_cloud():
    center = np.array([512345.678, 5412345.678, 0])
    np.savetxt("scan.csv", make_sphere_cloud(200) * 30 + center, "%.6f", ";", header="x;y;z", comments="")
    assert main(["upsample", "scan.csv", "-o", "dense.ply", "--rate", "5"]) == 0
    cloud = read_cloud("dense.ply")
    assert len(cloud) == 1000
    assert np.abs(np.linalg.norm(cloud.points + cloud.origin - center, axis=1) - 30).mean() < 0.1


def test_upsample_rejects_a_grid_model_for_a_cloud(capsys):
    np.savetxt("scan.xyz", make_sphere_cloud(50))
    assert main(["upsample", "scan.xyz", "-o", "dense.ply", "--model", "live"]) == 1
    assert "use eva or field" in capsys.readouterr().err


@pytest.mark.parametrize("options", [["--model", "eva", "--rate", "3", "--isolate"], ["--at", "24,20"]])
def test_upsample_keeps_only_the_selected_object(options):
    write_frame(make_small_frame(depth=0.8), "frame")
    assert main(["upsample", "frame", "-o", "box.ply", *options]) == 0
    assert np.abs(read_cloud("box.ply").points[:, 2] - 0.8).max() < 0.01


def test_field_rejects_a_frame_without_an_object(capsys):
    write_frame(make_aligned_frame(np.ones((40, 40))), "wall")
    assert main(["upsample", "wall", "-o", "wall.ply", "--model", "field"]) == 1
    assert "No object" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluate_shapes_prints_the_model_beside_midpoints(capsys):
    assert main(["evaluate", "shapes", "--model", "eva", "--scenes", "1", "--rate", "4", "--points", "256"]) == 0
    assert re.search("p2f.*uniformity.*model.*midpoints", capsys.readouterr().out, re.DOTALL)
