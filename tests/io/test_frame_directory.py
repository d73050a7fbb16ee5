import json
from dataclasses import replace

import cv2
import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import egp3d
from egp3d import Egp3dError, Frame, PointCloud, Rig, read_pair, write_frame
from egp3d.io.frame_directory import read_frame
from tests.support.synthetic_scenes import (
    assert_same_frame,
    make_aligned_frame,
    make_intrinsics,
    make_small_frame,
    make_translation,
)


@pytest.fixture
def directory(tmp_path):
    write_frame(make_small_frame(), tmp_path / "frame")
    return tmp_path / "frame"


def edit_json(directory, change):
    metadata = json.loads((directory / "frame.json").read_text())
    change(metadata)
    (directory / "frame.json").write_text(json.dumps(metadata))


@given(
    raw=arrays(np.uint16, (3, 4)),
    infrared=st.none() | arrays(np.uint16, (3, 4)),
    color=arrays(np.uint8, (5, 6, 3)),
    unit=st.floats(1e-5, 1e-2),
    time=st.none() | st.floats(0, 2e9),
)
def test_frames_round_trip_exactly(tmp_path_factory, raw, infrared, color, unit, time):
    rig = Rig(
        make_intrinsics(4, 3, lens="fisheye", distortion=(0.1, 0, 0, 0)),
        make_intrinsics(6, 5, distortion=(0.1,) * 8),
        make_translation(0.03),
    )
    frame = Frame.from_raw(raw, unit, color, rig, infrared=infrared, depth_time_s=time, color_time_s=time)
    path = tmp_path_factory.mktemp("frames") / "テスト é" / "恐龙 01"
    write_frame(frame, path)
    assert_same_frame(egp3d.open_camera(path).read(), frame)


@pytest.mark.parametrize(("unit", "metres"), [(0.001, 3.0), (0.00025, 0.75), (0.0001, 0.3)])
def test_depth_follows_its_unit_also_after_saving(tmp_path, unit, metres):
    frame = Frame.from_raw(
        np.full((4, 4), 3000, np.uint16),
        unit,
        np.zeros((4, 4, 3), np.uint8),
        Rig(make_intrinsics(4, 4), make_intrinsics(4, 4)),
    )
    write_frame(frame, tmp_path / "a")
    for each in (frame, read_frame(tmp_path / "a")):
        np.testing.assert_allclose(PointCloud.from_frame(each).points[:, 2], metres, rtol=1e-6)


def test_without_a_unit_the_user_is_asked(directory):
    edit_json(directory, lambda metadata: metadata.pop("depth_unit_m"))
    with pytest.raises(Egp3dError, match=r"What is the depth unit\?"):
        read_frame(directory)


def test_far_depth_without_a_unit_is_not_clipped(tmp_path):
    write_frame(make_aligned_frame([[0.5, 40.0]]), tmp_path / "a")
    np.testing.assert_allclose(read_frame(tmp_path / "a").depth, [[0.5, 40]], atol=0.0004)


def test_large_colour_adds_no_points_and_is_saved_whole(tmp_path):
    rig = Rig(make_intrinsics(640, 576, 504), make_intrinsics(3840, 2160, 1800), make_translation(-0.032))
    frame = Frame(np.ones((576, 640)), np.full((2160, 3840, 3), 90, np.uint8), rig)
    assert len(PointCloud.from_frame(frame)) == 368_640
    write_frame(frame, tmp_path / "a")
    assert read_frame(tmp_path / "a").color.shape == (2160, 3840, 3)


def test_a_capture_is_never_overwritten(directory):
    with pytest.raises(Egp3dError, match="already exists"):
        write_frame(make_small_frame(seed=1), directory)
    assert_same_frame(read_frame(directory), make_small_frame())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_directory_as_windows_saves_it_reads_the_same(directory, encoding):
    text = (
        (directory / "frame.json").read_text().replace('"fx"', '"FX"').replace("brown", "Brown").replace("\n", "\r\n")
    )
    (directory / "frame.json").write_text(text, encoding)
    with Image.open(directory / "color.png") as image:
        image.convert("RGBA").save(directory / "color.png")
    for old, new in (("frame.json", "Frame.JSON"), ("depth.png", "DEPTH.PNG"), ("color.png", "Colour.png")):
        (directory / old).rename(directory / new)
    (directory / "Thumbs.db").touch()
    assert_same_frame(egp3d.open_camera(directory).read(), make_small_frame())


def test_exif_orientation_does_not_turn_the_colour_image(directory):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(make_small_frame().color).save(directory / "color.jpg", exif=exif)
    (directory / "color.png").unlink()
    assert read_frame(directory).color.shape == (64, 96, 3)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "color.png").unlink(), "no color.png or color.jpg"),
        (lambda f: (f / "color.jpg").touch(), "Both color.jpg and color.png"),
        (lambda f: truncate(f / "depth.png"), "depth.png: This is not an image, or it is damaged"),
        (lambda f: truncate(f / "frame.json"), "frame.json: This is not valid JSON"),
        (lambda f: (f / "frame.json").write_text("[" * 100_000), "not valid JSON"),
        (lambda f: Image.new("L", (48, 40)).save(f / "depth.png"), "not raw depth"),
        (lambda f: Image.new("I;16", (96, 80)).save(f / "depth.png"), "96x80, but its intrinsics are for 48x40"),
        (lambda f: Image.new("1", (9000, 9000)).save(f / "color.png"), "over the limit"),
        (lambda f: edit_json(f, lambda m: m.update(format=2)), "format 2.*Upgrade"),
        (lambda f: edit_json(f, lambda m: m.update(depth_unit_m=1000)), "fits no sensor"),
        (lambda f: edit_json(f, lambda m: m["depth"].update(cx=0, cy=0)), "transposed"),
        (lambda f: edit_json(f, lambda m: m["depth"].update(cx=47.5, cy=31.5)), "belongs to the 96x64 colour"),
        (lambda f: edit_json(f, lambda m: m["depth"].pop("fx")), '"depth" camera has no fx'),
        (lambda f: edit_json(f, lambda m: m["color"].update(cx="47,5")), "cx must be a finite number"),
        (lambda f: edit_json(f, lambda m: m["depth"].update(width=10**6)), "over the limit"),
        (lambda f: edit_json(f, lambda m: m["color_from_depth"][1].pop()), "color_from_depth must be a matrix"),
    ],
)
def test_a_bad_directory_is_refused_with_its_cause(directory, damage, cause):
    damage(directory)
    with pytest.raises(Egp3dError, match=cause):
        egp3d.open_camera(directory).read()


def test_a_sequence_plays_in_natural_order_and_can_seek(tmp_path):
    for number in (10, 2, 1):
        write_frame(replace(make_small_frame(), depth_time_s=number), tmp_path / f"frame{number}")
    (tmp_path / "notes").mkdir()
    with egp3d.open_camera(tmp_path) as sequence:
        assert [frame.depth_time_s for frame in sequence] == [1, 2, 10]
        with pytest.raises(EOFError):
            sequence.read()
        sequence.seek(1)
        assert sequence.read().depth_time_s == 2


def test_a_file_of_a_frame_directory_opens_that_frame(directory):
    assert_same_frame(egp3d.open_camera(directory / "depth.png").read(), make_small_frame())


@pytest.mark.parametrize("unit", [0.001, 0.00025, float(np.float32(0.001)), 1 / 8192, 0.000124987])
def test_the_value_65535_is_a_hole(unit):
    frame = make_small_frame()
    raw = np.full(frame.depth.shape, 65534, np.uint16)
    raw[0, 0] = 65535
    assert np.isnan(Frame.from_raw(raw, unit, frame.color, frame.rig).depth).sum() == 1


@given(st.floats(7, 60, width=32))
def test_the_farthest_pixel_of_a_frame_from_0_4_0_stays(max_depth_m):
    frame = make_small_frame()
    raw = np.full(frame.depth.shape, 65535, np.uint16)
    depth = Frame.from_raw(raw, max_depth_m / 65535, frame.color, frame.rig).depth
    np.testing.assert_allclose(depth, max_depth_m, rtol=1e-6)


def write_depth_file(path, depth_mm):
    """Write `depth_mm` in the format that the name of `path` describes, and return its unit."""
    height, width = depth_mm.shape
    depth_m = depth_mm / 1000
    match path.name:
        case "binary.pgm":
            path.write_bytes(b"P5\n%d %d\n4095\n" % (width, height) + depth_mm.astype(">u2").tobytes())
        case "ascii.pgm":
            np.savetxt(path, depth_mm, "%d", header=f"P2\n# comment\n{width} {height}\n4095", comments="")
        case "uint16.tif":
            Image.fromarray(depth_mm).save(path, compression="tiff_lzw")
        case "mm.npy":
            np.save(path, depth_mm[..., None])
        case "shot_Depth.raw":
            depth_mm.tofile(path)
            metadata = f"Frame Info: \nType,Depth\nFormat,Z16\nResolution x,{width}\nResolution y,{height}\n\nFx,60\n"
            path.with_name("shot_Depth_metadata.csv").write_text(metadata)
        case "float32.tiff" | "float64.tiff":
            cv2.imwrite(path, depth_m.astype(path.stem))
            return 1
        case "m.npy":
            np.save(path, np.where(depth_mm, depth_m, np.inf))
            return 1
        case "Z.exr" | "Y.exr" | "RGB.exr":
            pixels = np.dstack([depth_m] * 3) if path.stem == "RGB" else depth_m
            OpenEXR.File({}, {path.stem: pixels.astype(np.float32)}).write(str(path))
            return 1
    return 0.001


@pytest.fixture
def color_path(tmp_path):
    Image.new("RGB", (96, 80)).save(tmp_path / "c.png")
    return tmp_path / "c.png"


DEPTH_MM = np.arange(40 * 48, dtype=np.uint16).reshape(40, 48)
DEPTH_FILES = ["binary.pgm", "ascii.pgm", "uint16.tif", "mm.npy", "shot_Depth.raw", "float32.tiff", "float64.tiff"]
DEPTH_FILES += ["m.npy", "Z.exr", "Y.exr", "RGB.exr"]
INTRINSICS = (60, 60, 23.5, 19.5)


@pytest.mark.parametrize("name", DEPTH_FILES)
def test_every_depth_format_gives_the_same_metres(tmp_path, color_path, name):
    unit = write_depth_file(tmp_path / name, DEPTH_MM)
    with egp3d.open_camera(tmp_path / name, color=color_path, depth_unit_m=unit, intrinsics=INTRINSICS) as camera:
        np.testing.assert_allclose(camera.read().depth, np.where(DEPTH_MM, DEPTH_MM / 1000, np.nan), rtol=1e-6)


@pytest.mark.parametrize("name", DEPTH_FILES)
def test_a_truncated_depth_file_is_refused(tmp_path, color_path, name):
    unit = write_depth_file(tmp_path / name, DEPTH_MM)
    truncate(tmp_path / name)
    with pytest.raises(Egp3dError, match=name):
        read_pair(tmp_path / name, color_path, unit, INTRINSICS)


def test_float_depth_in_the_wrong_unit_is_refused(tmp_path, color_path):
    write_depth_file(tmp_path / "m.npy", DEPTH_MM)
    with pytest.raises(Egp3dError, match=r"median depth is 0\.00096 m"):
        read_pair(tmp_path / "m.npy", color_path, 0.001, INTRINSICS)


@pytest.mark.parametrize(
    ("intrinsics", "cause"),
    [
        ((120, 120, 47.5, 39.5), "belongs to the 96x80 colour image.*by 0.5"),
        ((30, 30, 11.5, 9.5), "far from the center"),
        ((60, 60, 0, 0), "far from the center"),
        ((1.25, 1.5, 0.5, 0.5), "focal lengths"),
        ((60, 23.5, 60, 19.5), "focal lengths"),
    ],
)
def test_intrinsics_that_cannot_belong_to_the_image_are_refused(directory, color_path, intrinsics, cause):
    with pytest.raises(Egp3dError, match=cause):
        read_pair(directory / "depth.png", color_path, 0.001, intrinsics)


def test_a_bare_pair_takes_intrinsics_or_a_rig(directory):
    images = directory / "depth.png", directory / "color.png"
    assert_same_frame(read_pair(*images, 0.001, make_small_frame().rig), make_small_frame())
    with pytest.raises(Egp3dError, match="not aligned"):
        read_pair(*images, 0.001, (60, 60, 23.5, 19.5))
    Image.new("RGB", (96, 80)).save(images[1])
    assert read_pair(*images, 0.001, (60, 60, 23.5, 19.5)).rig.color == make_intrinsics(96, 80, 120)
