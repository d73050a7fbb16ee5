"""Directories of depth and color images, in the layouts of public datasets."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import egp3d
from egp3d import Egp3dError, Rig
from egp3d.errors import AmbiguousSourceError
from tests.support.synthetic_scenes import make_intrinsics, make_small_frame

LENS = make_intrinsics(64, 48, 70)
PINHOLE = (LENS.fx, LENS.fy, LENS.cx, LENS.cy)
MATRIX = np.array([[LENS.fx, 0, LENS.cx], [0, LENS.fy, LENS.cy], [0, 0, 1]])


def save_pair(depth_path, color_path, value, color_scale=1):
    """Save depth of `value` steps, and a gray color image of `value` modulo 256."""
    depth = np.full((48, 64), value, np.uint16)
    color = np.full((48 * color_scale, 64 * color_scale, 3), value % 256, np.uint8)
    for path, pixels in ((depth_path, depth), (color_path, color)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def read_values(path, **options):
    """Return each frame's (depth in mm, gray level)."""
    with egp3d.open_camera(path, **options) as camera:
        return [(round(1000 * frame.depth[0, 0]), int(frame.color[0, 0, 0])) for frame in camera]


@pytest.mark.parametrize(
    ("depth_name", "color_name"),
    [
        ("depth/{:05}.png", "color/{:05}.jpg"),
        ("Depth/{}.PNG", "RGB/{:03}.png"),
        ("depth_images/depth_{}.png", "image/rgb_{}.png"),
        ("frame-{:06}.depth.png", "frame-{:06}.color.png"),
        ("depth{:06}.png", "frame{:06}.jpg"),
        ("{:06}-depth.png", "{:06}-color.png"),
    ],
)
def test_images_are_paired_by_number_in_natural_order(tmp_path, depth_name, color_name):
    for number in (10, 2, 3):
        save_pair(tmp_path / depth_name.format(number), tmp_path / color_name.format(number), 1024 + number)
    (tmp_path / color_name.format(3)).unlink()
    Image.new("L", (64, 48)).save(tmp_path / "000002-label.png")
    assert read_values(tmp_path, intrinsics=PINHOLE, depth_unit_m=0.001) == [(1026, 2), (1034, 10)]
    assert "1 of 3 depth images" in egp3d.open_camera(tmp_path, intrinsics=PINHOLE, depth_unit_m=0.001).notes[0]


@pytest.mark.parametrize("name_format", ["{:.6f}", "{:.0f}000000"], ids=["seconds", "nanoseconds"])
def test_images_are_paired_by_timestamps_in_their_names(tmp_path, name_format):
    scale = 1 if "6f" in name_format else 1000
    for index in range(3):
        depth_name, color_name = (name_format.format(scale * (1.7e9 + index / 30 + skew)) for skew in (0, 0.004))
        save_pair(tmp_path / f"depth/{depth_name}.png", tmp_path / f"rgb/{color_name}.png", 1024 + index)
    min((tmp_path / "rgb").iterdir()).unlink()
    assert read_values(tmp_path, intrinsics=PINHOLE, depth_unit_m=0.001) == [(1025, 1), (1026, 2)]


@pytest.mark.parametrize(("extra_keys", "depth_mm"), [({}, 1024), ({"depth_scale": 4000}, 256)])
def test_open3d_directory_opens_without_options(tmp_path, extra_keys, depth_mm):
    save_pair(tmp_path / "depth/00000.png", tmp_path / "color/00000.jpg", 1024, color_scale=2)
    calibration = {"width": 64, "height": 48, "intrinsic_matrix": MATRIX.T.ravel().tolist(), **extra_keys}
    (tmp_path / "intrinsic.json").write_text(json.dumps(calibration))
    assert read_values(tmp_path) == [(depth_mm, 0)]
    assert egp3d.open_camera(tmp_path).read().rig == Rig(LENS, LENS.upscale(2))


def test_scannet_directory_has_intrinsics_for_each_camera(tmp_path):
    save_pair(tmp_path / "depth/0.png", tmp_path / "color/0.jpg", 1024, color_scale=2)
    (tmp_path / "intrinsic").mkdir()
    color_lens = replace(LENS.upscale(2), fx=141)
    for name, lens in (("depth", LENS), ("color", color_lens)):
        matrix = np.eye(4)
        matrix[[0, 1, 0, 1], [0, 1, 2, 2]] = lens.fx, lens.fy, lens.cx, lens.cy
        np.savetxt(tmp_path / f"intrinsic/intrinsic_{name}.txt", matrix)
        np.savetxt(tmp_path / f"intrinsic/extrinsic_{name}.txt", np.eye(4))
    assert read_values(tmp_path) == [(1024, 0)]
    assert egp3d.open_camera(tmp_path).read().rig == Rig(LENS, color_lens)


@pytest.mark.parametrize(("title", "separator"), [("", "\t "), ("\ufeffCamera matrix\n", ","), ("# K\n\n", ";")])
def test_3dmatch_sequence_uses_intrinsics_of_its_scene(tmp_path, title, separator):
    sequence = tmp_path / "seq-01"
    save_pair(sequence / "frame-000000.depth.png", sequence / "frame-000000.color.png", 1024)
    with pytest.raises(Egp3dError, match="has no intrinsics"):
        read_values(sequence)
    assert read_values(sequence, intrinsics=PINHOLE) == [(1024, 0)]  # 7-Scenes has no file
    rows = "\r\n".join(separator.join(map(str, row)) for row in MATRIX)
    (tmp_path / "camera-intrinsics.txt").write_bytes((title + rows).encode())
    assert egp3d.open_camera(sequence).read().rig == Rig(LENS, LENS)


def test_transposed_matrix_and_unknown_unit_are_refused(tmp_path):
    save_pair(tmp_path / "depth/0.png", tmp_path / "rgb/0.png", 1024)
    np.savetxt(tmp_path / "intrinsics.txt", MATRIX.T)
    with pytest.raises(Egp3dError, match="third row is 0 0 1"):
        read_values(tmp_path)
    np.savetxt(tmp_path / "intrinsics.txt", MATRIX)
    with pytest.raises(Egp3dError, match="What unit"):
        read_values(tmp_path)
    assert read_values(tmp_path, depth_unit_m=0.002) == [(2048, 0)]


def test_several_depth_directories_are_listed_and_stream_selects_one(tmp_path):
    for name, value in (("depth", 1024), ("depth_filtered", 2048)):
        save_pair(tmp_path / name / "0.png", tmp_path / "rgb/0.png", value)
    with pytest.raises(AmbiguousSourceError, match="--stream depth_filtered --stream rgb"):
        read_values(tmp_path)
    assert read_values(tmp_path, streams=["depth_filtered"], intrinsics=PINHOLE, depth_unit_m=0.001) == [(2048, 0)]


def write_tum_directory(directory, title="", separator=" ", line_end="\n"):
    for number in range(3):
        save_pair(directory / f"depth/{number}.png", directory / f"rgb/{number}.png", 5000 + 5 * number)
    for name, times_s in (("depth", {0: 10.0, 1: 10.033, 2: 10.066}), ("rgb", {2: 10.07, 0: 10.004})):
        lines = "".join(f"{time_s}{separator}{name}/{number}.png{line_end}" for number, time_s in times_s.items())
        (directory / f"{name}.txt").write_bytes((title + lines).encode())
    return directory


@pytest.mark.parametrize(
    "text_style", [("# depth maps\n", " ", "\n"), ("\ufefftimestamp,file\r\n\r\n", ",", "\r\n"), ("", "\t", " \n\n")]
)
def test_tum_images_are_paired_by_time(tmp_path, text_style):
    directory = write_tum_directory(tmp_path / "rgbd_dataset_freiburg1_xyz", *text_style)
    for path in directory.glob("*/*.png"):
        with Image.open(path) as image:
            image.resize((640, 480), Image.Resampling.NEAREST).save(path)
    assert read_values(directory) == [(1000, 136), (1002, 146)]
    camera = egp3d.open_camera(directory)
    frame = camera.read()
    assert (frame.rig.depth.fx, frame.skew_s) == pytest.approx((517.3, 0.004))
    assert "1 of 3 depth images" in camera.notes[0]
    with pytest.raises(Egp3dError, match="hold no intrinsics"):
        egp3d.open_camera(directory.rename(tmp_path / "mine"))


def test_tum_directory_uses_unit_from_rig_file_or_option(tmp_path):
    write_tum_directory(tmp_path)
    egp3d.write_rig(Rig(LENS, LENS), tmp_path / "rig.json")
    assert read_values(tmp_path)[0] == (1000, 136)
    assert "1/5000 m" in egp3d.open_camera(tmp_path).notes[1]
    egp3d.write_rig(Rig(LENS, LENS), tmp_path / "rig.json", {"depth_unit_m": 0.001}, overwrite=True)
    assert read_values(tmp_path)[0] == (5000, 136)
    assert read_values(tmp_path, depth_unit_m=0.0001)[0] == (500, 136)


def write_bop_sensor(directory, suffix="", color_name="rgb", value=5000):
    cameras = {}
    for number in (10, 2):
        name = f"{number:06}.png"
        save_pair(directory / f"depth{suffix}" / name, directory / f"{color_name}{suffix}" / name, value)
        cameras[str(number)] = {"cam_K": [70 + number, 0, 31, 0, 70, 23, 0, 0, 1], "depth_scale": number / 10}
    (directory / f"scene_camera{suffix}.json").write_text(json.dumps(cameras))


def test_bop_scene_uses_camera_and_scale_of_each_image(tmp_path):
    write_bop_sensor(tmp_path)
    actual = [(frame.depth[0, 0], frame.rig.depth.fx, frame.rig.depth.cy) for frame in egp3d.open_camera(tmp_path)]
    np.testing.assert_allclose(actual, [(1, 72, 23), (5, 80, 23)], rtol=1e-6)


def test_bop_scene_with_several_sensors_lists_them(tmp_path):
    write_bop_sensor(tmp_path, "_realsense")
    (tmp_path / "scene_camera_cam1.json").write_text("{}")  # a sensor without depth is no choice
    assert read_values(tmp_path) == [(1000, 136), (5000, 136)]
    write_bop_sensor(tmp_path, "_xyz", "gray", 2500)
    with pytest.raises(AmbiguousSourceError, match="--stream realsense; --stream xyz"):
        read_values(tmp_path)
    assert read_values(tmp_path, streams=["xyz"]) == [(500, 196), (2500, 196)]


def test_rig_applies_to_every_frame_whatever_its_own(tmp_path):
    frame = make_small_frame()
    for index in range(3):
        stored_rig = replace(frame.rig, depth=replace(frame.rig.depth, fx=frame.rig.depth.fx + index))
        egp3d.write_frame(frame.with_rig(stored_rig), tmp_path / str(index))
    rig = replace(frame.rig, depth_offset_m=0.1)
    frames = list(egp3d.open_camera(tmp_path, rig=rig))
    assert [each.rig for each in frames] == [rig] * 3
    np.testing.assert_allclose([each.depth for each in frames], [frame.depth + 0.1] * 3, atol=1e-6)
    camera = egp3d.open_camera(tmp_path)
    camera.read()
    camera.calibration.apply(rig)
    assert [each.rig for each in camera] == [rig] * 2


def test_stray_depth_image_does_not_hide_frame_directories(tmp_path):
    egp3d.write_frame(make_small_frame(), tmp_path / "first")
    save_pair(tmp_path / "first-depth.png", tmp_path / "first-color.png", 1024)
    assert egp3d.open_camera(tmp_path).read().rig == make_small_frame().rig


def test_option_that_a_source_does_not_take_is_refused(tmp_path):
    egp3d.write_frame(make_small_frame(), tmp_path / "frame")
    for source in (tmp_path / "frame", "demo"):
        with pytest.raises(Egp3dError, match="--depth-unit does not apply"):
            egp3d.open_camera(source, depth_unit_m=0.001)
