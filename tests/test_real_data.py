"""The scorers in benchmarks/, on the real data that is kept outside the repository."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import egp3d
from egp3d.cli import main

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"


def run_scorer(script_name, *arguments):
    command = [sys.executable, "-B", BENCHMARKS / script_name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def parse_peer_ratios(report):
    """Return the overall and the worst ratio to the best peer."""
    return tuple(map(float, re.search(r"overall ([\d.]+)x, worst \D*([\d.]+)x", report).groups()))


def test_real_captures_keep_their_surfaces_and_their_holes(shared):
    report = run_scorer("captures.py", shared / "data/captures")
    assert len(report.splitlines()) == len(list(shared.glob("data/captures/*/frame.json")))


def test_live_has_the_documented_accuracy(shared):
    report = run_scorer("scenes.py", shared / "data/scenes", "--method", "live")
    overall_ratio, worst_ratio = parse_peer_ratios(report)
    assert overall_ratio <= 0.62, report
    assert worst_ratio <= 0.70, report


def test_eva_has_the_documented_accuracy(shared):
    pytest.importorskip("open3d", reason="Open3D has no build for this Python")
    report = run_scorer("shapes.py", shared / "data/shapes")
    assert parse_peer_ratios(report)[0] <= 0.83, report


def test_live_smooths_a_real_frame_more_than_interpolation(shared):
    report = run_scorer("real.py", shared / "data/captures", "kinect2-chair")
    ratios = json.loads(report.splitlines()[-1])
    assert ratios["roughness"] < 0.5
    assert ratios["raggedness"] < 1


def test_every_capture_goes_through_the_command_line(shared, tmp_path):
    for directory in (shared / "data/captures").iterdir():
        output_directory = tmp_path / directory.name
        assert main(["upsample", str(directory), "-o", str(output_directory), "--format", "npz"]) == 0
        for frame, path in zip(egp3d.open_camera(directory), sorted(output_directory.iterdir()), strict=True):
            with np.load(path) as cloud:
                assert len(cloud["points"]) > 3.7 * np.isfinite(frame.depth).sum()
