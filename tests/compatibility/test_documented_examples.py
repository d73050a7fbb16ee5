"""The examples of 0.4.0's user docs, copied verbatim into `fixtures`, still run.

The demo camera replaces each real camera, and options are appended that make training and rendering short.
"""

import shlex
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

import egp3d
from egp3d.cli import main
from tests.support.synthetic_boards import BROWN, make_board_poses, render_board_images

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).with_name("fixtures")
COMMANDS = [shlex.split(line, comments=True)[1:] for line in (FIXTURES / "0.4.0-commands.txt").read_text().splitlines()]
VENDORS = ("realsense", "orbbec")
# These need a window or a real device, so only their options are parsed. Other tests run them on fake devices.
PARSED_ONLY = ("view", "devices", "record")
SHORTENING_OPTIONS = {"train": "--steps 1 --scenes 4", "render": "--scenes 4", "evaluate": "--scenes 1"}
# An input of the examples, and the file from 0.4.0 that provides it.
STORED_INPUTS = {
    "A": "live.safetensors",
    "B": "live.safetensors",
    "mine.safetensors": "live.safetensors",
    "tiles.safetensors": "tiles.safetensors",
    "patches.safetensors": "patches.safetensors",
    "scan.ply": "cloud.ply",
    "scan.xyz": "cloud.xyz",
    "take.mcap": "take.mcap",
    "take": "frame",
    "training": "frame",
    "my-frames": "frame",
    "set": "set",
    "my-dataset": "set",
}


@pytest.fixture(scope="module")
def generated_inputs(tmp_path_factory, demo_frame):
    directory = tmp_path_factory.mktemp("inputs")
    for name in ("mug", "frame", "path/to/frame"):
        egp3d.write_frame(demo_frame, directory / name)

    cv2.imwrite(directory / "depth.png", np.full((480, 640), 800, np.uint16))
    cv2.imwrite(directory / "color.jpg", np.full((480, 640, 3), 128, np.uint8))
    intrinsics = egp3d.Intrinsics(640, 480, 525, 525, 319.5, 239.5)
    egp3d.write_rig(egp3d.Rig(intrinsics, intrinsics), directory / "rig.json")

    (directory / "meshes").mkdir()
    tetrahedron = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (directory / "meshes/tetrahedron.obj").write_text(tetrahedron)

    (directory / "views").mkdir()
    board = egp3d.Board.parse("chessboard:5x7:30mm")
    for index, depth_from_board in enumerate(make_board_poses(BROWN, 12, board)):
        infrared, color, _ = render_board_images(BROWN, depth_from_board, np.random.default_rng(index), board)
        cv2.imwrite(directory / f"views/{index}_ir.png", infrared)
        cv2.imwrite(directory / f"views/{index}_color.jpg", color)
    return directory


@pytest.fixture
def copy_inputs(generated_inputs, extract_archive, tmp_path, monkeypatch):
    """Return a function that copies those of its names that are inputs into the empty working directory."""
    stored_directory = extract_archive("0.4.0")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def copy(names):
        for name in names:
            source = stored_directory / STORED_INPUTS[name] if name in STORED_INPUTS else generated_inputs / name
            if source.is_dir():
                shutil.copytree(source, name, dirs_exist_ok=True)
            elif source.is_file():
                shutil.copy(source, name)

    return copy


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_command_example_runs(arguments, copy_inputs, capsys):
    command = arguments[0]
    if command in PARSED_ONLY:
        assert main([*arguments, "--help"]) == 0
        return
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments else None
    copy_inputs(name for name in arguments if name != output)
    arguments = ["demo" if argument in VENDORS else argument for argument in arguments]
    assert main([*arguments, *SHORTENING_OPTIONS.get(command, "").split()]) == 0, capsys.readouterr().err
    if output:
        assert Path(output).exists()


def test_python_examples_run(copy_inputs, monkeypatch):
    copy_inputs(["views", "scan.xyz"])
    open_camera = egp3d.open_camera

    def open_demo_camera(source):
        camera = open_camera("demo")
        if source in VENDORS:
            camera.show_object("mug", 1)  # a capture needs a static scene
        return camera

    monkeypatch.setattr(egp3d, "open_camera", open_demo_camera)
    monkeypatch.setattr(egp3d, "fine_tune", partial(egp3d.fine_tune, steps=1))
    variables = {}
    exec((FIXTURES / "0.4.0-programs.txt").read_text(), variables)
    sensor_point_count = len(egp3d.read_cloud("sensor.ply"))
    assert len(egp3d.read_cloud("dense.ply")) > 3.5 * sensor_point_count > 0
    assert variables["found"].verdict == "aligned"
    assert variables["result"].held_out_px < 1
    assert len(variables["sample"].dense) == 4 * len(variables["sample"].sparse)
    assert len(variables["dense"]) > 0
    assert Path("pugan/train.h5").is_file()
