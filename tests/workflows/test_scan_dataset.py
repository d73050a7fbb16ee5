import numpy as np
import pytest

import egp3d
from egp3d.datasets.dataset import describe_entry
from egp3d.evaluation.objects import load_captured_objects
from egp3d.fusion.errors import ScanError
from egp3d.simulation import scan_scene, tabletop
from egp3d.simulation.rasterizer import render_scene
from tests.support.scan_sequences import RIG, STEP, make_floor, make_orbit_frames, needs_open3d

pytestmark = [needs_open3d, pytest.mark.slow]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = egp3d.Dataset(tmp_path_factory.mktemp("dataset"), create=True)
    egp3d.add_scan_to_dataset(egp3d.scan(make_orbit_frames(), model="sensor"), dataset, "figure", view_count=4)
    return dataset


def render_true_depth(frame, scale):
    angle = round((frame.depth_time_s - 100) * 10) * STEP
    objects = [make_floor(), *scan_scene.make_figure()]
    return render_scene(objects, tabletop.LIGHT, RIG.depth.upscale(scale), scan_scene.get_orbit_pose(angle)).depth


@pytest.mark.parametrize("scale", [2, 4])
def test_fine_reference_is_closer_to_truth_than_sensor(dataset, scale):
    assert len(dataset.entries()) == 4
    for entry in dataset.entries():
        sample = entry.load()
        errors = np.abs(sample.get_fine_reference(scale) - render_true_depth(sample.frame, scale))
        errors = errors[sample.mask.repeat(scale, 0).repeat(scale, 1)]
        sensor_errors = np.abs(sample.frame.depth - render_true_depth(sample.frame, 1))[sample.mask]
        assert np.isfinite(errors).mean() > 0.7
        assert np.nanmedian(errors) < 0.5 * np.nanmedian(sensor_errors)


def test_sample_records_how_reference_was_made(dataset):
    entry = dataset.entries()[0]
    assert "no model" in entry.metadata["reference"]["method"]
    assert "fuses 34 other views" in describe_entry(entry)
    assert dataset.verify() == []


def test_evaluation_scores_unbinned_frame_against_fine_reference(dataset):
    entry = dataset.entries()[0]
    (case,) = load_captured_objects([entry], [4])
    assert case.frame.depth.shape == (RIG.depth.height, RIG.depth.width)
    assert len(case.true_points) > 2.5 * entry.load().mask.sum()


def test_short_scan_is_refused(tmp_path):
    result = egp3d.scan(make_orbit_frames(4), model="sensor")
    with pytest.raises(ScanError, match="has 4 keyframes"):
        egp3d.add_scan_to_dataset(result, egp3d.Dataset(tmp_path, create=True), "figure")
