import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

import egp3d
from egp3d import Egp3dError, Rig
from egp3d.cli import main
from egp3d.core.raw_frame import RawFrame
from egp3d.io.mcap_recording import RecordingReader, RecordingWriter
from egp3d.pipeline.recorder import MAX_QUEUED_FRAMES, Recorder
from tests.support.fake_devices import BROWN, DEPTH_UNIT_M, make_device_images
from tests.support.fake_driver import FakeUsbBus
from tests.support.synthetic_scenes import assert_same_frame, make_intrinsics, make_small_frame, make_translation
from tests.support.waiting import wait_until


def make_raw_frame(number):
    depth, infrared, color = make_device_images(number)
    depth[9, 9] = infrared[9, 9] = color[9, 9] = 1 + number % 250
    return RawFrame(depth, DEPTH_UNIT_M, color, BROWN, infrared, 1 + number / 30, 1.002 + number / 30)


def write_recording(path, frames):
    with RecordingWriter(path, "test", simulated=True) as writer:
        for frame in frames:
            writer.write(frame)
        writer.finish()
    return path


@given(
    depth=arrays(np.uint16, (3, 4)) | arrays(np.float32, (3, 4), elements=st.floats(0, 50, width=32)),
    infrared=st.none() | arrays(np.uint16, (3, 4)),
    color=arrays(np.uint8, (5, 6, 3)),
    times=st.tuples(*[st.none() | st.floats(0, 2e9)] * 2),
)
def test_recording_round_trip_is_exact(tmp_path_factory, depth, infrared, color, times):
    rig = Rig(
        make_intrinsics(4, 3, lens="fisheye", distortion=(0.1, 0, 0, 0)),
        make_intrinsics(6, 5, distortion=(0.1,) * 8),
        make_translation(0.03),
    )
    raw = RawFrame(depth, DEPTH_UNIT_M if depth.dtype == np.uint16 else None, color, rig, infrared, *times)
    path = write_recording(tmp_path_factory.mktemp("takes") / "恐龙 é.mcap", [raw])
    assert_same_frame(egp3d.open_camera(path).read(), raw.decode())


def test_recording_holds_standard_ros_messages_and_original_jpeg(tmp_path):
    jpeg = cv2.imencode(".jpg", make_device_images(0)[2])[1].tobytes()
    path = write_recording(tmp_path / "a.mcap", [make_raw_frame(0)._replace(color=jpeg, depth_unit_m=0.001)])
    assert RecordingReader(path)[0].color == jpeg
    with path.open("rb") as stream:
        reader = make_reader(stream, validate_crcs=True, decoder_factories=[DecoderFactory()])
        actual = {channel.topic: message for _, channel, _, message in reader.iter_decoded_messages()}
    assert bytes(actual["/color/image_raw/compressed"].data) == jpeg
    assert (actual["/depth/image_raw"].encoding, bytes(actual["/depth/image_raw"].data)) == (
        "16UC1",
        make_raw_frame(0).depth.tobytes(),
    )
    assert (actual["/color/camera_info"].k[0], actual["/color/camera_info"].distortion_model) == (110, "plumb_bob")
    at, turn = (getattr(actual["/tf"].transforms[0].transform, part) for part in ("translation", "rotation"))
    depth_from_color = make_translation(at.x, at.y, at.z)
    depth_from_color[:3, :3] = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).as_matrix()
    np.testing.assert_allclose(BROWN.color_from_depth @ depth_from_color, np.eye(4), atol=1e-9)


@pytest.mark.parametrize("unit_m", [0.0001, 0.00025, 0.0009999, 0.01])
def test_depth_in_another_unit_is_stored_in_metres_without_loss(tmp_path, unit_m):
    depth = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    rig = Rig(make_intrinsics(256, 256, 200), BROWN.color)
    path = write_recording(tmp_path / "a.mcap", [RawFrame(depth, unit_m, make_device_images(0)[2], rig)])
    np.testing.assert_array_equal(RecordingReader(path)[0].depth, depth)
    with path.open("rb") as stream:
        reader = make_reader(stream, decoder_factories=[DecoderFactory()])
        (image,) = (each.decoded_message for each in reader.iter_decoded_messages("/depth/image_raw"))
    assert image.encoding == "32FC1"
    np.testing.assert_allclose(np.frombuffer(image.data, "<f4"), [np.nan, *depth.ravel()[1:] * unit_m], rtol=1e-6)


def test_damaged_last_frame_of_finished_recording_is_reported(tmp_path):
    path = write_recording(tmp_path / "a.mcap", map(make_raw_frame, range(5)))
    data = bytearray(path.read_bytes())
    data[len(data) * 9 // 10] ^= 0xFF
    path.write_bytes(data)
    replay = egp3d.open_camera(path)
    assert len(list(replay)) == 4
    assert replay.notes == ["The end of the recording is damaged: 1 of 5 frames left out."]


@given(st.floats(0, 1), st.booleans())
def test_truncated_recording_opens_up_to_last_complete_frame(tmp_path_factory, fraction, zero_filled):
    directory, ends = tmp_path_factory.mktemp("cut"), []
    with RecordingWriter(directory / "a.mcap", "test", simulated=True) as writer:
        for number in range(4):
            writer.write(make_raw_frame(number))
            ends.append((directory / "a.mcap").stat().st_size)
    data = (directory / "a.mcap").read_bytes()
    cut = ends[0] + int(fraction * (len(data) - ends[0]))
    (directory / "b.mcap").write_bytes(data[:cut] + bytes(60_000 * zero_filled))
    replay = egp3d.open_camera(directory / "b.mcap")
    whole = sum(end <= cut for end in ends)
    assert whole <= len(replay) <= whole + 1 and "cut short" in replay.notes[-1]
    for number, frame in enumerate(replay):
        assert_same_frame(frame, make_raw_frame(number).decode())


@pytest.mark.parametrize("new_time_s", [0.0, 1.8e9], ids=["reset", "jump to host time"])
def test_log_times_keep_frame_rate_when_camera_clock_changes(tmp_path, new_time_s):
    times_s = [500 + index / 30 for index in range(3)] + [new_time_s + index / 30 for index in range(3)]
    path = write_recording(tmp_path / "a.mcap", [make_raw_frame(0)._replace(depth_time_s=time_s) for time_s in times_s])
    with path.open("rb") as stream:
        log_times_ns = [message.log_time for *_, message in make_reader(stream).iter_messages("/depth/image_raw")]
    intervals_s = np.diff(log_times_ns) / 1e9
    np.testing.assert_allclose(intervals_s[[0, 1, 3, 4]], 1 / 30, atol=1e-5)
    assert 0.033 < intervals_s[2] < 60
    assert [frame.depth_time_s for frame in egp3d.open_camera(path)] == times_s


@pytest.mark.slow
def test_recording_of_killed_process_opens(tmp_path):
    path = tmp_path / "a.mcap"
    with subprocess.Popen([sys.executable, "-m", "egp3d", "record", "demo", "-o", path]) as child:
        wait_until(lambda: path.exists() and path.stat().st_size > 3_000_000)
        child.kill()
    replay = egp3d.open_camera(path)
    assert len(replay) >= 4 and replay.simulated
    assert [frame.depth_time_s for frame in replay] == [number / 30 for number in range(len(replay))]


def test_recorder_writes_or_counts_every_frame_on_slow_disk(tmp_path, monkeypatch):
    """The disk takes one frame for every three: 100 ms against 30 frames a second."""
    write_permits, write = threading.Semaphore(0), RecordingWriter.write
    monkeypatch.setattr(
        RecordingWriter, "write", lambda *arguments: write_permits.acquire(timeout=60) and write(*arguments)
    )
    recorder = Recorder(tmp_path / "a.mcap", FakeUsbBus().open())
    for number in range(300):
        recorder.put_frame(make_raw_frame(number))
        if number % 3 == 2:
            write_permits.release()
            wait_until(lambda: recorder.get_stats().written == number // 3 + 1)  # noqa: B023
        assert number + 1 - sum(recorder.get_stats()[:2]) <= MAX_QUEUED_FRAMES
    write_permits.release(MAX_QUEUED_FRAMES)
    stats, take = recorder.finish(), RecordingReader(tmp_path / "a.mcap")
    assert stats.written + stats.dropped == 300 and stats.dropped > 100
    assert (len(take), take.dropped, take.finished) == (stats.written, stats.dropped, True)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the file size with setrlimit")
def test_recorder_reports_full_disk_and_keeps_earlier_frames(tmp_path):
    import resource

    before, recorder = resource.getrlimit(resource.RLIMIT_FSIZE), Recorder(tmp_path / "a.mcap", FakeUsbBus().open())
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, before[1]))
    try:
        for number in range(20):
            recorder.put_frame(make_raw_frame(number))
        stats = recorder.finish()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert f"first {stats.written} frames are safe" in str(stats.error)
    assert stats.written >= 4 and stats.written + stats.dropped == 20
    replay = egp3d.open_camera(tmp_path / "a.mcap")
    for number in range(stats.written):
        assert_same_frame(replay.read(), make_raw_frame(number).decode())


def test_record_never_overwrites_and_open_rejects_invalid_files(tmp_path):
    path = write_recording(tmp_path / "a.mcap", [make_raw_frame(0)])
    assert main(["record", "demo", "-o", str(path), "--frames", "1"]) == 1
    assert_same_frame(egp3d.open_camera(path).read(), make_raw_frame(0).decode())
    for name, cause in (
        ("b.mcap", "not an MCAP file"),
        ("b.bag", "not a whole ROS bag"),
        ("b.db3", "not a whole ROS bag"),
    ):
        (tmp_path / name).write_text("something else")
        with pytest.raises(Egp3dError, match=cause):
            egp3d.open_camera(tmp_path / name)


def write_realsense_recording(path, count):
    import pyrealsense2 as rs

    from tests.support.fake_realsense import SoftwareCamera

    device, frames = SoftwareCamera(BROWN, DEPTH_UNIT_M), rs.frame_queue(1)
    recorder = rs.recorder(str(path), device.device)
    for sensor in recorder.query_sensors():
        sensor.open(sensor.get_stream_profiles())
        sensor.start(frames)
    for number in range(count):
        raw = make_raw_frame(number)
        device.push(raw.depth, raw.infrared, raw.color, raw.depth_time_s)
        time.sleep(0.01)  # the SDK's recorder drops what comes faster than it can write
    for sensor in recorder.query_sensors():
        sensor.stop()
        sensor.close()
    return path


@pytest.mark.parametrize("variant", ["mcap", "db3"])
@pytest.mark.slow
def test_replay_gives_slow_reader_every_frame_twice(tmp_path, variant):
    path = tmp_path / f"a.{variant}"
    write_recording(path, map(make_raw_frame, range(100))) if variant == "mcap" else write_realsense_recording(
        path, 100
    )
    with egp3d.open_camera(path) as replay:
        assert len(replay) == 100
        for _ in range(2):
            replay.seek(0)
            for number, frame in enumerate(replay):
                time.sleep(0.05 * (number % 25 == 0))
                expected = make_raw_frame(number).decode()
                for stream in ("depth", "infrared", "color"):
                    np.testing.assert_array_equal(getattr(frame, stream), getattr(expected, stream))
            assert number == 99
        np.testing.assert_allclose(frame.rig.color_from_depth, BROWN.color_from_depth, atol=1e-5)


@pytest.mark.slow
def test_record_command_output_can_be_upsampled(tmp_path, capsys):
    assert main(["record", "demo", "-o", str(tmp_path / "a.mcap"), "--frames", "3"]) == 0
    assert "Wrote 3 simulated frames" in capsys.readouterr().out
    assert main(["upsample", str(tmp_path / "a.mcap"), "-o", str(tmp_path / "out")]) == 0
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["000000.ply", "000001.ply", "000002.ply"]


@pytest.mark.slow
def test_devices_command_lists_sdks_and_install_hints(capsys):
    assert main(["devices"]) == 0
    report = capsys.readouterr().out
    assert all(
        words in report for words in ("demo", "RealSense: pyrealsense2", "Orbbec: pyorbbecsdk", "Install ViduSdk")
    )


def test_raw_frame_from_frame_is_lossless():
    raw = RawFrame.from_frame(make_small_frame())
    assert raw.depth.dtype == np.uint16
    assert_same_frame(raw.decode(), make_small_frame())
