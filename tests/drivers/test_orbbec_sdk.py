"""The real Orbbec SDK, in its own Python environment. `egp3d devices --install orbbec` prepares it."""

import platform
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import egp3d
from egp3d import Egp3dError, PointCloud, Rig
from egp3d.drivers import orbbec
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.drivers.orbbec_playback import OrbbecPlayback
from egp3d.drivers.subprocess_driver import DriverProcess, get_log_path, open_isolated
from tests.support import orbbec_bag, orbbec_probes
from tests.support.fake_devices import POSE, RIGS
from tests.support.orbbec_bag import make_images, write_bag
from tests.support.synthetic_scenes import make_intrinsics

RIG = RIGS["orbbec"]
FULL_SIZE_RIG = Rig(make_intrinsics(640, 576, 504), make_intrinsics(1920, 1080, 1120), POSE)


@pytest.fixture
def sdk_process(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(Path(orbbec_probes.__file__).parents[2]))
    monkeypatch.chdir(tmp_path_factory.mktemp("working_directory"))
    with closing(DriverProcess(orbbec.SDK)) as process:
        yield process


def stream_bag(path):
    """Open a bag as a live camera, through the SDK's real pipeline."""
    return DeviceCamera(orbbec.SDK, partial(open_isolated, OrbbecPlayback), str(path))


def get_frame_index(raw):
    return int(raw.depth[0, 0]) - 1000


def assert_frame_is_exact(raw, index, rig):
    depth, infrared, color = make_images(index, rig)
    np.testing.assert_array_equal(raw.depth, depth)
    np.testing.assert_array_equal(raw.infrared, infrared)
    assert raw.color == orbbec_bag.encode_jpeg(color)
    assert raw.depth_unit_m == 0.001
    assert raw.color_time_s - raw.depth_time_s == pytest.approx(0.001)


def test_sdk_runs_on_python_3_12_and_has_every_name_the_driver_uses(sdk_process):
    assert sdk_process.call("call_function", platform.python_version).startswith("3.12.")
    assert sdk_process.call("call_function", orbbec_probes.find_unknown_names) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_listing_devices_starts_no_network_discovery_and_writes_no_file(sdk_process):
    ports = sdk_process.call("call_function", orbbec_probes.list_bound_ports)
    assert 5353 not in ports and len(ports) <= 1  # the SDK always binds one idle port; discovery would add mDNS
    assert not list(Path.cwd().iterdir())


@pytest.mark.slow
def test_geometry_agrees_with_sdk(sdk_process, tmp_path):
    path = write_bag(tmp_path / "a.bag", RIG)
    index, sdk_points, sdk_pixels = sdk_process.call("call_function", orbbec_probes.project_with_sdk, str(path))
    with egp3d.open_camera(path) as replay:
        replay.seek(index)
        frame = replay.read()
    points = PointCloud.from_frame(frame, filtered=False).points
    assert np.abs(points - sdk_points).max() < 1e-4
    assert np.abs(frame.rig.project_to_color(points) - sdk_pixels).max() < 0.1
    assert np.abs(RIG.project_to_color(points) - sdk_pixels).max() < 0.1


def test_real_pipeline_streams_exact_frames_in_order(tmp_path):
    with stream_bag(write_bag(tmp_path / "a.bag", RIG, frame_count=150)) as live:
        frames = [live.grab() for _ in range(10)]
        assert [str(mode) for mode in live.modes] == ["64x48+128x96@30"]
    indices = [get_frame_index(raw) for raw in frames]
    assert indices == sorted(set(indices))
    for index, raw in zip(indices, frames, strict=True):
        np.testing.assert_array_equal(raw.depth, make_images(index, RIG)[0])
        assert raw.color == orbbec_bag.encode_jpeg(make_images(index, RIG)[2])


def test_real_pipeline_with_constant_timestamps_uses_host_time(tmp_path):
    def get_device_time_us(stream, time_us):
        return time_us if stream == "infrared" else orbbec_bag.START_US  # infrared paces the playback

    path = write_bag(tmp_path / "a.bag", RIG, frame_count=150, get_device_time_us=get_device_time_us)
    with stream_bag(path) as live:
        frames = [live.read() for _ in range(3)]
        assert "host time is used" in live.notes[0]
    assert len({frame.depth_time_s for frame in frames}) == 3
    assert [frame.skew_s for frame in frames] == [None] * 3


@pytest.mark.slow
def test_replay_gives_30_of_30_full_size_frames_ten_times(tmp_path):
    path = write_bag(tmp_path / "a.bag", FULL_SIZE_RIG)
    for _ in range(10):
        with egp3d.open_camera(path) as replay:
            assert [get_frame_index(replay.grab()) for _ in range(len(replay))] == list(range(30))


@pytest.mark.parametrize("depth_format", ["Y16", "RLE"])
def test_replay_is_exact_in_any_order(tmp_path, depth_format):
    with egp3d.open_camera(write_bag(tmp_path / "a.bag", RIG, depth_format=depth_format)) as replay:
        assert len(replay) == 30
        for index in (29, 0, 1, 17, 9, 10):
            replay.seek(index)
            assert_frame_is_exact(replay.grab(), index, RIG)


def test_replay_pairs_sensors_with_separate_clocks(tmp_path):
    def get_device_time_us(stream, time_us):
        return time_us + (2_000_000 if stream == "color" else 0)

    path = write_bag(tmp_path / "a.bag", RIG, 5, color_format="RGB", get_device_time_us=get_device_time_us)
    with egp3d.open_camera(path) as replay:
        assert [(frame.color[0, 0, 0], frame.skew_s) for frame in replay] == [(index, None) for index in range(5)]


@pytest.mark.slow
def test_replay_reports_damaged_frame_and_continues(tmp_path):
    with egp3d.open_camera(write_bag(tmp_path / "a.bag", RIG, 4, damaged=[0])) as replay:
        with pytest.raises(Egp3dError, match=r"does not deliver color image 1.*orbbec-sdk\.log"):
            replay.read()
        assert_frame_is_exact(replay.grab(), 1, RIG)
    assert "will be dropped" in get_log_path(orbbec.SDK).read_text()


def test_replay_shows_sdk_error(tmp_path):
    with pytest.raises(Egp3dError, match=r"SDK cannot read this \(.*version.*orbbec-sdk\.log"):
        egp3d.open_camera(write_bag(tmp_path / "a.bag", RIG, 1, version=99.0))
