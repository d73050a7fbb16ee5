"""Every name, parameter, command, option and output key in 0.4.0's user docs still exists."""

import csv
import inspect
import json
import re
import shlex
from operator import attrgetter
from pathlib import Path

import pytest

import egp3d
from egp3d.cli import main
from egp3d.drivers import errors
from tests.support.fake_driver import FakeUsbBus

OPTIONS = json.loads((Path(__file__).with_name("fixtures") / "0.4.0-options.json").read_text())

# The positional parameters in order and then, after a `*`, those that the docs show only as keywords.
PARAMETERS = {
    "Board.parse": "name",
    "Board.save_pdf": "self path",
    "Dataset": "* create",
    "Dataset.add": "self",
    "Dataset.delete": "self entry",
    "Dataset.entries": "self",
    "Dataset.rename": "self name new_name",
    "Dataset.restore": "self entry",
    "Dataset.verify": "self",
    "Frame": "depth color rig * infrared depth_time_s color_time_s",
    "Frame.binned": "self factor",
    "Frame.from_raw": "raw depth_unit_m color rig",
    "Frame.only": "self mask",
    "Frame.with_rig": "self rig",
    "Frame.within": "self near_m far_m",
    "Intrinsics": "width height fx fy cx cy lens distortion",
    "PointCloud": "points colors",
    "PointCloud.from_frame": "frame filtered",
    "PointCloud.save": "self path * text overwrite",
    "Rig": "depth color color_from_depth * depth_scale depth_offset_m",
    "isolate": "frame at",
    "load_model": "name_or_path device",
    "open_camera": "source mode * isolated",
    "read_cloud": "path",
    "read_pair": "depth color depth_unit_m camera",
    "write_frame": "frame folder",
}
OTHER_NAMES = (
    "Egp3dError calibrate capture_sample check_alignment collect_views "
    "export fine_tune read_rig refine_extrinsics write_rig"
)
CAMERA_ERRORS = ["NoFrames", "Unplugged", "Busy", "AccessDenied", "SlowLink", "OutOfSync", "NoValidDepth"]
POINT_METRIC_KEYS = "sample category rate method cd hd p2f uniformity"


def assert_has_attributes(value, names):
    assert [name for name in names.split() if not hasattr(value, name)] == []


def assert_has_parameters(function, description):
    positional, _, keywords = description.partition("*")
    actual = list(inspect.signature(function).parameters)
    assert actual[: len(positional.split())] == positional.split()
    assert set(actual) >= set(keywords.split())


@pytest.mark.slow
def test_top_level_names_are_exported():
    expected = {name.partition(".")[0] for name in PARAMETERS} | set(OTHER_NAMES.split())
    assert len(expected) == 22
    assert expected <= set(egp3d.__all__)
    assert_has_attributes(egp3d, OTHER_NAMES)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_keep_their_names_and_order(name):
    assert_has_parameters(attrgetter(name)(egp3d), PARAMETERS[name])


@pytest.mark.parametrize("name", CAMERA_ERRORS)
def test_camera_errors_keep_their_module_and_base(name):
    assert issubclass(getattr(errors, name), errors.CameraError)
    assert issubclass(errors.CameraError, egp3d.Egp3dError)


def test_shipped_weights_keep_their_path():
    assert (Path(egp3d.__file__).parent / "models/live/live.safetensors").is_file()


@pytest.mark.slow
def test_models_keep_their_names_and_parameters():
    assert_has_parameters(egp3d.load_model("live", "cpu").upsample, "frame rate")
    for name in ("eva", "eva:published"):
        assert_has_parameters(egp3d.load_model(name, "cpu").upsample, "* rate progress edges")
    for name in ("field", "field:paper"):
        assert_has_parameters(egp3d.load_model(name, "cpu").with_settings(edges=None).upsample, "* rate progress")


@pytest.mark.slow
def test_returned_objects_keep_their_attributes(release_files):
    with egp3d.open_camera("frame") as camera:
        assert_has_parameters(camera.seek, "index")
        assert_has_attributes(camera.calibration, "apply revert")
        (frame,) = camera.burst(1)
    assert frame.rig.registered is False
    assert_has_attributes(egp3d.PointCloud.from_frame(frame), "points colors colored mask removed origin")
    assert_has_attributes(egp3d.check_alignment(frame), "verdict offset_px offset_mm shift_px direction message")
    assert_has_attributes(egp3d.calibrate("calibration.json"), "rig held_out_px rejected summary save evidence")
    with egp3d.open_camera("demo") as camera:
        assert_has_parameters(camera.truth, "frame scale")
    with FakeUsbBus().open() as camera:
        assert_has_attributes(camera, "modes set_mode controls set_control")


@pytest.mark.parametrize("command", OPTIONS)
def test_command_keeps_its_options(command, capsys):
    assert main([*command.split(), "--help"]) == 0
    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", capsys.readouterr().out)) >= set(OPTIONS[command])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("check-alignment frame --json", "frame verdict message offset_px offset_mm shift_px direction"),
        ("dataset list set --json", "category object views split flagged"),
        ("dataset list set --samples --json", "id object view split flags"),
        ("bench frame --rate 4 --repeats 1 --json", "job points 'first ms' 'median ms' 'per second'"),
        ("evaluate frame --rate 4 --json", "rate method cd hd flying outline"),
        ("evaluate frame --rate 4 --csv", "rate method cd hd flying outline"),
        ("evaluate set --rate 4 --json", f"{POINT_METRIC_KEYS} object view"),
        ("evaluate set --rate 4 --csv", f"{POINT_METRIC_KEYS} object view"),
        ("evaluate shapes --model eva --scenes 1 --points 64 --rate 4 --json", POINT_METRIC_KEYS),
    ],
)
def test_machine_readable_output_keeps_its_keys(command, keys, release_files, capsys):
    main(command.split())
    output = capsys.readouterr().out
    rows = json.loads(output)["rows"] if "--json" in command else list(csv.DictReader(output.splitlines()))
    assert rows
    assert all(row.keys() >= set(shlex.split(keys)) for row in rows)
