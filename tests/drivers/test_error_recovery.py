"""What a camera does when things go wrong, on a scripted driver."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import egp3d
from egp3d.drivers import device_camera, errors
from egp3d.drivers.pixel_formats import convert_pixels
from egp3d.pipeline.pipeline import Pipeline
from egp3d.processing.synchronization import FrameSynchronizer, match_timestamps
from tests.support.fake_cameras import BlockingModel
from tests.support.fake_driver import FULL_MODE, LIGHT_MODE, FakeUsbBus, make_color_image, make_depth_image
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(device_camera, "TIMEOUT_S", 0.3)
    monkeypatch.setattr(device_camera, "FIRST_TIMEOUT_S", 0.3)


@pytest.fixture
def pipeline():
    pipeline = Pipeline(lambda: BlockingModel(permits=10_000))
    yield pipeline
    assert pipeline.close(60)


def wait_for_frame(pipeline, number):
    return wait_until(
        lambda: (result := pipeline.get_latest_result()) and round(result.frame.depth[0, 0] * 1000) == 800 + number
    )


def test_burst_returns_every_frame_in_order():
    bus = FakeUsbBus()
    bus.queue_frames(range(64))
    assert [round(frame.depth[0, 0] * 1000) for frame in bus.open().burst(64)] == list(range(800, 864))


def test_pipeline_counts_timeout_and_continues(pipeline, monkeypatch):
    monkeypatch.setattr(device_camera, "TIMEOUT_S", 3)
    bus = FakeUsbBus()
    bus.queue_frames(range(10))
    bus.items.put(RuntimeError("Frame didn't arrive within 5000"))
    bus.queue_frames([11])
    pipeline.open(bus.open)
    wait_for_frame(pipeline, 11)
    assert (pipeline.get_status().timeouts, bus.opened) == (1, ["A"])


def test_unplug_fails_burst_and_only_same_serial_resumes():
    bus = FakeUsbBus()
    camera = bus.open()
    camera.set_control("emitter", 0)
    bus.queue_frames(range(5))
    bus.items.put(RuntimeError("Device disconnected. Failed to reconnect"))
    with pytest.raises(errors.Unplugged, match="Plug it back in"):
        camera.burst(10)

    bus.plugged = ["B"]
    bus.queue_frames([40])
    with pytest.raises(errors.Unplugged, match="camera A"):
        camera.read()
    bus.plugged = ["B", "A"]
    assert camera.read().depth[0, 0] == pytest.approx(0.84)
    assert bus.opened == ["A", "A"] and bus.values == {"emitter": 0}


def test_pipeline_waits_for_camera_and_resumes_after_unplug(pipeline):
    bus = FakeUsbBus()
    bus.plugged = []
    pipeline.open(bus.open)
    wait_until(lambda: isinstance(pipeline.get_status().error, errors.Unplugged))
    for number in (1, 2):
        bus.queue_frames([number])
        bus.plugged = ["A"]
        wait_for_frame(pipeline, number)
        bus.plugged = []
        wait_until(lambda: isinstance(pipeline.get_status().error, errors.Unplugged))
    assert bus.opened == ["A", "A"]


def test_usb2_falls_back_to_lighter_mode_and_names_link():
    bus = FakeUsbBus("USB 2.1", refuses={FULL_MODE: "Couldn't resolve requests"})
    camera = bus.open()
    assert camera.mode == LIGHT_MODE and f"USB 2.1, so it runs at {LIGHT_MODE}" in camera.notes[0]
    with pytest.raises(errors.SlowLink) as refused:
        bus.open(FULL_MODE)
    assert "USB 2.1" in str(refused.value) and f"or the mode {LIGHT_MODE}" in str(refused.value)


@pytest.mark.parametrize(
    ("message", "variant", "hint"),
    [
        (
            "xioctl failed: Permission denied",
            errors.AccessDenied,
            "udev rules" if sys.platform == "linux" else "privacy",
        ),
        ("xioctl(VIDIOC_S_FMT) failed, errno=16 Last Error: Device or resource busy", errors.Busy, "Close the other"),
        ("something new", errors.CameraError, "SDK reports: something new"),
    ],
)
def test_sdk_failure_is_translated_with_hint(message, variant, hint):
    with pytest.raises(variant, match=hint) as failure:
        FakeUsbBus(refuses={FULL_MODE: message}).open()
    assert failure.type is variant


def test_separate_framesets_pair_at_5_ms_and_fail_at_200_ms():
    bus = FakeUsbBus()
    camera = bus.open()
    for start, apart in ((1, 0.005), (2, 0.005), (3, 0.2)):
        bus.items.put([make_depth_image(start)])
        bus.items.put([make_color_image(start + apart)])
    assert [frame.skew_s for frame in camera.burst(2)] == pytest.approx([0.005, 0.005])
    with pytest.raises(errors.OutOfSync, match="200 ms apart"):
        camera.burst(1)


def test_invalid_depth_error_names_sdk_and_numpy_versions():
    bus, expected_message = FakeUsbBus(), rf"SDK returns no valid depth \(numpy .*, NumPy {np.__version__}\)"
    camera = bus.open()
    repeated = convert_pixels(np.broadcast_to(np.uint8(9), (40 * 48 * 2,)), "Y16", 48)
    bus.items.put([make_depth_image(1)._replace(pixels=repeated), make_color_image(1)])
    with pytest.raises(errors.NoValidDepth, match=expected_message):
        camera.read()

    camera = bus.open()
    for number in range(30):
        bus.items.put([make_depth_image(2 + number, value=0), make_color_image(2 + number)])
    with pytest.raises(errors.NoValidDepth, match="no valid depth"):
        camera.burst(29)
    with pytest.raises(errors.NoValidDepth, match=expected_message):
        camera.read()


def test_timestamp_gap_counts_missed_frames():
    bus = FakeUsbBus()
    bus.queue_frames([0, 1, 5])
    camera = bus.open()
    assert [camera.grab().missed_frame_count for _ in range(3)] == [0, 0, 3]


def test_clock_jump_is_not_counted_as_lost_frames():
    bus = FakeUsbBus()
    bus.queue_frames([0, 3000, 3001, 1])
    camera = bus.open()
    assert [camera.grab().missed_frame_count for _ in range(4)] == [0, 0, 0, 0]


def test_frozen_stream_with_running_timestamps_is_rejected_as_burst():
    bus = FakeUsbBus()
    for number in range(20):
        bus.items.put([make_depth_image(1 + number / 30), make_color_image(1 + number / 30)])
    with pytest.raises(egp3d.Egp3dError, match="frozen: 15 of 16 frames repeat"):
        egp3d.capture_sample(bus.open(), burst=16)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), max_size=40), st.floats(-0.012, 0.012))
def test_synchronizer_finds_exactly_the_true_pairs(arrivals, offset_s):
    pairer, pairs = FrameSynchronizer(1 / 60), []
    for number, (has_depth, has_color, color_first) in enumerate(arrivals):
        images = [("depth", number / 30)] * has_depth + [("color", number / 30 + offset_s)] * has_color
        for variant, time_s in 2 * images[:: -1 if color_first else 1]:  # SDKs repeat images
            pairer.add(variant, time_s, number)
            pairs += filter(None, [pairer.take()])
    whole = [number for number, (has_depth, has_color, _) in enumerate(arrivals) if has_depth and has_color]
    assert pairs == [{"depth": number, "color": number} for number in whole]
    depths, colors = ([n for n, arrival in enumerate(arrivals) if arrival[stream]] for stream in range(2))
    stored = match_timestamps([n / 30 for n in depths], [n / 30 + offset_s for n in colors], 1 / 60)
    assert [(depths[i], colors[j]) for i, j in stored.items()] == [(number, number) for number in whole]
