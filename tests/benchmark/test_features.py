"""Each job of `egp3d bench --all` does the work that it is timed for. Durations are not checked."""

import pytest

import egp3d
from egp3d.app.benchmark import create_window_jobs
from egp3d.benchmark.features import build_features
from egp3d.benchmark.workloads import Workload, WorkloadSize
from egp3d.drivers.demo import RIG
from tests.support.demo_board import advance_board_when_processed
from tests.support.qt import needs_display

pytestmark = pytest.mark.slow

SIZE = WorkloadSize(point_count=300, frame_count=4, export_sample_count=2, gallery_sample_count=3)
FRAME_POINT_COUNT = pytest.approx(4 * 320 * 288, rel=0.03)


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return Workload(tmp_path_factory.mktemp("workload"), size=SIZE)


@pytest.fixture(scope="module")
def features(workload):
    return build_features(workload)


def run_for_output(workload, job):
    """Run `job`, and return the paths that it created."""
    previous_paths = set(workload.directory.glob("out-*"))
    job()
    return sorted(set(workload.directory.glob("out-*")) - previous_paths)


def count_frames(path):
    with egp3d.open_camera(path) as camera:
        return len(camera)


def count_exported_samples(directory):
    assert (directory / "train.h5").is_file()
    return len((directory / "samples.csv").read_text().splitlines()) - 1


@pytest.mark.parametrize("interface", ["library", "command"])
def test_jobs_write_complete_outputs(workload, features, interface):
    def run_job(name):
        (path,) = run_for_output(workload, getattr(features[name], interface))
        return path

    assert count_frames(run_job("recording")) == SIZE.frame_count
    assert len(egp3d.Dataset(run_job("capture")).entries()) == 1
    assert count_exported_samples(run_job("export")) == SIZE.export_sample_count
    if interface == "library":
        assert len(egp3d.read_cloud(run_job("saving"))) == FRAME_POINT_COUNT
    else:
        assert len(egp3d.read_cloud(run_job("upsampling"))) == FRAME_POINT_COUNT
        assert len(egp3d.read_cloud(run_job("eva"))) == 4 * SIZE.point_count
        assert len(list(run_job("replay").iterdir())) == SIZE.frame_count
        assert egp3d.read_rig(run_job("calibration")).depth.fx == pytest.approx(RIG.depth.fx, rel=0.01)


def test_library_jobs_return_correct_results(features):
    assert features["start-up"].library().returncode == 0
    assert len(features["upsampling"].library()) == FRAME_POINT_COUNT
    assert len(features["eva"].library()) == 4 * SIZE.point_count
    assert features["replay"].library() / SIZE.frame_count == FRAME_POINT_COUNT
    assert features["alignment"].library().verdict == "aligned"
    assert features["calibration"].library().rig.depth.fx == pytest.approx(RIG.depth.fx, rel=0.01)
    assert len(features["gallery"].library()) == SIZE.gallery_sample_count


def test_command_jobs_print_correct_results(features):
    assert "Usage: egp3d" in features["start-up"].command().stdout
    assert features["alignment"].command().stdout.startswith("frame: aligned")
    assert f"Samples: {SIZE.gallery_sample_count}" in features["gallery"].command().stdout


@needs_display
def test_window_jobs_write_complete_outputs(qapp, workload, features, monkeypatch):
    advance_board_when_processed(monkeypatch)
    with create_window_jobs(workload) as jobs:
        assert jobs.keys() == features.keys()
        outputs = {name: run_for_output(workload, job) for name, job in jobs.items()}
    assert count_frames(*outputs["recording"]) >= SIZE.frame_count
    assert max(len(egp3d.read_cloud(path)) for path in outputs["saving"]) == FRAME_POINT_COUNT
    assert count_exported_samples(*outputs["export"]) == SIZE.export_sample_count
    assert len(egp3d.Dataset(workload.directory / "gallery").entries()) == SIZE.gallery_sample_count + 1
