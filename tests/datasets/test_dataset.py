import csv
import json
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egp3d import Dataset, Egp3dError, capture_sample, export, open_camera
from egp3d.cli import main
from tests.support.fake_cameras import ScriptedCamera

NAMES = ["../x", "=1+1", "恐龙", "CON", "<b>a</b> [red]", "a/b\\c:d"]

WRITER = """
import os, signal, sys, time
from tests.support.fake_cameras import ScriptedCamera
from egp3d import Dataset
from egp3d import capture_sample

sample, name = capture_sample(ScriptedCamera()), sys.argv[2]
for line in sys.stdin:  # each line forks a writer, which spares starting Python fifty times
    if not (child := os.fork()):
        dataset = Dataset(sys.argv[1], create=True)
        for _ in range(int(line)):
            os.write(1, f"{os.getpid()} {dataset.add(sample, name).id}\\n".encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.write(1, b"ended\\n")
"""


@pytest.fixture(scope="module")
def sample():
    return capture_sample(ScriptedCamera())


@pytest.fixture
def dataset(tmp_path):
    return Dataset(tmp_path / "データ set", create=True)


def start_writer(dataset, name):
    command = [sys.executable, "-W", "ignore", "-c", WRITER, str(dataset.path), name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)


def get_labels(dataset):
    return [(entry.object, entry.view, entry.split) for entry in dataset.entries()]


def test_a_sample_round_trips_and_is_a_frame_directory(dataset, sample):
    entry = dataset.add(sample, "mug", "kitchen")
    loaded = Dataset(dataset.path).entries()[0].load()
    np.testing.assert_allclose(loaded.reference, sample.reference, atol=3e-5)
    for name in ("mask", "trusted"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(sample, name))
    np.testing.assert_array_equal(loaded.dense.points, sample.dense.points)
    np.testing.assert_allclose(open_camera(entry.directory).read().depth, sample.frame.depth, atol=6e-5)
    assert dataset.add(sample, " MUG ")[1:4] == ("mug", "kitchen", 2)


@settings(max_examples=8)
@given(st.lists(st.sampled_from("abcdefghijkl"), min_size=1, max_size=14))
def test_splits_are_by_object_and_stay_as_the_set_grows(tmp_path_factory, sample, names):
    dataset, splits = Dataset(tmp_path_factory.mktemp("set"), create=True), {}
    for name in names:
        split = dataset.add(sample, name).split
        assert splits.setdefault(name, split) == split
    assert [entry.split for entry in dataset.entries()] == [splits[name] for name in names]
    assert list(splits.values()) == ["test" if index % 5 == 1 else "train" for index in range(len(splits))]


def test_retake_trash_restore_and_rename_lose_nothing(dataset, sample):
    first, second, _ = (dataset.add(sample, name) for name in "aab")
    dataset.add(sample, "a", replacing=second)
    dataset.restore(dataset.delete(first))
    assert get_labels(dataset) == [("a", 1, "train"), ("b", 1, "test"), ("a", 2, "train")]
    assert dataset.restore(dataset.entries(trashed=True)[0]).view == 3
    dataset.rename("b", "c", "toys")
    assert dataset.entries()[2][1:5] == ("c", "toys", 1, "test")
    dataset.rename("c", "A")
    assert sorted(get_labels(dataset)) == [("a", view, "train") for view in (1, 2, 3, 4)]
    assert dataset.verify() == []


def test_restoring_several_gives_each_a_view_of_its_own(dataset, sample):
    for _ in range(3):
        dataset.delete(dataset.add(sample, "a"))
    dataset.restore_all(dataset.entries(trashed=True))
    assert [entry.view for entry in dataset.entries()] == [1, 2, 3]


def test_verify_names_what_is_changed_missing_or_unreadable(dataset, sample, capsys):
    directories = [dataset.add(sample, "a").directory for _ in range(4)]
    (directories[0] / "depth.png").write_bytes(b"x")
    (directories[1] / "dense.ply").unlink()
    (directories[2] / "sample.json").write_text("{")
    assert main(["dataset", "verify", str(dataset.path)]) == 1
    output = capsys.readouterr().out
    assert all(phrase in output for phrase in ("depth.png has changed", "dense.ply is missing", "not valid JSON"))
    assert dataset.add(sample, "a").view == 5


@pytest.mark.parametrize(("name", "cause"), [("sample.json", "not valid JSON"), ("sparse.ply", "has changed")])
def test_export_refuses_a_damaged_sample(dataset, sample, tmp_path, name, cause):
    entry, _ = (dataset.add(sample, "a") for _ in range(2))
    (entry.directory / name).write_text("{")
    with pytest.raises(Egp3dError, match=f"{entry.id}.*{cause}"):
        export(Dataset(dataset.path), "depth-sr", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_lists_flags_and_lens_distortion(dataset, sample, tmp_path):
    rig = replace(sample.frame.rig, depth=replace(sample.frame.rig.depth, distortion=(-0.05, 0.01)))
    metadata = {**sample.metadata, "flags": ["misaligned", "cut off"]}
    dataset.add(replace(sample, frame=replace(sample.frame, rig=rig), metadata=metadata), "a")
    export(dataset, "depth-sr", tmp_path / "out")
    (row,) = csv.DictReader((tmp_path / "out/samples.csv").read_text().splitlines())
    assert (row["flags"], row["lens"]) == ("misaligned; cut off", "brown")
    assert [float(row[f"distortion_{index}"]) for index in range(8)] == [-0.05, 0.01, 0, 0, 0, 0, 0, 0]


def test_other_directories_and_later_formats_are_refused(dataset, tmp_path):
    for path, cause in (tmp_path, "other files"), (tmp_path / "absent", "no dataset here"):
        with pytest.raises(Egp3dError, match=cause):
            Dataset(path)
    (dataset.path / "dataset.json").write_text('{"format": 2}')
    with pytest.raises(Egp3dError, match="Upgrade"):
        Dataset(dataset.path)


@pytest.mark.slow
def test_any_name_stays_text(dataset, sample, tmp_path, capsys):
    for name in NAMES:
        dataset.add(sample, name, name)
    for name in ("", " ", "a\0b", "x" * 201):
        with pytest.raises(Egp3dError, match="needs a name"):
            dataset.add(sample, name)
    assert [entry.object for entry in Dataset(dataset.path).entries()] == NAMES
    assert list(tmp_path.iterdir()) == [dataset.path]
    export(dataset, "pugan", tmp_path / "out")
    assert main(["evaluate", str(dataset.path), "--rate", "4", "--csv"]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "out/samples.csv").read_text("utf-8")):
        cells = [cell for row in csv.reader(text.splitlines()) for cell in row]
        assert "'=1+1" in cells and "=1+1" not in cells
    assert main(["dataset", "list", str(dataset.path)]) == 0
    listed = capsys.readouterr().out
    assert all(name in listed for name in NAMES)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")
@pytest.mark.slow
def test_fifty_kills_lose_no_finished_sample_and_leave_none_half_written(dataset):
    rng, finished, interrupted = np.random.default_rng(0), set(), 0
    with start_writer(dataset, "a") as process:
        for _ in range(50):
            process.stdin.write("1000\n")
            child, first = process.stdout.readline().split()
            time.sleep(rng.uniform(0, 0.04))
            os.kill(int(child), signal.SIGKILL)
            finished |= {first, *(line.split()[1] for line in iter(process.stdout.readline, "ended\n"))}
            interrupted += any((dataset.path / "samples").glob(".*"))
            assert Dataset(dataset.path).verify() == []
            assert finished <= {entry.id for entry in dataset.entries()}
    assert interrupted > 10
    assert [entry.view for entry in dataset.entries()] == list(range(1, len(dataset.entries()) + 1))


@pytest.mark.parametrize("max_file_bytes", [0, 600, 20_000])
def test_a_full_disk_is_an_error_that_costs_nothing(dataset, sample, max_file_bytes):
    first, limits = dataset.add(sample, "a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        with pytest.raises(Egp3dError, match="has room"):
            dataset.add(sample, "a", replacing=first)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list((dataset.path / "samples").iterdir()) == [first.directory]
    assert dataset.verify() == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")
@pytest.mark.slow
def test_two_processes_share_one_dataset(dataset):
    with start_writer(dataset, "a") as one, start_writer(dataset, "A") as other:
        for process in (one, other):
            process.stdin.write("0\n")
            process.stdout.readline()
        for process in (one, other):
            process.stdin.write("15\n")
        assert all(process.communicate()[0].count("\n") == 16 for process in (one, other))
    assert sorted(entry.view for entry in dataset.entries()) == list(range(1, 31))
    assert dataset.verify() == []


@pytest.mark.slow
def test_the_commands_capture_list_and_export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("cup", "toy"):
        assert main(f"dataset capture set --source demo --object {name} --views 2".split()) == 0
    samples = [entry.load() for entry in Dataset("set").entries()]
    assert len({sample.mask.tobytes() for sample in samples}) == 4
    capsys.readouterr()
    assert main(["dataset", "list", "set", "--json"]) == 0
    assert [(row["object"], row["views"]) for row in json.loads(capsys.readouterr().out)["rows"]] == [
        ("cup", 2),
        ("toy", 2),
    ]
    for command in ("verify set", "export set --format pugan -o pu", "export set --format depth-sr -o sr"):
        assert main(["dataset", *command.split()]) == 0
    assert main(["dataset", "export", "set", "-o", "pu"]) == 1

    with h5py.File("pu/train.h5") as file:
        sparse, dense = file["poisson_256"][:], file["poisson_1024"][:]
    assert sparse.shape[1:] == (256, 3) and dense.shape == (len(sparse), 1024, 3) and len(sparse) >= 6
    np.testing.assert_allclose(np.linalg.norm(dense, axis=2).max(1), 1, atol=1e-5)
    assert np.abs(sparse.mean(1)).max() < 0.25
    row = list(csv.DictReader(Path("pu/samples.csv").read_text().splitlines()))[2]
    sparse_points, dense_points = (np.loadtxt(f"pu/{name}/{row['file']}.xyz") for name in ("input_2048", "gt_8192"))
    center = [float(row[f"centre_{axis}_m"]) for axis in "xyz"]
    np.testing.assert_allclose(dense_points * float(row["radius_m"]) + center, samples[2].dense.points, atol=1e-6)
    assert len(dense_points) == 4 * len(sparse_points)
    color, low, high = (cv2.imread(f"sr/test/{name}/{row['file']}.png", -1) for name in ("color", "lr", "hr"))
    assert (color.shape, low.shape, high.shape) == ((288, 320, 3), (144, 160), (288, 320))
    np.testing.assert_allclose((high * 0.00025)[high > 0], samples[2].reference[high > 0], atol=0.00013)

    assert main(["dataset", "delete", "set", row["sample"]]) == 0
    assert main(["dataset", "delete", "set", row["sample"]]) == 1
    assert main(["dataset", "restore", "set", row["sample"]]) == 0
    assert len(Dataset("set").entries()) == 4


def test_export_names_files_by_object_and_view(dataset, sample, tmp_path):
    entries = [dataset.add(sample, name) for name in ("red urn", "red urn", "../Red/urn", "?")]
    export(dataset, "depth-sr", tmp_path / "out")
    stems = {path.stem for path in (tmp_path / "out").glob("*/hr/*.png")}
    assert stems == {"red-urn-view01", "red-urn-view02", f"Red-urn-view01-{entries[2].id}", "object-view01"}
