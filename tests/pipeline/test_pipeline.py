import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import egp3d
from egp3d import Egp3dError, write_frame
from egp3d.drivers.playback import StillCamera
from egp3d.pipeline.methods import BILINEAR, DEFAULT_MODEL
from egp3d.pipeline.pipeline import Pipeline
from egp3d.pipeline.preview import PreviewOptions
from tests.support.fake_cameras import BlockingModel, OffsetModel, QueueCamera
from tests.support.synthetic_scenes import make_aligned_frame, make_small_frame
from tests.support.waiting import wait_until


@pytest.fixture
def running_pipeline():
    camera = QueueCamera()
    model = BlockingModel()
    pipeline = Pipeline(lambda: model)
    pipeline.open(lambda: camera)
    model.permits.release()
    camera.feed(make_small_frame())  # the first frame is done alone
    wait_until(lambda: not pipeline.get_status().busy)
    model.entered = 0
    yield pipeline, camera, model
    camera.end()
    model.permits.release(100_000)
    assert pipeline.close(60)
    assert camera.closed


@pytest.mark.slow
def test_slow_model_builds_no_backlog_and_gets_latest_frame(running_pipeline):
    """5,000 frames, with the model finishing one for every 15: 500 ms against 30 frames a second."""
    pipeline, camera, model = running_pipeline
    color = np.zeros((128, 160, 3), np.uint8)
    frame = make_aligned_frame(np.ones((128, 160)), color)
    camera.feed(frame)
    wait_until(lambda: model.entered == 1)
    try:
        for index in range(1, 5001):
            camera.feed(replace(frame, color=color, depth_time_s=index))
            if index % 15 == 0:
                model.permits.release()
                wait_until(lambda: model.entered == 1 + index // 15)  # noqa: B023
                assert pipeline.get_latest_result().index == index - 14
            if index == 300:
                tracemalloc.start()
        assert tracemalloc.get_traced_memory()[1] < 10_000_000  # the frames come to 700 MB
    finally:
        tracemalloc.stop()
    assert pipeline.get_status().dropped == 5000 - 5000 // 15 - 1  # all but those taken and the one waiting


def test_controls_return_while_the_model_is_busy_and_apply_to_the_paused_frame(running_pipeline):
    pipeline, camera, model = running_pipeline
    camera.feed(make_small_frame())
    wait_until(lambda: model.entered == 1)
    pipeline.pause(True)
    camera.feed(make_small_frame(depth=0.5))
    pipeline.configure(PreviewOptions(rate=16, far_m=1.0))
    assert pipeline.get_status().busy and pipeline.get_latest_result().index == 0
    model.permits.release(2)
    wait_until(lambda: not pipeline.get_status().busy)
    result = pipeline.get_latest_result()
    assert (result.index, result.options.rate) == (1, 16)
    np.testing.assert_allclose(result.sensor.points[:, 2], 0.8, atol=0.01)


def test_status_reports_camera_error(running_pipeline):
    pipeline, camera, _ = running_pipeline
    camera.feed(Egp3dError("It was unplugged."))
    assert str(wait_until(lambda: pipeline.get_status().error)) == "It was unplugged."


def test_result_of_previous_source_is_discarded(running_pipeline):
    pipeline, camera, model = running_pipeline
    camera.feed(make_small_frame())
    wait_until(lambda: model.entered == 1)
    pipeline.open(lambda: egp3d.open_camera("no such folder"))
    model.permits.release()
    wait_until(lambda: not pipeline.get_status().busy and pipeline.get_status().error)
    assert pipeline.get_latest_result() is None


def test_status_reports_model_load_error():
    pipeline = Pipeline(lambda: egp3d.load_model("missing.safetensors"))
    assert "There is no file" in str(wait_until(lambda: pipeline.get_status().error))
    assert pipeline.close(60)


def test_sequence_skips_only_its_damaged_frame(tmp_path):
    for index in range(4):
        write_frame(make_small_frame(), tmp_path / str(index))
    (tmp_path / "2" / "depth.png").write_text("")
    model = BlockingModel()
    indices = []
    pipeline = Pipeline(lambda: model)
    pipeline.open(lambda: egp3d.open_camera(tmp_path))
    for _ in range(4):
        previous = pipeline.get_latest_result()
        model.permits.release()
        wait_until(lambda: pipeline.get_latest_result() is not previous)  # noqa: B023
        indices.append(pipeline.get_latest_result().index)
    assert indices == [0, 1, 3, 0]
    assert "damaged" in str(pipeline.get_status().error)
    model.permits.release(1000)
    assert pipeline.close(60)


def test_changing_one_method_reuses_the_other_cloud_until_options_change():
    model = OffsetModel("offset")
    pipeline = Pipeline(lambda: model)
    pipeline.open(lambda: StillCamera(make_small_frame(), "still"))
    first = wait_until(pipeline.get_latest_result)
    pipeline.select_methods((BILINEAR, DEFAULT_MODEL))
    wait_until(lambda: pipeline.get_latest_result().outputs[0].name == "bilinear")
    assert pipeline.get_latest_result().upsampled is first.upsampled
    assert model.call_count == 1
    pipeline.configure(PreviewOptions(far_m=5))
    wait_until(lambda: pipeline.get_latest_result().options.far_m == 5)
    assert model.call_count == 2
    assert pipeline.close(60)


def test_close_cancels_running_model():
    pipeline = Pipeline(lambda: OffsetModel("slow", blocked=True))
    pipeline.open(lambda: StillCamera(make_small_frame(), "still"))
    wait_until(lambda: (progress := pipeline.get_status().progress) and progress.total == 10)
    assert pipeline.close(60)
    assert pipeline.get_status().error is None
