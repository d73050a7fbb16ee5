"""`calibrate` never loses detections, and `rig --apply` never applies the wrong camera's calibration."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from egp3d import open_camera, read_rig, write_rig
from egp3d.calibration.view_collector import CollectorStep
from egp3d.calibration.views import StereoDetection
from egp3d.cli import main
from egp3d.drivers.demo import RIG, WRONG_RIG
from egp3d.drivers.errors import Unplugged
from egp3d.io.calibration_store import CalibrationStore
from tests.support.synthetic_boards import CHESS, compute_rig_errors, make_board_poses, make_exact_views

CALIBRATE = ["calibrate", "demo", "--board", str(CHESS)]
CUSTOM_RIG = replace(RIG, depth_offset_m=0.004)


@pytest.fixture(autouse=True)
def _work_in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script_collection(monkeypatch, view_count, finish=lambda: None):
    """Replace detection with `view_count` exact views, and then call `finish`."""

    def run_collector(collector, camera, progress):
        frame = camera.read()
        for view in make_exact_views(RIG, make_board_poses(RIG, view_count)):
            collector.views.append(view)
            progress(CollectorStep(frame, StereoDetection(None, None), True, collector.coverage, ""))
        finish()

    monkeypatch.setattr("egp3d.workflows.board_capture.run_collector", run_collector)


def count_stored_views(path):
    return len(json.loads(Path(path).read_text())["views"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--lens", "fishey"], "Unknown lens model"),
        (["-o", "file/rig.json"], "Cannot write"),
        (["-o", "directory.json", "--overwrite"], "already exists"),
        (["--board", "chessboard:5x7"], "not a board"),
    ],
)
def test_calibrate_validates_options_before_opening_camera(arguments, cause, monkeypatch, capsys):
    monkeypatch.setattr("egp3d.drivers.source.open_camera", lambda *_, **__: pytest.fail("opened the camera"))
    Path("file").touch()
    Path("directory.json").mkdir()
    assert main([*CALIBRATE, *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_calibrate_keeps_detections_when_solver_refuses(monkeypatch, capsys):
    script_collection(monkeypatch, 3)
    assert main(CALIBRATE) == 1
    assert "rig-detections.json" in capsys.readouterr().err
    assert count_stored_views("rig-detections.json") == 3


@pytest.mark.slow
def test_calibrate_solves_from_detections_kept_after_unplugging(monkeypatch):
    def unplug():
        raise Unplugged("The camera was unplugged.")

    script_collection(monkeypatch, 12, unplug)
    assert main(CALIBRATE) == 1
    assert main(["calibrate", "rig-detections.json"]) == 0
    assert np.less(compute_rig_errors(read_rig("rig.json"), RIG), (0.005, 0.2, 1)).all()
    assert json.loads(Path("rig.json").read_text())["camera"] == "demo"


@pytest.mark.slow
@pytest.mark.parametrize(("output", "holder"), [("a.json", "a.json"), ("a.yml", "a-detections.json")])
def test_calibrate_leaves_detections_in_exactly_one_file(monkeypatch, output, holder):
    script_collection(monkeypatch, 12)
    assert main([*CALIBRATE, "-o", output]) == 0
    assert {path.name for path in Path().glob("a*")} == {output, holder}
    assert count_stored_views(holder) == 12


def test_rig_apply_and_export_keep_detections():
    write_rig(CUSTOM_RIG, "a.json", {"views": [{"name": "01"}], "factory": RIG.to_dict()})
    assert main(["rig", "demo", "--apply", "a.json", "-o", "b.json"]) == 0
    assert main(["rig", "b.json", "-o", "c.json"]) == 0
    assert count_stored_views(CalibrationStore("demo").file) == count_stored_views("c.json") == 1
    assert read_rig("c.json") == CUSTOM_RIG


@pytest.mark.parametrize(
    ("name", "rig", "extra", "cause"),
    [
        ("a.json", CUSTOM_RIG, {"camera": "realsense:1"}, "made for realsense:1"),
        ("a.yml", CUSTOM_RIG, {"camera": "realsense:1"}, "made for realsense:1"),
        ("ros", CUSTOM_RIG, {"camera": "realsense:1"}, "made for realsense:1"),
        ("a.json", CUSTOM_RIG, {"factory": WRONG_RIG.to_dict()}, "factory values differ"),
        ("a.json", replace(RIG, depth=replace(RIG.depth, fx=400, fy=400)), {}, "focal length is 400"),
    ],
)
def test_rig_apply_refuses_another_cameras_calibration_unless_forced(name, rig, extra, cause, capsys):
    write_rig(rig, name, extra)
    assert main(["rig", "demo", "--apply", name]) == 1
    assert cause in capsys.readouterr().err
    assert not CalibrationStore("demo").applied
    assert main(["rig", "demo", "--apply", name, "--force"]) == 0
    with open_camera("demo") as camera:
        assert camera.read().rig.depth.fx == rig.depth.fx
    assert CalibrationStore("demo").applied
