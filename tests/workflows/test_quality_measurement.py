import csv
import json

import numpy as np
import pytest
from PIL import Image

from egp3d import Egp3dError, measure_quality, open_camera, write_frame
from egp3d.calibration.depth_quality import QualityAccumulator
from egp3d.cli import main
from egp3d.errors import Cancelled
from egp3d.simulation.calibration_target import WALL_DISTANCE_M, WALL_TILT_DEGREES
from egp3d.workflows.quality_measurement import check_flatness
from tests.support.fake_cameras import ScriptedCamera
from tests.support.synthetic_scenes import make_aligned_frame, make_intrinsics

CAMERA = make_intrinsics(160, 120, 200.0)


def make_wall_depth(seed, tilt_degrees=20, noise_m=0.002, hole_fraction=0.05):
    """A wall that crosses the optical axis at 1.2 m."""
    rng = np.random.default_rng(seed)
    depth = 1.2 / (1 + np.tan(np.radians(tilt_degrees)) * CAMERA.get_rays()[0])
    depth = depth + rng.normal(0, noise_m, depth.shape)
    return np.where(rng.random(depth.shape) < hole_fraction, np.nan, depth)


def make_wall_frames(count):
    return [make_aligned_frame(make_wall_depth(seed)) for seed in range(count)]


def accumulate(depths):
    accumulator = QualityAccumulator((120, 160))
    for depth in depths:
        accumulator.add_depth(depth, CAMERA)
    return accumulator.compute_quality()


@pytest.mark.parametrize("tilt_degrees", [0, 20, 50])
@pytest.mark.parametrize("frame_count", [1, 2, 6])
def test_metrics_match_synthetic_wall(tilt_degrees, frame_count):
    quality = accumulate(make_wall_depth(seed, tilt_degrees) for seed in range(frame_count))
    assert quality.fill_rate == pytest.approx(0.95, abs=0.005)
    assert quality.plane_rms_mm == pytest.approx(2, abs=0.05)
    assert quality.temporal_noise_mm == (None if frame_count == 1 else pytest.approx(2, abs=0.05))
    assert quality.tilt_degrees == pytest.approx(tilt_degrees, abs=0.05)
    assert quality.to_dict(true_distance_m=1.19)["z_error_mm"] == pytest.approx(10, abs=0.1)
    assert quality.is_planar and quality.flatness_mm < 1


def test_fixed_pattern_counts_as_spatial_but_not_temporal_noise():
    pattern = np.random.default_rng(9).normal(0, 0.004, (120, 160))
    quality = accumulate(make_wall_depth(seed, noise_m=0.003) + pattern for seed in range(4))
    assert (quality.plane_rms_mm, quality.temporal_noise_mm) == pytest.approx((5, 3), abs=0.1)


def test_object_in_region_is_reported_as_outliers():
    depth = make_wall_depth(0, hole_fraction=0)
    depth[:48, :40] = 0.7
    quality = accumulate([depth])
    assert (quality.outlier_rate, quality.plane_rms_mm) == pytest.approx((0.1, 2), rel=0.03)
    assert not quality.is_planar


def test_report_compares_sensor_with_upsampled_depth(model):
    report = measure_quality(make_wall_frames(3), model, region=(0.25, 0, 0.75, 1))
    assert (report.sensor.plane_rms_mm, report.sensor.fill_rate) == pytest.approx((2, 0.95), rel=0.02)
    assert report.upsampled.plane_rms_mm < report.sensor.plane_rms_mm
    assert report.upsampled.distance_m == pytest.approx(1.2, abs=0.001)
    assert report.sensor.last_residuals_mm.shape == (120, 80)
    assert report.upsampled.last_residuals_mm.shape == (240, 160)
    assert report.notes == []


def test_region_without_depth_has_zero_fill_rate_and_no_plane(model):
    depth = make_wall_depth(0)
    depth[:, 20:140] = np.nan
    report = measure_quality(make_aligned_frame(depth), model)
    assert (report.sensor.fill_rate, report.sensor.plane_rms_mm) == (0, None)
    assert "too little depth" in report.notes[0]
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"region": (0.5, 0, 0.5, 1)}, "fractions from 0 to 1"),
        ({"region": (10, 10, 50, 50)}, "fractions from 0 to 1"),
        ({"distance_m": 1200}, "expected metres"),
        ({"frame_count": 0}, "expected 1 or more"),
        ({"rate": 5}, "4 or 16"),
    ],
)
def test_invalid_options_are_refused(model, options, cause):
    with pytest.raises(Egp3dError, match=cause):
        measure_quality(make_wall_frames(1), model, **options)


def test_empty_mixed_or_frozen_sources_are_refused(model):
    mixed = [*make_wall_frames(1), make_aligned_frame(np.ones((60, 80)))]
    frozen = ScriptedCamera(noise_m=0)
    for source, cause in ([], "no frames"), (mixed, "shape changed"), (frozen, "frozen"):
        with pytest.raises(Egp3dError, match=cause):
            measure_quality(source, model)


@pytest.mark.slow
def test_demo_camera_shows_wall_and_then_restores_its_scene(model):
    def cancel(done, total):
        raise Cancelled

    with open_camera("demo:miscalibrated") as camera:
        report = measure_quality(camera, model, distance_m=WALL_DISTANCE_M, frame_count=2)
        with pytest.raises(Cancelled):
            check_flatness(camera, progress=cancel)
        assert np.nanstd(camera.read().depth) > 0.1
    assert report.to_dict()["sensor"]["z_error_mm"] == pytest.approx(8, abs=1)
    assert report.sensor.tilt_degrees == pytest.approx(WALL_TILT_DEGREES, abs=0.2)


@pytest.mark.slow
def test_command_writes_json_csv_and_heat_map(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index, frame in enumerate(make_wall_frames(3)):
        write_frame(frame, f"wall/{index}")
    arguments = ["quality", "wall", "--distance", "1.2", "--csv", "a.csv", "--picture", "a.png", "--device", "cpu"]
    assert main([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result) == ["sensor", "upsampled"]
    assert result["sensor"]["plane_rms_mm"] == pytest.approx(2, abs=0.15)
    assert result["sensor"]["fill_rate"] == pytest.approx(0.95, abs=0.01)
    assert abs(result["upsampled"]["z_error_mm"]) < 1
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [float(row["plane_rms_mm"]) for row in rows] == [each["plane_rms_mm"] for each in result.values()]
    with Image.open("a.png") as image:
        assert image.width > 2 * 320
    assert main(arguments) == 1
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(("frame_count", "text"), [(1, "needs two or more"), (4, "Repeatability is 1.0")])
def test_flatness_command_accepts_short_source(tmp_path, capsys, frame_count, text):
    for index, frame in enumerate(make_wall_frames(frame_count)):
        write_frame(frame, tmp_path / str(index))
    assert main(["dataset", "flatness", "--source", str(tmp_path)]) == 0
    assert text in capsys.readouterr().out
