from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from egp3d import Egp3dError, Frame, Rig, open_camera, read_rig, write_frame, write_rig
from egp3d.cli import main
from egp3d.core.raw_frame import RawFrame
from egp3d.geometry.transforms import make_transform
from egp3d.io.calibration_store import CalibrationStore, InMemoryCalibrationStore
from egp3d.io.mcap_recording import RecordingWriter
from tests.support import fake_driver
from tests.support.synthetic_boards import BROWN, FISHEYE
from tests.support.synthetic_scenes import make_intrinsics, make_small_frame

FACTORY = Rig(make_intrinsics(640, 480, 500), make_intrinsics(1280, 720, 900), make_transform((-0.03, 0, 0)))
CUSTOM_RIG = Rig(
    make_intrinsics(640, 480, 507),
    make_intrinsics(1280, 720, 905),
    make_transform((-0.032, 0, 0), (0, 0.01, 0)),
    1.01,
    -0.012,
)
small_floats = st.floats(-0.1, 0.1)


@pytest.mark.parametrize("name", ["rig.json", "恐龙.YML", "ros"])
@given(
    st.sampled_from([BROWN, FISHEYE]), st.tuples(small_floats, small_floats, small_floats), small_floats, small_floats
)
def test_rig_round_trips_in_each_format(tmp_path_factory, name, rig, rotation, scale, offset):
    rig = replace(
        rig, color_from_depth=make_transform(rotation[::-1], rotation), depth_scale=1 + scale, depth_offset_m=offset
    )
    write_rig(rig, path := tmp_path_factory.mktemp("rig") / name)
    loaded = read_rig(path)
    for expected, actual in (rig.depth, loaded.depth), (rig.color, loaded.color):
        assert (expected.width, expected.height, expected.lens) == (actual.width, actual.height, actual.lens)
        np.testing.assert_allclose(expected.lens_parameters, actual.lens_parameters, atol=1e-12)
    np.testing.assert_allclose(rig.color_from_depth, loaded.color_from_depth, atol=1e-12)
    assert (loaded.depth_scale, loaded.depth_offset_m) == pytest.approx((rig.depth_scale, rig.depth_offset_m))


def test_exports_load_in_opencv_and_pyyaml(tmp_path):
    write_rig(BROWN, tmp_path / "rig.json")
    for name in ("rig.yml", "ros"):
        assert main(["rig", str(tmp_path / "rig.json"), "-o", str(tmp_path / name)]) == 0
    storage = cv2.FileStorage(str(tmp_path / "rig.yml"), cv2.FILE_STORAGE_READ)
    rotation, translation, matrix, terms = (storage.getNode(name).mat() for name in ("R", "T", "M2", "D2"))
    point = np.array([[0.1, -0.2, 0.8]])
    actual = cv2.projectPoints(point, rotation, translation, matrix, terms)[0].reshape(1, 2)
    np.testing.assert_allclose(actual, BROWN.project_to_color(point), atol=1e-4)
    info = yaml.safe_load((tmp_path / "ros/depth.yaml").read_text())
    assert (info["distortion_model"], info["camera_matrix"]["data"][2]) == ("plumb_bob", BROWN.depth.cx)


def test_read_rig_accepts_azure_kinect_opencv_files(shared, tmp_path):
    for file in (shared / "data/calibration/azure-kinect-charuco").glob("*.yml"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    with pytest.raises(Egp3dError, match=r"no pose\.yaml"):
        read_rig(tmp_path)
    (tmp_path / "pose.yaml").write_text("R: [0, 0, 0]\nT: [-0.032, 0, 0]")
    rig = read_rig(tmp_path)
    assert (rig.color.width, len(rig.depth.distortion), rig.depth.fx) == (4096, 8, pytest.approx(503.584, abs=0.001))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a calibration"),
        ("a: [", "not valid YAML"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("K: !!python/object/apply:os.abort []", "both cameras"),
        ("M2: [1]\nM1: [1, 2]", "expected 9"),
        ("format: 2", "Upgrade"),
    ],
)
def test_read_rig_names_cause_for_invalid_yaml(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(Egp3dError, match=cause):
        read_rig(tmp_path / "a.yaml")


def test_depth_correction_is_applied_once_in_every_format(tmp_path):
    plain = make_small_frame()
    raw, rig = RawFrame.from_frame(plain).depth.copy(), replace(plain.rig, depth_scale=1.02, depth_offset_m=0.01)
    raw[0, 0] = 0
    frame = Frame.from_raw(raw, 0.001, plain.color, rig)
    np.testing.assert_allclose(frame.depth, np.where(raw > 0, raw * 0.00102 + 0.01, np.nan), rtol=1e-6)
    write_frame(frame, tmp_path / "frame")
    with RecordingWriter(tmp_path / "a.mcap", "a", True) as writer:
        writer.write(RawFrame.from_frame(frame))
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "frame/depth.png"), -1), raw)
    stored = [open_camera(tmp_path / name).read() for name in ("frame", "a.mcap")]
    for loaded in (*stored, frame.with_rig(rig), frame.with_rig(plain.rig).with_rig(rig), frame.within(0, 9)):
        np.testing.assert_array_equal(loaded.depth, frame.depth)


def test_store_persists_by_serial_adapts_to_binning_and_reverts():
    bus, binned = fake_driver.FakeUsbBus(), replace(FACTORY, depth=FACTORY.depth.resize(320, 240))

    def grab_rig(camera, factory):
        bus.items.put([fake_driver.make_depth_image(1, rig=factory), fake_driver.make_color_image(1)])
        with camera:
            return camera.grab().rig

    first = bus.open()
    assert grab_rig(first, FACTORY) == FACTORY
    first.calibration.apply(CUSTOM_RIG, {"views": [1]})
    assert grab_rig(bus.open(), FACTORY) == CUSTOM_RIG
    halved = grab_rig(bus.open(), binned)
    assert (CUSTOM_RIG.depth.cx, halved.depth.cx, halved.depth.fx) == (319.5, 159.5, 253.5)
    assert (halved.color, halved.depth_offset_m) == (CUSTOM_RIG.color, -0.012)
    bus.plugged = ["B"]
    assert grab_rig(bus.open(), FACTORY) == FACTORY
    bus.plugged = ["A"]
    bus.open().calibration.revert()
    assert grab_rig(bus.open(), FACTORY) == FACTORY
    (archive_path,) = first.calibration.file.parent.iterdir()
    assert read_rig(archive_path) == CUSTOM_RIG and '"views"' in archive_path.read_text()


def test_store_adapts_to_crop_but_not_to_other_optics():
    store = CalibrationStore("mock:../A")
    store.resolve_rig(FACTORY)
    store.apply(CUSTOM_RIG)
    assert store.file.parent.parent.name == "calibrations"
    cropped = store.resolve_rig(replace(FACTORY, color=FACTORY.color.crop(160, 0, 960, 720).resize(640, 480)))[0]
    np.testing.assert_allclose(
        cropped.color.lens_parameters, CUSTOM_RIG.color.crop(160, 0, 960, 720).resize(640, 480).lens_parameters
    )
    other = replace(FACTORY, depth=replace(FACTORY.depth, distortion=(0.2,)))
    assert store.resolve_rig(other)[0] == other
    assert "other optics" in store.resolve_rig(other)[1][0]


def test_store_keeps_factory_rig_for_damaged_or_mismatched_calibration():
    store = CalibrationStore("mock:A")
    store.resolve_rig(FACTORY)
    with pytest.raises(Egp3dError, match="for 512x424 depth"):
        store.apply(BROWN)
    store.apply(CUSTOM_RIG)
    store.file.write_text("{")
    rig, notes = store.resolve_rig(FACTORY)
    assert rig == FACTORY and "cannot be read" in notes[0]


def test_rig_applied_to_stored_frames_covers_frames_with_other_intrinsics():
    store = InMemoryCalibrationStore()
    store.resolve_rig(FACTORY)
    store.apply(CUSTOM_RIG)
    assert store.resolve_rig(replace(FACTORY, color=replace(FACTORY.color, fx=901))).rig == CUSTOM_RIG
    assert store.resolve_rig(BROWN).rig == BROWN
