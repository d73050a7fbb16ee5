"""`eva` and `field` on surfaces with a known answer."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from egp3d import Egp3dError, PointCloud, load_model
from egp3d.errors import Cancelled
from egp3d.geometry.neighbors import NeighborIndex, compute_nearest_distances
from egp3d.geometry.sampling import sample_farthest_points
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.models.points import weights
from tests.support.synthetic_scenes import BLUE, RED, get_resident_bytes, make_sphere_cloud

both_models = pytest.mark.parametrize("model_name", ["eva", pytest.param("field", marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def eva():
    return load_model("eva", "cpu")


def compute_sphere_error(cloud):
    return np.abs(np.linalg.norm(cloud.points, axis=1) - 1).mean()


def compute_ideal_spacing(sphere_cloud):
    return np.sqrt(4 * np.pi / len(sphere_cloud))


def make_random_sphere(count):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    return PointCloud(directions / np.linalg.norm(directions, axis=1, keepdims=True))


@pytest.mark.parametrize("rate", [2, 3, 4.5, 7, 12, 13, 16])
def test_eva_output_is_even_and_on_the_surface_at_any_rate(eva, rate):
    cloud = eva.upsample(PointCloud(make_sphere_cloud(300)), rate)
    assert len(cloud) == round(300 * rate)
    assert compute_sphere_error(cloud) < 0.002  # midpoints have 0.005
    spacing = NeighborIndex(cloud.points).query(cloud.points, 2)[0][:, 1]
    assert np.quantile(spacing, 0.02) > 0.55 * compute_ideal_spacing(cloud)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [2, 5, 16])
def test_field_output_covers_the_surface_at_any_rate(rate):
    cloud = load_model("field", "cpu").upsample(PointCloud(make_sphere_cloud(300)), rate)
    assert len(cloud) == 300 * rate
    assert compute_sphere_error(cloud) < 0.003
    coverage_distances = compute_nearest_distances(make_sphere_cloud(1000, 1), cloud.points)
    assert coverage_distances.max() < 1.2 * compute_ideal_spacing(cloud)


def test_published_eva_stays_near_the_surface():
    assert compute_sphere_error(load_model("eva:published").upsample(PointCloud(make_sphere_cloud(600)), 4)) < 0.008


@pytest.mark.slow
def test_paper_field_has_the_published_settings_and_stays_near_the_surface():
    model = load_model("field:paper")
    short_model = model.with_settings(iterations=30, warm_up=20, batch=128)
    assert (model.preset.iterations, model.preset.batch, model.preset.edges) == (2000, 500, (1e-5, 1e-2, 1e-2))
    assert compute_sphere_error(short_model.upsample(PointCloud(make_sphere_cloud(100)), 2)) < 0.1


def test_eva_removes_noise(eva):
    noisy_cloud = PointCloud(make_sphere_cloud(1000) + np.random.default_rng(0).normal(0, 0.02, (1000, 3)))
    assert compute_sphere_error(eva.upsample(noisy_cloud)) < 0.5 * compute_sphere_error(noisy_cloud)


def test_eva_is_deterministic_and_invariant_to_unit_and_pose(eva):
    points = make_sphere_cloud(400) * (1, 0.7, 0.5)
    world_from_object = make_transform((40, -70, 9), (1, 2, 0.5))
    expected = eva.upsample(PointCloud(points)).points
    world_points_mm = eva.upsample(PointCloud(1000 * apply_transform(world_from_object, points))).points
    actual = apply_transform(np.linalg.inv(world_from_object), world_points_mm / 1000)
    assert np.median(np.abs(actual - expected)) < 0.002
    np.testing.assert_array_equal(eva.upsample(PointCloud(points)).points, expected)


@pytest.mark.parametrize("point_count", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_eva_copies_colors_from_the_nearest_input(eva, point_count):
    points = make_sphere_cloud(400) if point_count == 400 else make_random_sphere(point_count).points
    cloud = eva.upsample(PointCloud(points, np.where(points[:, :1] > 0, RED, BLUE)))
    assert (cloud.colors[cloud.points[:, 0] > 0.15] == RED).all()
    assert (cloud.colors[cloud.points[:, 0] < -0.15] == BLUE).all()


@pytest.mark.parametrize("is_even", [False, True], ids=["random", "even"])
@both_models
def test_upsample_covers_uneven_density_and_keeps_a_hole_open(model_name, is_even):
    samples = np.random.default_rng(0).random((30_000, 2))
    samples = samples[sample_farthest_points(np.pad(samples, ((0, 0), (0, 1))), 3000)] if is_even else samples[:3000]
    points = np.column_stack([0.1 * np.log10(1 + 9 * samples[:, 0]), 0.1 * samples[:, 1], np.zeros(3000)])
    hole_center = np.array([0.05, 0.05, 0])
    hole_radius = 0.01
    points = points[np.linalg.norm(points - hole_center, axis=1) > hole_radius]

    upsampled_points = load_model(model_name, "cpu").upsample(PointCloud(points), 4).points
    spacing = NeighborIndex(points).query(points, 5)[0][:, 1:].mean(1)
    assert (compute_nearest_distances(points, upsampled_points) < spacing).all()
    tolerance = {"eva": 0.0025, "field": 0.0035}[model_name]  # the inputs are 0.002 apart
    assert np.linalg.norm(upsampled_points - hole_center, axis=1).min() > hole_radius - tolerance
    assert np.abs(upsampled_points[:, 2]).max() < 0.0005


@both_models
def test_progress_callback_cancels_upsample(model_name):
    def cancel(finished_count, total_count):
        if finished_count == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        load_model(model_name, "cpu").upsample(make_random_sphere(500), 4, progress=cancel)


@pytest.mark.slow
def test_eva_reports_progress_and_bounds_memory_on_a_large_cloud(eva):
    input_cloud = make_random_sphere(300_000)
    fractions = []
    resident_bytes = [get_resident_bytes()]

    def record_progress(finished_count, total_count):
        fractions.append(finished_count / total_count)
        resident_bytes.append(get_resident_bytes())

    cloud = eva.upsample(input_cloud, progress=record_progress)
    assert len(cloud) == 1_200_000
    assert compute_sphere_error(cloud) < 1e-4
    assert fractions == sorted(fractions)
    assert fractions[-1] > 0.95
    assert len(fractions) > 100
    assert max(resident_bytes) - resident_bytes[0] < 1.5e9


@pytest.mark.parametrize("model_name", ["eva", "field"])
def test_upsample_rejects_too_few_points_and_invalid_rates(model_name):
    model = load_model(model_name, "cpu")
    for points in (np.zeros((0, 3)), np.ones((1, 3)), np.ones((100, 3)), np.full((100, 3), np.nan)):
        with pytest.raises(Egp3dError, match="Give at least 20"):
            model.upsample(PointCloud(points))
    for rate in (1, 17, float("nan")):
        with pytest.raises(Egp3dError, match="rate"):
            model.upsample(PointCloud(make_sphere_cloud(100)), rate)


@both_models
def test_upsample_handles_small_duplicated_and_collinear_clouds(model_name):
    model = load_model(model_name, "cpu")
    line = np.linspace((0, 0, 0), (1, 2, 3), 100)
    for points in (make_sphere_cloud(100), np.vstack([make_sphere_cloud(50)] * 2), line):
        upsampled_points = model.upsample(PointCloud(points)).points
        assert len(upsampled_points) == 400
        assert compute_nearest_distances(upsampled_points, points).max() < 0.6


def test_load_model_names_the_tensor_with_the_wrong_shape(tmp_path):
    arrays = load_file(Path(weights.__file__).with_name("eva.safetensors")) | {"squeeze.bias": np.zeros(5, np.float32)}
    save_file(arrays, tmp_path / "eva.safetensors", {"content": "eva weights", "format": "1"})
    with pytest.raises(Egp3dError, match=r"squeeze.bias has shape \(5,\); eva expects \(64,\)"):
        load_model(tmp_path / "eva.safetensors")
