"""The geometry that `live` and `large` must get right, through the public interface."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import egp3d
from egp3d import Egp3dError, PointCloud
from egp3d.errors import Cancelled
from egp3d.evaluation.baselines import interpolate_depth
from egp3d.evaluation.depth_metrics import compute_depth_metrics
from egp3d.evaluation.scenes import evaluate_scenes, generate_simulated_cases
from egp3d.models.live.config import SCALES
from tests.support.synthetic_scenes import RED, WHITE, assert_same_cloud, make_aligned_frame, make_small_frame

rates = pytest.mark.parametrize("rate", [4, 16])


@pytest.fixture(scope="module", params=["live", "large"])
def grid_model(request):
    return egp3d.load_model(request.param, "cpu")


@rates
@pytest.mark.parametrize("size", [(64, 64), (47, 131), (9, 6)])
def test_upsample_covers_the_whole_frame(grid_model, size, rate):
    cloud = grid_model.upsample(make_aligned_frame(np.ones(size)), rate)
    assert len(np.unique(cloud.points, axis=0)) == rate * size[0] * size[1]
    assert (cloud.points.dtype, cloud.colors.shape) == (np.float32, cloud.points.shape)
    np.testing.assert_allclose(cloud.points[:, 2], 1, atol=0.003)


@rates
@pytest.mark.parametrize("size", [(1, 1), (3, 2)])
def test_tiny_frame_gives_points_on_its_surface(grid_model, size, rate):
    cloud = grid_model.upsample(make_aligned_frame(np.ones(size)), rate)
    assert cloud.mask.size == rate * size[0] * size[1]
    assert len(cloud) > 0
    np.testing.assert_allclose(cloud.points[:, 2], 1, atol=0.025)


@pytest.mark.parametrize("rate", [1, 2, 9, 64, 0, -4, 4.5, "4"])
def test_unsupported_rate_is_refused(model, rate):
    with pytest.raises(Egp3dError, match="Use 4 or 16"):
        model.upsample(make_small_frame(), rate)


def test_cloud_without_frame_is_refused(grid_model):
    with pytest.raises(Egp3dError, match="needs a Frame"):
        grid_model.upsample(PointCloud(np.zeros((5, 3))))


@rates
def test_dropouts_are_filled_and_holes_stay_open(grid_model, rate):
    depth = np.ones((64, 64))
    depth[10, 10] = depth[20:22, 5:30] = depth[30:50, 30:50] = np.nan
    mask = grid_model.upsample(make_aligned_frame(depth), rate).mask
    subpixels = np.ones((SCALES[rate],) * 2, bool)
    distance_px = ndimage.distance_transform_cdt(np.isnan(depth))
    assert mask[: 25 * SCALES[rate]].all()
    assert mask[np.kron(distance_px == 0, subpixels)].all()
    assert not mask[np.kron(distance_px > {"live": 2, "large": 4}[grid_model.name], subpixels)].any()


def test_frame_without_depth_gives_empty_cloud(grid_model):
    assert len(grid_model.upsample(make_aligned_frame(np.zeros((64, 64))))) == 0


@rates
def test_texture_is_not_printed_into_a_flat_wall(grid_model, rate):
    rng = np.random.default_rng(0)
    depth = 1 + 0.002 * rng.standard_normal((64, 64))
    checks = np.kron(rng.integers(0, 2, (16, 16, 1)) * 255, np.ones((16, 16, 3))).astype(np.uint8)
    for color in (None, checks):
        assert grid_model.upsample(make_aligned_frame(depth, color), rate).points[:, 2].std() < 0.0008


def test_confidence_is_lower_at_an_ambiguous_edge(grid_model):
    depth = np.tile(np.interp(np.arange(64), (29, 34), (1.0, 1.3)), (64, 1))
    cloud = grid_model.upsample(make_aligned_frame(depth))
    confidence = np.zeros(cloud.mask.shape)
    confidence[cloud.mask] = cloud.confidence
    assert cloud.confidence.min() >= 0 and cloud.confidence.max() <= 1
    assert confidence[8:-8, 8:40].min() > 0.95
    assert confidence[:, 58:70].min(1).mean() < 0.9


def test_result_does_not_depend_on_range(grid_model, demo_frame):
    near = replace(demo_frame, rig=replace(demo_frame.rig, color_from_depth=np.eye(4)))
    near = near.crop(slice(100, 164), slice(60, 124))
    far = grid_model.upsample(replace(near, depth=near.depth * 8))
    assert_same_cloud(grid_model.upsample(near), replace(far, points=far.points / 8))


def test_concurrent_calls_depend_on_their_own_frame(model):
    frames = [make_small_frame(seed, 0.5 + seed / 10) for seed in range(4)]
    expected_points = [model.upsample(frame).points for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        for expected, cloud in zip(expected_points * 5, pool.map(model.upsample, frames * 5), strict=True):
            np.testing.assert_array_equal(cloud.points, expected)


def test_progress_reaches_the_total_and_can_cancel(grid_model):
    def cancel(done, total):
        raise Cancelled

    frame = make_aligned_frame(np.ones((8, 700)))
    with pytest.raises(Cancelled):
        grid_model.upsample(frame, progress=cancel)
    reports = []
    grid_model.upsample(frame, progress=lambda *report: reports.append(report))
    assert reports[0] == (0, 2)
    assert reports[-1] == (2, 2)


def test_upsample_preserves_subpixel_wire(grid_model):
    y, x = np.mgrid[:256, :256]
    distance = np.abs(x - 60 - 0.45 * y)
    depth = np.where(distance < 1.1, 1.0, 1.3).reshape(64, 4, 64, 4).mean((1, 3))
    color = np.where(distance[..., None] < 1.1, RED, WHITE).astype(np.uint8)
    on_wire = grid_model.upsample(make_aligned_frame(depth, color), 16).to_depth_image() < 1.15
    assert on_wire.reshape(16, -1).any(1).all()
    assert distance[on_wire].max() < 5


@rates
def test_live_halves_the_error_of_interpolation_on_the_demo(model, demo_frame, rate):
    truth = egp3d.open_camera("demo").truth(demo_frame, SCALES[rate])
    intrinsics = demo_frame.rig.depth.upscale(SCALES[rate])
    errors = compute_depth_metrics(model.upsample(demo_frame, rate).to_depth_image(), truth, intrinsics)
    baseline = compute_depth_metrics(interpolate_depth(demo_frame.depth, SCALES[rate]), truth, intrinsics)
    assert (np.array(errors) < 0.5 * np.array(baseline)).all()


@pytest.mark.slow
def test_color_sharpens_edges(grid_model):
    cases = list(generate_simulated_cases(6, [16], ["simple"]))
    gray_cases = [case._replace(frame=replace(case.frame, color=np.full_like(case.frame.color, 128))) for case in cases]
    with_color, with_gray = (evaluate_scenes(grid_model, part)["all", 16, "model"] for part in (cases, gray_cases))
    assert with_color.outline < 0.95 * with_gray.outline
