"""Bags from ordinary ROS camera drivers."""

import struct
import tracemalloc

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

import egp3d
from egp3d import Egp3dError, Rig
from egp3d.cli import main
from egp3d.core.raw_frame import RawFrame
from egp3d.errors import AmbiguousSourceError
from egp3d.io.mcap_recording import RecordingWriter
from tests.support.fake_devices import BROWN, make_device_images
from tests.support.ros_bags import STORAGE_FORMATS, open_bag_writer
from tests.support.synthetic_scenes import make_intrinsics, make_translation

LENS = make_intrinsics(64, 48, 70)
DEPTH_MM = make_device_images(0)[0]
DEPTH_M = np.where(DEPTH_MM, DEPTH_MM / 1000, np.nan).astype(np.float32)
COLOR = make_device_images(0)[2][:48, :64]


def get_time_s(index):
    return 100 + index / 30


def write_aligned_frames(bag, frame_count=3, camera="/camera", depth_mm=DEPTH_MM):
    for index in range(frame_count):
        for stream, pixels, encoding in (
            ("aligned_depth_to_color", depth_mm + index, "16UC1"),
            ("color", COLOR, "rgb8"),
        ):
            bag.write_image(f"{camera}/{stream}/image_raw", get_time_s(index), pixels, encoding, f"{camera}_color")
            bag.write_camera_info(f"{camera}/{stream}/camera_info", get_time_s(index), LENS, f"{camera}_color")


def write_unaligned_frame(bag, has_tf=True):
    depth, infrared, color = make_device_images(0)
    if has_tf:
        link_from_depth = make_translation(0.1, 0.2, 0.3)
        link_from_depth[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
        bag.write_transform(99, "base", "link", make_translation(5))
        bag.write_transform(99, "/link", "/depth", link_from_depth)
        bag.write_transform(99, "link", "color", link_from_depth @ np.linalg.inv(BROWN.color_from_depth))
    bag.write_image("/camera/depth/image_raw", 100, depth, "16UC1", "depth")
    bag.write_image("/camera/ir/image_raw", 100, infrared, "mono16", "depth")
    bag.write_camera_info("/camera/depth/camera_info", 100, BROWN.depth, "depth")
    bag.write_image("/camera/color/image_raw", 100.004, color, "rgb8", "color")
    bag.write_camera_info("/camera/color/camera_info", 100.004, BROWN.color, "color")


def read_frames(path, **options):
    with egp3d.open_camera(path, **options) as camera:
        return list(camera)


@pytest.mark.parametrize(
    ("storage_format", "pattern"),
    [("ros1", "take.bag"), ("sqlite3", "take"), ("sqlite3", "take/*.db3"), ("mcap", "take"), ("mcap", "take/*.mcap")],
)
def test_aligned_bag_is_read_in_any_order(tmp_path, storage_format, pattern):
    with open_bag_writer(tmp_path / pattern.partition("/")[0], storage_format) as bag:
        write_aligned_frames(bag, 40)
    with egp3d.open_camera(next(tmp_path.glob(pattern))) as camera:
        assert len(camera) == 40
        for index in (0, 1, 5, 39, 2, 2):
            camera.seek(index)
            frame = camera.read()
            np.testing.assert_allclose(frame.depth[2:], (DEPTH_MM[2:] + index) / 1000, rtol=1e-6)
            assert frame.depth_time_s == pytest.approx(get_time_s(index))
    np.testing.assert_array_equal(frame.color, COLOR)
    assert frame.rig == Rig(LENS, LENS)


@pytest.mark.parametrize("storage_format", STORAGE_FORMATS)
def test_extrinsics_come_from_tf(tmp_path, storage_format):
    path = tmp_path / ("take.bag" if storage_format == "ros1" else "take")
    with open_bag_writer(path, storage_format) as bag:
        write_unaligned_frame(bag)
    (frame,) = read_frames(path)
    np.testing.assert_allclose(frame.rig.color_from_depth, BROWN.color_from_depth, atol=1e-9)
    assert (frame.rig.depth, frame.rig.color) == (BROWN.depth, BROWN.color)
    assert frame.skew_s == pytest.approx(0.004)
    np.testing.assert_array_equal(frame.infrared, make_device_images(0)[1])


def test_missing_tf_is_an_error_unless_rig_is_given(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        write_unaligned_frame(bag, has_tf=False)
    with pytest.raises(Egp3dError, match="tf does not connect the depth frame 'depth' to the colour frame 'color'"):
        read_frames(tmp_path / "a.bag")
    assert read_frames(tmp_path / "a.bag", rig=BROWN)[0].rig == BROWN


def test_missing_camera_info_is_an_error_unless_intrinsics_are_given(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        bag.write_image("/depth", 100, DEPTH_MM, "16UC1")
        bag.write_image("/rgb", 100, COLOR, "rgb8")
    with pytest.raises(Egp3dError, match="has no calibrated camera_info"):
        read_frames(tmp_path / "a.bag")
    (frame,) = read_frames(tmp_path / "a.bag", intrinsics=(70, 70, LENS.cx, LENS.cy), depth_unit_m=0.0001)
    assert frame.rig == Rig(LENS, LENS)
    np.testing.assert_allclose(frame.depth, DEPTH_M / 10, rtol=1e-6)


@pytest.mark.parametrize("has_tf", [True, False])
def test_native_depth_is_preferred_to_aligned_only_with_tf(tmp_path, has_tf):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        write_unaligned_frame(bag, has_tf)
        bag.write_image(
            "/camera/aligned_depth_to_color/image_raw", 100, np.full((96, 128), 900, "u2"), "16UC1", "color"
        )
    (frame,) = read_frames(tmp_path / "a.bag")
    assert frame.rig.registered != has_tf
    assert frame.rig.depth == (BROWN.depth if has_tf else BROWN.color)


def test_two_cameras_are_listed_and_stream_selects_one(tmp_path, capsys):
    path = tmp_path / "a.bag"
    with open_bag_writer(path) as bag:
        write_aligned_frames(bag, 1, "/front")
        write_aligned_frames(bag, 1, "/rear", DEPTH_MM // 2)
    with pytest.raises(AmbiguousSourceError) as raised:
        read_frames(path)
    assert [color_topic for _, color_topic in raised.value.choices] == [
        "/front/color/image_raw",
        "/rear/color/image_raw",
    ]
    for streams in (raised.value.choices[1], ["rear/color/image_raw"], ["/rear/aligned_depth_to_color/image_raw"]):
        assert read_frames(path, streams=streams)[0].depth[9, 9] == pytest.approx(DEPTH_MM[9, 9] // 2 / 1000)
    assert main(["upsample", str(path), "-o", str(tmp_path / "a.ply"), "--stream", "/side"]) == 1
    assert "no image topic /side. The image topics are: /front/" in capsys.readouterr().err


def encode_png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


DEPTH_ENCODERS = {
    "32FC1": lambda bag: bag.write_image("/depth/image", 100, DEPTH_M, "32FC1"),
    "big-endian with padding": lambda bag: bag.write_image(
        "/depth/image", 100, DEPTH_MM.astype(">u2"), "mono16", padding=6
    ),
    "png": lambda bag: bag.write_compressed("/depth/image/compressed", 100, encode_png(DEPTH_MM), "png"),
    "compressedDepth 16UC1": lambda bag: bag.write_compressed(
        "/depth/image/compressedDepth", 100, bytes(12) + encode_png(DEPTH_MM), "16UC1; compressedDepth png"
    ),
    "compressedDepth 32FC1": lambda bag: bag.write_compressed(
        "/depth/image/compressedDepth",
        100,
        struct.pack("<iff", 0, 100_000, -900) + encode_png(np.nan_to_num(100_000 / DEPTH_M - 900).round().astype("u2")),
        "32FC1; compressedDepth",
    ),
}
COLOR_ENCODERS = {
    "bgr8": lambda bag: bag.write_image("/rgb/image", 100, COLOR[..., ::-1], "bgr8"),
    "bgra8": lambda bag: bag.write_image("/rgb/image", 100, cv2.cvtColor(COLOR, cv2.COLOR_RGB2BGRA), "bgra8"),
    "compressed": lambda bag: bag.write_compressed(
        "/rgb/image/compressed", 100, encode_png(COLOR[..., ::-1]), "rgb8; png compressed bgr8"
    ),
}


@pytest.mark.parametrize(
    ("depth_encoding", "color_encoding"),
    [*((name, "bgr8") for name in DEPTH_ENCODERS), ("32FC1", "bgra8"), ("32FC1", "compressed")],
)
def test_encodings_give_the_same_frame(tmp_path, depth_encoding, color_encoding):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        DEPTH_ENCODERS[depth_encoding](bag)
        COLOR_ENCODERS[color_encoding](bag)
        for stream in ("depth", "rgb"):
            bag.write_camera_info(f"/{stream}/camera_info", 100, LENS)
    (frame,) = read_frames(tmp_path / "a.bag")
    np.testing.assert_allclose(frame.depth, DEPTH_M, rtol=1e-4)
    np.testing.assert_array_equal(frame.color, COLOR)


def test_float_depth_in_millimetres_is_refused_unless_unit_is_given(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        bag.write_image("/depth/image", 100, 1000 * DEPTH_M, "32FC1")
        bag.write_image("/rgb/image", 100, COLOR, "rgb8")
    with pytest.raises(Egp3dError, match="unit"):
        read_frames(tmp_path / "a.bag", rig=Rig(LENS, LENS))
    (frame,) = read_frames(tmp_path / "a.bag", rig=Rig(LENS, LENS), depth_unit_m=0.001)
    np.testing.assert_allclose(frame.depth, DEPTH_M, rtol=1e-6)


def test_bayer_mosaic_keeps_red_and_blue_apart(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        bag.write_image("/depth/image", 100, DEPTH_MM, "16UC1")
        bag.write_image("/rgb/image", 100, np.tile(np.uint8([[100, 200], [10, 100]]), (24, 32)), "bayer_grbg8")
    assert read_frames(tmp_path / "a.bag", rig=Rig(LENS, LENS))[0].color[9, 9].tolist() == [200, 100, 10]


def test_rectified_and_binned_images_use_the_matching_intrinsics(tmp_path):
    raw_lens = make_intrinsics(64, 48, 60, distortion=(0.1, 0, 0, 0, 0))
    with open_bag_writer(tmp_path / "a.bag") as bag:
        bag.write_image("/depth/image_rect", 100, DEPTH_MM, "16UC1")
        bag.write_camera_info("/depth/camera_info", 100, raw_lens, rectified_lens=LENS)
        bag.write_image("/rgb/image_raw", 100, COLOR, "rgb8")
        bag.write_camera_info("/rgb/camera_info", 100, raw_lens.upscale(2), binning=2)
    assert read_frames(tmp_path / "a.bag")[0].rig == Rig(LENS, raw_lens)


def test_depth_without_simultaneous_color_is_skipped_and_noted(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        write_aligned_frames(bag, 2)
        bag.write_image("/camera/aligned_depth_to_color/image_raw", 101, DEPTH_MM, "16UC1", "/camera_color")
    with egp3d.open_camera(tmp_path / "a.bag") as camera:
        assert len(camera) == 2 and "1 of 3 depth images" in camera.notes[1]


def test_bag_without_depth_lists_its_topics(tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        bag.write_image("/rgb/image", 100, COLOR, "rgb8")
        bag.write_compressed("/video", 100, b"not an image", "h264")
    with pytest.raises(Egp3dError, match=r"no depth topic. .* are: /rgb/image \(rgb8\), /video \(h264\)"):
        read_frames(tmp_path / "a.bag")


def test_recording_that_another_tool_rewrote_still_opens(tmp_path):
    depth, infrared, color = make_device_images(0)
    raw = RawFrame(depth, 0.0001, color, BROWN, infrared, 1.0, 1.0)
    with RecordingWriter(tmp_path / "a.mcap", "test", simulated=False) as recording:
        for time_s in (1.0, 1.1):
            recording.write(raw._replace(depth_time_s=time_s))
        recording.finish()
    with (tmp_path / "a.mcap").open("rb") as source, (tmp_path / "b.mcap").open("wb") as destination:
        writer, channel_ids = Writer(destination), {}
        writer.start("ros2")
        for schema, channel, message in make_reader(source).iter_messages():
            if channel.topic not in channel_ids:
                schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                channel_ids[channel.topic] = writer.register_channel(channel.topic, "cdr", schema_id)
            writer.add_message(channel_ids[channel.topic], message.log_time, message.data, message.publish_time)
        writer.finish()
    frames = read_frames(tmp_path / "b.mcap")
    assert len(frames) == 2
    np.testing.assert_allclose(frames[1].depth, raw.decode().depth, rtol=1e-6)
    np.testing.assert_allclose(frames[1].rig.color_from_depth, BROWN.color_from_depth, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("storage_format", STORAGE_FORMATS)
def test_memory_does_not_grow_with_the_images_of_a_longer_bag(tmp_path, storage_format):
    depth, color = np.full((240, 320), 1000, np.uint16), np.zeros((240, 320, 3), np.uint8)
    peak_bytes = []
    for frame_count in (15, 150):
        path = tmp_path / (f"{frame_count}.bag" if storage_format == "ros1" else str(frame_count))
        with open_bag_writer(path, storage_format) as bag:
            for index in range(frame_count):
                bag.write_image("/depth/image", get_time_s(index), depth, "16UC1")
                bag.write_image("/rgb/image", get_time_s(index), color, "rgb8")
        tracemalloc.start()
        with egp3d.open_camera(path, intrinsics=(300, 300, 160, 120)) as camera:
            assert sum(1 for _ in camera) == frame_count
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] - peak_bytes[0] < 4 * (depth.nbytes + color.nbytes)
