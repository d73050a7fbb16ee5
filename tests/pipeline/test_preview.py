import numpy as np
import pytest

from egp3d.drivers.demo import DemoCamera
from egp3d.evaluation.depth_metrics import compute_depth_metrics
from egp3d.pipeline.capture import SourceInfo
from egp3d.pipeline.methods import DEFAULT_MODEL, SENSOR, MethodOutput
from egp3d.pipeline.preview import Preview, PreviewOptions
from egp3d.pipeline.result import PipelineResult
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.processing.temporal_filter import TemporalFilter
from tests.support.fake_cameras import OffsetModel
from tests.support.synthetic_scenes import make_aligned_frame


def compute_jitter(depths):
    return np.sqrt(np.nanmean(np.minimum(np.abs(np.diff(depths, axis=0)), 0.01) ** 2))


def count_hole_changes(depths):
    return np.diff(np.isnan(depths), axis=0).sum()


@pytest.mark.slow
def test_temporal_filter_reduces_jitter_and_flickering_holes_in_static_scene(model):
    camera = DemoCamera()
    camera.show_object("vase", 1)
    preview = Preview(ObjectSegmenter())
    frames = [preview.prepare(camera.read(), PreviewOptions(), is_streaming=True) for _ in range(24)][16:]
    sensor = [prepared.frame.depth for prepared in frames]
    filtered = [prepared.upsample(model).to_depth_image() for prepared in frames]
    unfiltered = [model.upsample(prepared.frame).to_depth_image() for prepared in frames]
    assert compute_jitter(filtered) < min(compute_jitter(sensor) / 3, compute_jitter(unfiltered) / 2)
    assert count_hole_changes(filtered) < count_hole_changes(unfiltered) / 2


@pytest.mark.slow
@pytest.mark.parametrize("frame_step", [1, 3])
def test_temporal_filter_does_not_degrade_moving_objects(model, frame_step):
    camera = DemoCamera()
    preview = Preview(ObjectSegmenter())
    filtered_errors = []
    unfiltered_errors = []
    for index in range(36):
        frame = camera.read()
        if index % frame_step == 0:
            prepared = preview.prepare(frame, PreviewOptions(), is_streaming=True)
        if index % 6 != 3:
            continue
        truth = camera.truth(frame, 2)
        moving_mask = truth < camera.truth(frame, 2, empty=True)
        for errors, cloud in (filtered_errors, prepared.upsample(model)), (unfiltered_errors, model.upsample(frame)):
            depth = cloud.to_depth_image()
            moving_error = np.nanmean(np.abs(depth - truth).clip(0, 0.01)[moving_mask])
            errors.append((*compute_depth_metrics(depth, truth, frame.rig.depth.upscale(2)), moving_error))
    assert np.less_equal(np.mean(filtered_errors, 0), np.mean(unfiltered_errors, 0) * (1, 1.03, 1.03, 1.03, 1)).all()


def test_temporal_filter_leaves_no_trail_of_removed_object():
    rng = np.random.default_rng(0)
    temporal_filter = TemporalFilter()
    box_mask = np.zeros((60, 80), bool)
    box_mask[20:40, 30:50] = True
    for depth in [np.where(box_mask, 0.99, 1.0)] * 20 + [np.ones(box_mask.shape)]:
        filtered = temporal_filter(make_aligned_frame(depth + rng.normal(0, 0.001, box_mask.shape))).depth
    assert filtered[box_mask].mean() == pytest.approx(1, abs=0.0003)


def test_slow_model_bins_preview_but_not_saved_or_paused_clouds():
    frame = make_aligned_frame(np.ones((48, 640)))
    preview = Preview(ObjectSegmenter())
    binnings = []
    for _ in range(20):
        prepared = preview.prepare(frame, PreviewOptions(), is_streaming=True)
        preview.update_binning(prepared, duration_s=0.06, camera_fps=30)
        binnings.append(prepared.binning)
    assert binnings == [1] * 5 + [2] * 15

    model = OffsetModel("slow")
    outputs = MethodOutput(SENSOR, None, prepared.sensor), MethodOutput(DEFAULT_MODEL, model, prepared.upsample(model))
    result = PipelineResult(SourceInfo("camera", False, None, ()), 0, frame, prepared, outputs, latency_s=0)
    assert len(result.upsampled) == 24 * 320
    assert [len(output.cloud) for output in result.compute_full_resolution_outputs()] == [48 * 640] * 2
    assert preview.prepare(frame, PreviewOptions(), is_streaming=False).binning == 1
