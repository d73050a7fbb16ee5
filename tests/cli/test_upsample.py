"""The outputs of `egp3d upsample`, and what it does with files that exist."""

import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from mcap.reader import make_reader

import egp3d
from egp3d.cli import main
from egp3d.errors import format_error
from egp3d.workflows import batch_upsampling
from tests.support.synthetic_scenes import make_aligned_frame, make_small_frame


@pytest.fixture(autouse=True)
def sequence(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("egp3d.models.registry.load_model", lambda *_: model)  # compiles its graphs only once
    for index in range(3):
        egp3d.write_frame(make_small_frame(index), f"take/{index}")


def run_upsample(arguments):
    return main(["upsample", *arguments.split(), "--device", "cpu"])


def interrupt_at(monkeypatch, name, action):
    """Call `action(path)` just before the file `name` is written."""
    write_cloud = batch_upsampling.write_cloud

    def write_after_action(cloud, path, options):
        if path.name == name:
            action(path)
        write_cloud(cloud, path, options)

    monkeypatch.setattr(batch_upsampling, "write_cloud", write_after_action)


def raise_memory_error(_):
    raise MemoryError


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_png_is_in_millimetres_whatever_the_source_unit():
    frame = make_small_frame()
    egp3d.write_frame(egp3d.Frame.from_raw(np.full((40, 48), 5000), 0.0001, frame.color, frame.rig), "fine")
    assert run_upsample("fine -o a.png") == 0
    image = cv2.imread("a.png", cv2.IMREAD_UNCHANGED)
    assert image.shape == (80, 96) and np.median(image) == 500
    metadata = json.loads(Path("a.json").read_text())
    assert (metadata["fx"], metadata["cx"], metadata["model"]) == (2 * frame.rig.depth.fx, 47.5, "live")


def test_each_output_option_reaches_its_file():
    for arguments in ("m.ply --mesh --normals", "o.pcd --organized", "c.png --align COLOR"):
        assert run_upsample(f"take/0 -o {arguments}") == 0
    assert len(trimesh.load_mesh("m.ply").faces) > 1.8 * 80 * 96
    assert egp3d.read_cloud("m.ply").normals is not None
    assert b"# model: live\n" in Path("o.pcd").read_bytes() and b"WIDTH 96\nHEIGHT 80" in Path("o.pcd").read_bytes()
    assert cv2.imread("c.png", cv2.IMREAD_UNCHANGED).shape == make_small_frame().color.shape[:2]


def test_an_empty_frame_does_not_stop_a_sequence_of_meshes(capsys):
    egp3d.write_frame(make_small_frame().within(8, 9), "take/1.5")
    assert run_upsample("take -o out --format glb") == 0
    assert "1.5.glb is not written" in capsys.readouterr().err
    assert list_names("out") == ["0.glb", "1.glb", "2.glb"]


def test_a_sequence_becomes_one_bag():
    assert run_upsample("take -o a.mcap") == 0
    with Path("a.mcap").open("rb") as stream:
        topics = Counter(channel.topic for _, channel, _ in make_reader(stream).iter_messages())
    assert topics == {"/points": 3, "/depth/image_raw": 3, "/depth/camera_info": 3}
    assert run_upsample("take -o a.mcap") == 1


def test_an_organized_pcd_goes_through_the_grid_model():
    egp3d.PointCloud.from_frame(make_aligned_frame(np.ones((40, 48)))).save("scene.pcd", organized=True)
    assert run_upsample("scene.pcd -o a.npz") == 0
    with np.load("a.npz") as arrays:
        assert arrays["mask"].shape == (80, 96)
        np.testing.assert_allclose(arrays["points"][:, 2], 1, atol=0.002)


def test_npy_is_a_depth_image_with_frame_options_and_refused_without(capsys):
    np.save("depth.npy", make_small_frame().depth)
    assert run_upsample("depth.npy -o a.ply") == 1
    assert "For a depth image, add --color" in capsys.readouterr().err
    assert run_upsample("depth.npy -o a.ply --color take/0/color.png --depth-unit 1 --rig take/0/frame.json") == 0
    assert np.median(egp3d.read_cloud("a.ply").points[:, 2]) == pytest.approx(1.4, abs=0.02)


@pytest.mark.slow
def test_attributes_and_survey_precision_reach_the_output(capsys):
    offsets = np.random.default_rng(0).uniform(0, 1, (300, 3)) * (8000, 20, 0)
    intensity = np.where(offsets[:, 0] < 4000, 10, 900)
    table = [np.arange(300), offsets + np.array([512000, 5412345, 300]), np.tile([0, 0, 1], (300, 1)), intensity]
    np.savetxt("road.txt", np.column_stack(table), "%.3f")
    assert run_upsample("road.txt -o a.ply") == 1
    assert run_upsample("road.txt -o a.ply --columns _,x,y,z,nx,ny,nz,intensity") == 0
    cloud = egp3d.read_cloud("a.ply")
    points = cloud.points + cloud.origin
    assert len(np.unique(points[:, 1].round(3))) > 1000
    assert (cloud.normals == (0, 0, 1)).all()
    assert np.mean(cloud.attributes["intensity"] == np.where(points[:, 0] < 516000, 10, 900)) > 0.98
    capsys.readouterr()
    assert run_upsample("a.ply -o b.xyz --rate 2") == 0
    assert "no columns for normals, intensity" in capsys.readouterr().err


def test_a_file_that_another_run_writes_meanwhile_is_kept(monkeypatch, capsys):
    interrupt_at(monkeypatch, "a.ply", lambda path: path.write_text("other run"))
    assert run_upsample("take/0 -o a.ply") == 1
    assert "already exists" in capsys.readouterr().err
    assert Path("a.ply").read_text() == "other run"


def test_an_interrupted_sequence_resumes_with_the_same_command_only(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        interrupt_at(patch, "2.ply", raise_memory_error)
        assert run_upsample("take -o out") == 1
    assert "Out of memory" in capsys.readouterr().err
    modified_ns = Path("out/0.ply").stat().st_mtime_ns
    assert run_upsample("take -o out --far 1 --resume") == 1
    assert "interrupted run with another input or other options" in capsys.readouterr().err
    assert run_upsample("take -o out") == 0
    assert "2 of 3 files were already written" in capsys.readouterr().err
    assert list_names("out") == ["0.ply", "1.ply", "2.ply"]
    assert Path("out/0.ply").stat().st_mtime_ns == modified_ns
    assert run_upsample("take/2 -o alone.ply") == 0
    assert Path("alone.ply").read_bytes() == Path("out/2.ply").read_bytes()
    assert run_upsample("take -o out") == 1


def test_resume_writes_only_the_missing_files():
    Path("out").mkdir()
    Path("out/1.ply").write_text("kept")
    assert run_upsample("take -o out") == 1
    assert run_upsample("take -o out --resume") == 0
    assert list_names("out") == ["0.ply", "1.ply", "2.ply"] and Path("out/1.ply").read_text() == "kept"


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
        cv2.error("(-4:Insufficient memory) Failed to allocate 8 bytes"),
    ],
)
def test_a_failed_allocation_in_any_library_gets_a_plain_message(error):
    assert format_error(error).startswith("Out of memory.")
