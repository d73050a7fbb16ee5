from dataclasses import replace

import numpy as np
import pytest

from egp3d import Egp3dError, capture_sample, open_camera, write_frame
from egp3d.cli import main
from egp3d.processing.burst_average import CaptureRejectedError
from egp3d.workflows.quality_measurement import check_flatness
from tests.support.fake_cameras import ScriptedCamera, X, make_box_mask
from tests.support.synthetic_scenes import make_small_frame


def test_sample_has_one_to_four_ratio_and_reference_excludes_sparse_frame():
    sample = capture_sample(ScriptedCamera(lambda n, frame: replace(frame, depth=frame.depth + 0.002 * (n == 16))))
    np.testing.assert_array_equal(sample.mask, make_box_mask())
    assert len(sample.dense) == 4 * len(sample.sparse) > 3400
    assert all(len(np.unique(cloud.points, axis=0)) == len(cloud) for cloud in (sample.sparse, sample.dense))
    assert sample.sparse.points[:, 2].mean() == pytest.approx(0.502, abs=0.0001)
    assert sample.dense.points[:, 2].mean() == pytest.approx(0.5, abs=0.00003)
    assert sample.dense.points[:, 2].std() < 0.0003
    assert sample.metadata["flags"] == []


def test_large_object_gives_2048_and_8192_points():
    sample = capture_sample(
        ScriptedCamera(lambda _, frame: replace(frame, depth=np.where(make_box_mask(30, 100), 0.5, 0))),
        lambda f: f.depth > 0.1,
    )
    assert (len(sample.sparse), len(sample.dense)) == (2048, 8192)


def test_reference_distrusts_mixed_and_flickering_pixels_and_rejects_spikes():
    def change(number, frame):
        depth = frame.depth.copy()
        depth[40:80, 49] = 0.65
        depth[60, 70] = (0.5, 0.8)[number % 2]
        depth[62, 80] *= number % 3 > 0
        depth[64, 90] += 0.1 * (number == 3)
        return replace(frame, depth=np.where(depth > 0, depth, np.nan))

    sample = capture_sample(ScriptedCamera(change))
    assert not (sample.trusted[40:80, 49].any() or sample.trusted[60, 70] or sample.trusted[62, 80])
    assert sample.trusted[64, 90] and sample.reference[64, 90] == pytest.approx(0.5, abs=0.001)
    assert sample.trusted.mean() > 0.99


def test_capture_waits_for_stable_white_balance():
    tint = np.array([0, 30, 0], np.uint8)
    source = ScriptedCamera(lambda number, frame: replace(frame, color=frame.color + tint * (number < 5)))
    assert capture_sample(source).frame.color[0, 0].tolist() == [120, 120, 120]
    assert source.count == 5 + 17


def test_capture_reports_repeatability_and_only_flatness_check_reports_bias():
    bow = 0.01 * ((X - 79.5) / 79.5) ** 2
    sample = capture_sample(ScriptedCamera(lambda _, frame: replace(frame, depth=frame.depth + bow), 0.003), burst=64)
    assert sample.metadata["reference"]["repeatability_m"] == pytest.approx(0.0004, abs=0.00005)
    assert "accura" not in str(sample.metadata)
    flatness = check_flatness(ScriptedCamera(lambda _, frame: replace(frame, depth=0.8 + bow), 0.003))
    assert flatness.bow_m == pytest.approx(0.01, abs=0.001)
    assert flatness.repeatability_m == pytest.approx(0.0004, abs=0.00005)
    with pytest.raises(CaptureRejectedError, match="not one flat surface"):
        check_flatness(ScriptedCamera(), 8)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda n, frame: replace(frame, depth=np.where(make_box_mask(50 + n // 6), 0.5, 0.8)), "moved"),
        (lambda n, frame: replace(frame, depth=frame.depth + 0.0007 * n * make_box_mask()), "moved"),
        (lambda n, frame: replace(frame, color=frame.color // (1 + n // 4 % 2)), "exposure has not settled"),
        (lambda n, frame: replace(frame, depth_time_s=0.0, color_time_s=0.2 * (n == 9)), "200 ms apart"),
        (lambda n, frame: replace(frame, depth=np.where(make_box_mask(70, 20), 0.5, 0.8)), "needs 256. Move closer"),
        (lambda n, frame: replace(frame, depth=frame.depth * 0 + 1), "No object"),
    ],
    ids=["slides", "recedes", "flickers", "skewed", "small", "absent"],
)
def test_capture_rejects_unusable_burst_with_reason(change, reason):
    with pytest.raises(Egp3dError, match=reason):
        capture_sample(ScriptedCamera(change))


@pytest.mark.slow
def test_capture_rejects_moving_demo_and_flags_its_miscalibration():
    with open_camera("demo:miscalibrated") as demo:
        for _ in range(25):
            demo.grab()
        with pytest.raises(CaptureRejectedError, match="moved"):
            capture_sample(demo)
        demo.show_object("cup", 1)
        assert capture_sample(demo).metadata["flags"] == ["misaligned"]


def test_capture_command_reports_source_that_is_too_short(tmp_path, capsys):
    for index in range(3):
        write_frame(make_small_frame(), tmp_path / "take" / str(index))
    assert (
        main(["dataset", "capture", str(tmp_path / "set"), "--source", str(tmp_path / "take"), "--object", "cup"]) == 1
    )
    assert "ended after 3 frames; expected 17" in capsys.readouterr().err
