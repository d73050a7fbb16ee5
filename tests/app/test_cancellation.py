"""Progress and Cancel of the Live tab's slow models, in the real window."""

import pytest

from egp3d import write_frame
from egp3d.pipeline import methods
from tests.support.fake_cameras import OffsetModel
from tests.support.qt import LEFT, needs_display, wait_for_result, wait_until
from tests.support.synthetic_scenes import make_small_frame

pytestmark = needs_display


@pytest.fixture
def blocked_model(monkeypatch):
    """Replaces `large` with a model that reports progress until the test lets it finish."""
    model = OffsetModel("large", 0.01, blocked=True)
    monkeypatch.setattr(methods, "load_model", lambda *_: model)
    return model


def wait_for_model(qtbot, window, name):
    return wait_for_result(qtbot, window, lambda result: result.outputs[1].name == name)


def test_still_frame_shows_live_and_then_large(open_main_window, qtbot, blocked_model):
    window = open_main_window(make_small_frame(), still_model="large")
    live = window.live
    wait_until(qtbot, lambda: live.upgrade.label.text() == "Computing large: 3 of 10")
    assert live.comparison.views[1].caption.startswith("live")
    blocked_model.can_finish.set()
    wait_for_model(qtbot, window, "large")
    assert live.comparison.views[1].caption.startswith("large")
    live.comparison.method_boxes[0].select_method("bilinear")
    result = wait_for_result(qtbot, window, lambda result: result.outputs[0].name == "bilinear")
    assert (result.outputs[1].name, blocked_model.call_count) == ("large", 1)


@pytest.mark.slow
def test_shipped_large_model_replaces_live_for_still_frame(open_main_window, qtbot):
    window = open_main_window(make_small_frame(), still_model="large")
    result = wait_for_model(qtbot, window, "large")
    assert len(result.upsampled) > 3.9 * len(result.sensor)


def test_cancel_keeps_live_and_does_not_restart_large(open_main_window, qtbot, blocked_model):
    window = open_main_window(make_small_frame(), still_model="large")
    upgrade = window.live.upgrade
    wait_until(qtbot, lambda: blocked_model.call_count)
    qtbot.mouseClick(upgrade.cancel, LEFT)
    wait_until(qtbot, upgrade.isHidden)
    qtbot.wait(600)
    assert (blocked_model.call_count, upgrade.busy) == (1, False)
    assert window.live.comparison.result.outputs[1].name == "live"


def test_large_runs_only_while_sequence_is_paused(open_main_window, qtbot, blocked_model, tmp_path):
    for index in range(3):
        write_frame(make_small_frame(), tmp_path / "take" / str(index))
    window = open_main_window(tmp_path / "take", still_model="large")
    qtbot.wait(600)
    assert blocked_model.call_count == 0
    window.live.playback.pause_button.click()
    wait_until(qtbot, lambda: blocked_model.call_count)
    paused_index = window.live.comparison.result.index
    window.live.playback.pause_button.click()
    wait_until(qtbot, window.live.upgrade.isHidden)
    assert wait_for_result(qtbot, window, lambda result: result.index != paused_index).outputs[1].name == "live"


def test_cancel_of_chosen_model_restores_default_method(open_main_window, qtbot, blocked_model):
    window = open_main_window(make_small_frame())
    live = window.live
    live.comparison.method_boxes[1].select_method("large")
    wait_until(qtbot, lambda: live.inference_progress.label.text() == "Computing large: 3 of 10")
    qtbot.mouseClick(live.inference_progress.cancel, LEFT)
    wait_until(qtbot, lambda: not live.pipeline.get_status().busy and live.inference_progress.isHidden())
    assert live.comparison.method_boxes[1].currentText() == "Default model"
    assert live.banner.isHidden()
