"""Frames, clouds, rigs, recordings and datasets that released code wrote open through the documented API."""

import csv
import json
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import egp3d

DEPTH_INTRINSICS = egp3d.Intrinsics(48, 40, 120, 121, 23.25, 19.75, "fisheye", (0.02, -0.01, 0.004, -0.001))
COLOR_DISTORTION = (0.3, -0.1, 0.001, -0.002, 0.02, 0.2, -0.05, 0.01)
COLOR_INTRINSICS = egp3d.Intrinsics(96, 64, 150, 151, 47.25, 31.75, "brown", COLOR_DISTORTION)
DEPTH_BIASES = {"0.4.0": (1.002, -0.004), "format-1": (1, 0)}  # depth_scale and depth_offset_m
ROWS, COLUMNS = np.mgrid[:40, :48]
COLOR = np.moveaxis([*np.mgrid[:64, :96] * 2, np.full((64, 96), 200)], 0, -1)


def make_expected_depth(archive_name):
    scale, offset_m = DEPTH_BIASES[archive_name]
    depth = (3200 + 3 * COLUMNS + 5 * ROWS + (7 * COLUMNS + 3 * ROWS) % 11) * 0.00025 * scale + offset_m
    depth[0, 0] = np.nan
    return depth


def assert_expected_rig(rig, archive_name="0.4.0"):
    assert rig.depth == DEPTH_INTRINSICS
    assert rig.color == COLOR_INTRINSICS
    assert_allclose(cv2.Rodrigues(rig.color_from_depth[:3, :3])[0].ravel(), (0.01, -0.02, 0.03))
    assert_allclose(rig.color_from_depth[:3, 3], (-0.032, 0.002, 0.004))
    assert (rig.depth_scale, rig.depth_offset_m) == DEPTH_BIASES[archive_name]


def assert_expected_frame(frame, archive_name="0.4.0"):
    assert_expected_rig(frame.rig, archive_name)
    assert_allclose(frame.depth, make_expected_depth(archive_name), rtol=1e-6)
    assert_array_equal(frame.color, COLOR)
    assert_array_equal(frame.infrared, 1000 + 48 * ROWS + COLUMNS)
    assert (frame.depth_time_s, frame.color_time_s) == (12.5, 12.504)


@pytest.mark.parametrize("archive_name", DEPTH_BIASES)
def test_frame_directory_opens(archive_name, extract_archive):
    with egp3d.open_camera(extract_archive(archive_name) / "frame") as camera:
        assert_expected_frame(camera.read(), archive_name)


@pytest.mark.parametrize("archive_name", DEPTH_BIASES)
@pytest.mark.parametrize(
    "name", ["cloud.ply", "cloud.pcd", "cloud.xyz", "cloud.npz", "cloud-ascii.ply", "cloud-ascii.pcd"]
)
def test_cloud_opens(archive_name, name, extract_archive):
    directory = extract_archive(archive_name)
    cloud = egp3d.read_cloud(directory / name)
    assert_allclose(cloud.points[:, 2], make_expected_depth(archive_name).ravel()[1::40], rtol=1e-6)
    with np.load(directory / "cloud.npz") as expected:
        assert_array_equal(cloud.points, expected["points"])
        if name != "cloud.xyz":
            assert_array_equal(cloud.colors, expected["colors"])


@pytest.mark.parametrize("name", ["rig.json", "rig.yml", "rig-ros", "frame/frame.json"])
def test_rig_opens(name, release_files):
    assert_expected_rig(egp3d.read_rig(name))


def test_calibration_opens_and_solves_again_from_its_detections(release_files):
    stored = egp3d.read_rig("calibration.json")
    assert stored.depth.fx == pytest.approx(365, rel=0.005)
    assert stored.depth_offset_m + 0.8 * (stored.depth_scale - 1) == pytest.approx(-0.005, abs=0.003)
    solved = egp3d.calibrate("calibration.json")
    assert len(solved.evidence()["views"]) == 10
    assert solved.rig.depth.fx == pytest.approx(stored.depth.fx, rel=0.002)
    assert_allclose(solved.rig.color_from_depth, stored.color_from_depth, atol=0.002)


@pytest.mark.slow
def test_applied_calibration_stays_in_use(release_files, monkeypatch):
    monkeypatch.setenv("EGP3D_HOME", str(release_files / "home"))
    with egp3d.open_camera("demo:miscalibrated") as camera:
        applied = camera.read().rig
        camera.calibration.revert()
        factory = camera.read().rig
    assert (applied.depth.fx, applied.depth_offset_m) == (329.5, -0.008)
    assert (factory.depth.fx, factory.depth_offset_m) == (331, 0)


def test_recording_opens(release_files):
    with egp3d.open_camera("take.mcap") as camera:
        assert len(camera) == 3
        raw_frame, jpeg_frame, float_frame = camera
        camera.seek(0)
        assert_expected_frame(camera.read())
    assert_expected_frame(raw_frame)
    assert np.abs(jpeg_frame.color - COLOR).mean() < 2
    assert (jpeg_frame.infrared, jpeg_frame.depth_time_s, jpeg_frame.color_time_s) == (None, 12.6, None)
    assert_allclose(float_frame.depth, make_expected_depth("0.4.0"), rtol=1e-6)


def test_dataset_opens(release_files):
    dataset = egp3d.Dataset("set")
    assert dataset.verify() == []
    labels = [(entry.object, entry.category, entry.view, entry.split) for entry in dataset.entries()]
    assert labels == [("mug", "kitchen", 1, "train"), ("恐龙", "toys", 1, "test")]
    sample = dataset.entries()[0].load()
    expected_mask = np.pad(np.ones((36, 36), bool), 30)
    assert_array_equal(sample.mask, expected_mask)
    assert sample.trusted.all()
    for depth in (sample.reference, sample.frame.depth):
        assert_allclose(depth, np.where(expected_mask, 0.5, 0.8), atol=1e-6)
    for cloud, point_count in ((sample.sparse, 324), (sample.dense, 1296)):
        assert_allclose(cloud.points[:, 2], np.full(point_count, 0.5))
        assert (cloud.colors == (200, 60, 60)).all()


def test_trashed_sample_restores(release_files):
    dataset = egp3d.Dataset("set")
    (trashed,) = dataset.entries(trashed=True)
    dataset.restore(trashed)
    assert [(entry.object, entry.view) for entry in dataset.entries()] == [("mug", 1), ("恐龙", 1), ("mug", 2)]


def assert_contains_export_file(actual_path, expected_path):
    match expected_path.suffix:
        case ".png":
            actual, expected = (cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in (actual_path, expected_path))
            assert_array_equal(actual, expected, strict=True)
        case ".xyz":
            assert_allclose(egp3d.read_cloud(actual_path).points, np.loadtxt(expected_path), atol=1e-6)
        case ".h5":
            with h5py.File(actual_path) as actual, h5py.File(expected_path) as expected:
                for name in ("poisson_256", "poisson_1024"):
                    assert_allclose(actual[name], expected[name], atol=1e-5)
        case ".json":
            assert json.loads(actual_path.read_text()).items() >= json.loads(expected_path.read_text()).items()
        case _:
            actual, expected = (
                csv.DictReader(path.read_text("utf-8").splitlines()) for path in (actual_path, expected_path)
            )
            assert set(actual.fieldnames) >= set(expected.fieldnames)
            assert [row["sample"] for row in actual] == [row["sample"] for row in expected]


@pytest.mark.parametrize(("layout", "file_count"), [("pugan", 7), ("depth-sr", 10)])
def test_export_keeps_its_files_and_values(layout, file_count, release_files):
    egp3d.export(egp3d.Dataset("set"), layout, "again")
    expected_paths = list(Path(layout).rglob("*.*"))
    assert len(expected_paths) == file_count
    rows = csv.DictReader(Path("again/samples.csv").read_text("utf-8").splitlines())
    new_stems = {row["sample"]: row["file"] for row in rows}  # 0.4.0 named the files by the sample's id
    for expected_path in expected_paths:
        actual_path = "again" / expected_path.relative_to(layout)
        assert_contains_export_file(
            actual_path.with_stem(new_stems.get(actual_path.stem, actual_path.stem)), expected_path
        )
