import json
import subprocess
import sys

import numpy as np
import pytest

from egp3d import write_frame
from egp3d.cli import main
from egp3d.models.live.weights import load_weights
from egp3d.models.registry import get_model_spec
from tests.support.synthetic_scenes import make_small_frame


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        write_frame(make_small_frame(number), f"take/{number:03}")
    (tmp_path / "bare.png").write_bytes((tmp_path / "take/000/depth.png").read_bytes())
    (tmp_path / "empty").mkdir()


def run(command):
    return main(command.split())


def points(path):
    with np.load(path) as file:
        return file["points"]


@pytest.mark.parametrize("rate", [4, 16])
def test_upsample_writes_what_the_library_gives(model, rate):
    assert run(f"upsample take/001 -o a.npz --rate {rate} --device cpu") == 0
    np.testing.assert_array_equal(points("a.npz"), model.upsample(make_small_frame(1), rate).points)


@pytest.mark.parametrize(("output", "pattern"), [("out --format npz", "out/{:03}.npz"), ("a.npz", "a-{:03}.npz")])
def test_every_frame_of_a_sequence_is_written_with_progress(model, capsys, output, pattern):
    assert run(f"upsample take --device cpu -o {output}") == 0
    assert "3/3" in capsys.readouterr().err
    for number in range(3):
        np.testing.assert_array_equal(points(pattern.format(number)), model.upsample(make_small_frame(number)).points)


def test_a_bare_pair_with_a_rig_equals_its_folder():
    assert run("upsample take/000 -o a.npz") == 0
    assert (
        run("upsample bare.png --color take/000/color.png --depth-unit 0.001 --rig take/000/frame.json -o b.npz") == 0
    )
    np.testing.assert_array_equal(points("a.npz"), points("b.npz"))


def test_a_bare_pair_with_intrinsics_and_a_range(tmp_path):
    from PIL import Image

    Image.new("RGB", (96, 80)).save("c.jpg")
    assert (
        run("upsample bare.png --color c.jpg --depth-unit 0.0005 --intrinsics 60,60,23.5,19.5 --far 0.5 -o a.npz") == 0
    )
    np.testing.assert_allclose(points("a.npz")[:, 2], 0.4, atol=0.005)


def test_a_cloud_is_replaced_only_on_request(tmp_path):
    (tmp_path / "a.ply").write_text("mine")
    assert run("upsample take/000 -o a.ply") == 1
    assert (tmp_path / "a.ply").read_text() == "mine"
    assert run("upsample take/000 -o a.ply --overwrite") == 0
    assert (tmp_path / "a.ply").read_bytes().startswith(b"ply\n")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("upsample nowhere -o a.ply", "Nothing has that name"),
        ("upsample empty -o a.ply", "No frames here"),
        ("upsample take/000 -o a.las", "not a cloud format"),
        ("upsample take/000 -o bare.png/a.ply", "Cannot write"),
        ("upsample take/000 -o a.ply --rate 9", "Use 4 or 16"),
        ("upsample take/000 -o a.ply --rate many", "--rate"),
        ("upsample take/000", "--output"),
        ("upsample take/000 -o a.ply --model bare.png", "cannot be read as safetensors"),
        ("upsample take/000 -o a.ply --device tpu", "Unknown device"),
        ("upsample take/000 -o a.ply --near 5", "gives no points"),
        ("upsample take/000 -o a.ply --near 5 --far 1", "range 5 to 1 m is empty"),
        ("upsample bare.png -o a.ply", "Add --color"),
        ("upsample bare.png -o a.ply --color take/000/color.png", "What unit"),
        ("upsample bare.png -o a.ply --color bare.png --depth-unit 0.001 --intrinsics 1,1,1,1", "not swapped"),
        ("upsample bare.png -o a.ply --color take/000/color.png --depth-unit 0.001 --intrinsics 1,x", "four numbers"),
        ("view nowhere", "Nothing has that name"),
        ("view take --rate 2", "Use 4 or 16"),
        ("train --size 50", "multiple of 16"),
        ("train --data nowhere", "Nothing has that name"),
        ("train --rendered bare.png", "egp3d render"),
        ("evaluate empty", "No frames here"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(tmp_path, capfd, command, cause):
    before = set(tmp_path.rglob("*"))
    assert run(command) != 0
    out, err = capfd.readouterr()
    assert not out and err.count("\n") == 1 and cause in err
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lack a display")
def test_without_a_display_the_window_is_refused_in_words(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert main([]) == 1
    assert "no display" in capsys.readouterr().err


def test_accuracy_appears_only_with_a_stated_reference(capsys):
    run("upsample take/000 -o a.npz")
    assert capsys.readouterr().out == f"Wrote {len(points('a.npz')):,} points to a.npz\n"
    with np.load("a.npz") as cloud:
        assert cloud["mask"].mean() > 0.995  # undecided points at the box's outline are left out
    assert run("evaluate take --json") == 0
    assert "The reference is the unbinned depth" in json.loads(capsys.readouterr().out)["about"]


def test_evaluate_scores_the_model_beside_interpolation(capsys):
    assert run("evaluate --scenes 2 --rate 4 --json") == 0
    report = json.loads(capsys.readouterr().out)
    model_row, baseline_row = report["rows"]
    assert [row["family"] for row in report["families"][::2]] == ["exact", "simple", "tof", "stereo", "phone"]
    assert "simulated" in report["about"] and (model_row["method"], baseline_row["method"]) == (
        "model",
        "interpolation",
    )
    assert all(model_row[figure] < baseline_row[figure] for figure in ("cd", "hd", "flying", "outline"))


def test_bench_times_each_job(capsys):
    assert run("bench take --repeats 1 --rate 16 --json") == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["job"] for row in rows] == ["sensor cloud", "upsample x16", "save x16 PLY"]
    assert all(row["median ms"] > 0 and row["points"] > 1000 for row in rows)


def test_rendered_tiles_fine_tune_a_model_that_upsample_can_use():
    assert run("render -o tiles.safetensors --scenes 4 --data take") == 0
    assert run("train --rendered tiles.safetensors --start-from live --steps 2 --size 32 -o mine.safetensors") == 0
    assert run("upsample take/000 --model mine.safetensors -o a.npz") == 0
    assert np.median(points("a.npz")[:, 2]) == pytest.approx(1.4, abs=0.02)


def test_one_rate_can_be_trained_alone(capsys):
    command = "train --scenes 2 --rate 16 --steps 2 --size 32 -o mine.safetensors"
    assert run(command) == 1
    assert "--start-from live" in capsys.readouterr().err
    assert run(f"{command} --start-from live") == 0
    before, after = (
        load_weights(get_model_spec("live").weights_path, "live"),
        load_weights(get_model_spec("mine.safetensors").weights_path, "live"),
    )
    for rate in (4, 16):
        assert all(
            np.array_equal(array, after[rate].parameters[name]) for name, array in before[rate].parameters.items()
        ) == (rate == 4)


def test_help_imports_nothing_heavy():
    code = "import sys, egp3d.cli; egp3d.cli.main(['--help']); print({'numpy', 'torch', 'PySide6'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "upsample" in output and output.endswith("set()\n")
