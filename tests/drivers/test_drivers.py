"""One contract for all three drivers, and each against its own SDK's geometry."""

import sys

import numpy as np
import pytest

import egp3d
from egp3d import Egp3dError, PointCloud
from egp3d.drivers import device_camera
from egp3d.drivers.errors import CameraError, Unplugged
from egp3d.drivers.vendors import DRIVERS
from tests.support.fake_devices import DEPTH_UNIT_M, RIGS, install_fake_device, make_device_images
from tests.support.synthetic_scenes import make_intrinsics


def read_next_frame(camera, device, first, **options):
    """An SDK may spend the first few frames on starting up. Returns the frame and its number."""
    for number in range(first, first + 8):
        device.push(*make_device_images(number), 1 + number / 30, **options)
        try:
            frame = camera.read()
        except CameraError:
            continue
        return frame, next(
            n
            for n in range(number, -1, -1)
            if make_device_images(n)[0][9, 9] == round(frame.depth[9, 9] / DEPTH_UNIT_M)
        )
    pytest.fail("no frame came")


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(device_camera, "TIMEOUT_S", 0.3)
    monkeypatch.setattr(device_camera, "FIRST_TIMEOUT_S", 0.3)


@pytest.fixture(params=list(DRIVERS))
def vendor(request):
    return request.param


@pytest.fixture
def device(vendor, monkeypatch):
    return install_fake_device(vendor, monkeypatch)


@pytest.fixture
def camera(vendor, device):
    with egp3d.open_camera(vendor) as camera:
        yield camera


def test_device_is_listed_and_opens_only_by_its_serial(vendor, device):
    assert [actual.source for actual in DRIVERS[vendor].list_devices()] == [f"{vendor}:123"]
    with egp3d.open_camera(f"{vendor}:123", "64x48+128x96@30") as camera:
        assert [str(mode) for mode in camera.modes] == ["64x48+128x96@30"]
    with pytest.raises(Unplugged, match="camera 456 is connected"):
        egp3d.open_camera(f"{vendor}:456")
    with pytest.raises(Egp3dError, match="has no mode 1x1"):
        egp3d.open_camera(vendor, "1x1+1x1@30")


def test_read_returns_metres_rgb_and_factory_rig(vendor, device, camera):
    _, number = read_next_frame(camera, device, 0)
    frame, number = read_next_frame(camera, device, number + 8)
    depth, infrared, color = make_device_images(number)
    np.testing.assert_allclose(frame.depth, np.where(depth, depth * DEPTH_UNIT_M, np.nan), rtol=1e-6)
    np.testing.assert_array_equal(frame.color, color)
    np.testing.assert_array_equal(frame.infrared, infrared)
    points = RIGS[vendor].depth.unproject(frame.depth)[2:].reshape(-1, 3)
    np.testing.assert_allclose(PointCloud.from_frame(frame, filtered=False).points, points, atol=1e-6)
    np.testing.assert_allclose(frame.rig.project_to_color(points), RIGS[vendor].project_to_color(points), atol=1e-3)
    if vendor == "okulo":
        assert frame.skew_s is None and "skew is unknown" in camera.notes[0]
    else:
        assert (frame.depth_time_s, frame.skew_s) == pytest.approx((1 + number / 30, 0.002), abs=1e-5)


def test_held_frames_neither_stall_sdk_nor_change(device, camera):
    _, first = read_next_frame(camera, device, 0)
    held = [read_next_frame(camera, device, first + 8 + index) for index in range(64)]
    assert len({number for _, number in held}) == 64
    for frame, number in held:
        np.testing.assert_array_equal(frame.color, make_device_images(number)[2])
        np.testing.assert_allclose(frame.depth[2:], make_device_images(number)[0][2:] * DEPTH_UNIT_M, rtol=1e-6)


def test_depth_is_not_paired_with_stale_color(device, camera):
    read_next_frame(camera, device, 0)
    with pytest.raises(CameraError):
        camera.burst(10)  # drains the frames that were pushed
    for number in range(10, 14):
        device.push(*make_device_images(number)[:2], None, 1 + number / 30)
    with pytest.raises(CameraError):
        camera.read()
    frame, number = read_next_frame(camera, device, 20)
    assert number >= 20
    np.testing.assert_array_equal(frame.color, make_device_images(number)[2])


def test_set_control_applies_and_validates_values(vendor, camera):
    camera.set_control("exposure", 250)
    controls = camera.controls()
    assert (controls["exposure"].value, controls["auto_exposure"].value) == (250, 0)
    name, before, after = ("range", 7.5, 2.5) if vendor == "okulo" else ("emitter", 1, 0)
    assert controls[name].value == before
    camera.set_control(name, after)
    assert camera.controls()[name].value == after
    with pytest.raises(Egp3dError, match="cannot be -5"):
        camera.set_control("exposure", -5)
    with pytest.raises(Egp3dError, match="has no zoom control"):
        camera.set_control("zoom", 1)


def test_missing_sdk_error_gives_install_hint(vendor, monkeypatch):
    monkeypatch.setitem(sys.modules, DRIVERS[vendor].sdk.module, None)
    for cached in (egp3d.drivers.realsense._get_context, egp3d.drivers.orbbec.get_context):
        monkeypatch.setattr(f"{cached.__module__}.{cached.__name__}", cached.__wrapped__)
    with pytest.raises(Egp3dError, match=r"SDK is not installed\. .*(pip install|devices --install)"):
        egp3d.open_camera(vendor)
    assert egp3d.open_camera("demo").read().depth.shape == (288, 320)


def test_realsense_geometry_agrees_with_sdk(monkeypatch):
    import pyrealsense2 as rs

    device, sets = install_fake_device("realsense", monkeypatch), []
    image_of = egp3d.drivers.realsense.copy_image
    monkeypatch.setattr(
        "egp3d.drivers.realsense.copy_image", lambda frame, rig: sets.append(frame) or image_of(frame, rig)
    )
    with egp3d.open_camera("realsense") as camera:
        frame, _ = read_next_frame(camera, device, 0)
    depth = next(f for f in sets if f.is_depth_frame() and f.timestamp == pytest.approx(1000 * frame.depth_time_s))
    sdk_points = np.asarray(rs.pointcloud().calculate(depth).get_vertices()).view(np.float32).reshape(-1, 3)[128:]
    points = PointCloud.from_frame(frame, filtered=False).points
    assert np.abs(points - sdk_points).max() < 1e-4
    color = device.streams["color"][1].as_video_stream_profile()
    pose = depth.profile.get_extrinsics_to(color)
    pixels = [
        rs.rs2_project_point_to_pixel(color.get_intrinsics(), rs.rs2_transform_point_to_point(pose, p))
        for p in points.tolist()
    ]
    assert np.abs(frame.rig.project_to_color(points) - pixels).max() < 0.1


def test_realsense_d405_lists_only_equal_depth_and_color_sizes(monkeypatch):
    install_fake_device("realsense", monkeypatch)
    driver = DRIVERS["realsense"](None)
    sizes = {(size, 30): None for size in ((640, 480), (848, 480), (1280, 720))}
    driver._profiles.update(depth=sizes, color=sizes)
    assert str(driver.list_modes()[0]) == "848x480+1280x720@30"
    driver.device = driver.device._replace(name="Intel RealSense D405")
    assert list(map(str, driver.list_modes())) == ["848x480+848x480@30", "640x480+640x480@30", "1280x720+1280x720@30"]


def test_orbbec_sensors_with_separate_clocks_are_paired_by_arrival(monkeypatch):
    device = install_fake_device("orbbec", monkeypatch)
    with egp3d.open_camera("orbbec") as camera:
        frame, number = read_next_frame(camera, device, 0, color_clock_s=500)
        assert "paired by arrival" in camera.notes[0]
    assert frame.skew_s is None
    np.testing.assert_array_equal(frame.color, make_device_images(number)[2])


@pytest.mark.parametrize("device_time_s", [0, 77])
def test_orbbec_with_constant_timestamps_uses_host_time(monkeypatch, device_time_s):
    device = install_fake_device("orbbec", monkeypatch)
    with egp3d.open_camera("orbbec") as camera:
        for number in range(5):
            device.push(*make_device_images(number), 1000 + number / 30, device_time_s=device_time_s)
        frames = camera.burst(5)
        assert "host time is used" in camera.notes[0]
    assert [frame.depth_time_s for frame in frames] == pytest.approx(1000 + np.arange(5) / 30, abs=1e-5)
    assert [frame.skew_s for frame in frames] == [None] * 5


def test_femto_has_no_emitter_control_and_leaves_passive_mode(monkeypatch):
    device = install_fake_device("orbbec", monkeypatch, properties={"SWITCH_IR_MODE_INT": 1})
    with egp3d.open_camera("orbbec") as camera:
        assert "emitter" not in camera.controls()
    assert device.properties == {"OB_PROP_SWITCH_IR_MODE_INT": 0}


@pytest.mark.parametrize("depth_format", ["RLE", "RVL", "Y12", "Y14"])
def test_orbbec_packed_depth_is_accepted_only_when_sdk_unpacks_it(monkeypatch, depth_format):
    device = install_fake_device(
        "orbbec", monkeypatch, formats={"DEPTH": [depth_format], "IR": ["Y16"], "COLOR": ["RGB"]}
    )
    depth, infrared, color = make_device_images(0)
    with egp3d.open_camera("orbbec") as camera:
        for number in range(2):
            device.push(depth, infrared, color, 1 + number / 30)
        np.testing.assert_array_equal(camera.grab().depth, depth)
        device.push(depth[:20], infrared, color, 2)
        with pytest.raises(Egp3dError, match=f"did not unpack a {depth_format} depth image"):
            camera.burst(10)


def test_gemini_330_infrared_is_opened_as_y8(monkeypatch):
    device = install_fake_device(
        "orbbec", monkeypatch, formats={"DEPTH": ["Y16"], "LEFT_IR": ["Y16", "Y8"], "COLOR": ["RGB"]}
    )
    egp3d.open_camera("orbbec").close()
    assert device.enabled_formats["LEFT_IR"] == "Y8"


def test_orbbec_network_camera_opens_only_by_address(monkeypatch):
    device, asked = install_fake_device("orbbec", monkeypatch), []
    device.context.create_net_device = lambda *address: asked.append(address) or device.device
    for source in ("orbbec", "orbbec:127.0.0.1", "orbbec:127.0.0.1:9000"):
        egp3d.open_camera(source).close()
    assert asked == [("127.0.0.1", 8090), ("127.0.0.1", 9000)]


def test_okulo_with_only_aligned_color_has_registered_rig(monkeypatch):
    device = install_fake_device("okulo", monkeypatch, attaches_color=False)
    with egp3d.open_camera("okulo") as camera:
        device.push(*make_device_images(0), 0)
        (frame,) = camera.burst(1)  # unknown skew does not forbid capture
        assert "only colour aligned" in camera.notes[1]
    assert frame.rig.registered and frame.rig.color == RIGS["okulo"].depth
    assert (frame.color == make_device_images(0)[2][0, 0]).all()


def test_okulo_with_undistorted_points_gets_pinhole_intrinsics(monkeypatch):
    device = install_fake_device("okulo", monkeypatch, undistorts=True)
    with egp3d.open_camera("okulo") as camera:
        assert read_next_frame(camera, device, 0)[0].rig.depth == make_intrinsics(64, 48, 50)
