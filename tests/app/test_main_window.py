"""The real window on a real X display, which `make test` provides with Xvfb."""

import threading

import numpy as np
import pytest
import trimesh
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFileDialog

from egp3d import Frame, Intrinsics, Rig, open_camera, write_frame
from egp3d.app.live.saving import save_cloud_pair
from egp3d.app.pair_dialog import PairDialog
from egp3d.drivers.driver import Device
from egp3d.drivers.playback import StillCamera
from egp3d.errors import Cancelled
from tests.support.fake_cameras import BlockingModel
from tests.support.fake_driver import FULL_MODE, FakeUsbBus
from tests.support.qt import (
    LEFT,
    WAIT_MS,
    click_point,
    compute_drawn_fraction,
    drop_paths,
    needs_display,
    wait_for_result,
    wait_until,
    wait_until_fully_drawn,
)
from tests.support.synthetic_scenes import make_aligned_frame, make_small_frame

pytestmark = needs_display


@pytest.mark.slow
def test_demo_updates_both_views_without_gl_errors(open_main_window, qtbot, capfd):
    window = open_main_window("demo")
    first = wait_for_result(qtbot, window)
    comparison = window.live.comparison
    result = wait_for_result(qtbot, window, lambda result: result.index > first.index)
    assert all(compute_drawn_fraction(view) > 0.3 for view in comparison.views)
    assert f"{len(result.sensor):,} points" in comparison.counts[0].text()
    assert f"{len(result.upsampled):,} points" in comparison.counts[1].text()
    assert comparison.badge.isVisible()
    assert not any(
        image.pixmap().isNull() for image in (window.live.sidebar.color_thumbnail, window.live.sidebar.depth_thumbnail)
    )
    words = "Camera", "Model", "Latency", "Dropped", "Device CPU"
    qtbot.waitUntil(lambda: all(word in window.status.text() for word in words), timeout=WAIT_MS)
    assert capfd.readouterr() == ("", "")  # PyOpenGL checks every call, and pyqtgraph prints what it raises


def test_picked_point_matches_cloud_and_saved_file(open_main_window, qtbot, tmp_path, monkeypatch):
    lens = Intrinsics(41, 61, 50, 50, 20, 30)
    window = open_main_window(Frame(np.full((61, 41), 0.5), np.zeros((61, 41, 3), np.uint8), Rig(lens, lens)))
    view = window.live.comparison.views[0]
    readout = window.live.sidebar.measurement
    click_point(qtbot, view, (0.06, 0.08, 0.5))
    assert "(0.0600, 0.0800, 0.5000) m" in readout.text()
    click_point(qtbot, view, (-0.03, -0.04, 0.5))
    assert "Distance 150.0 mm" in readout.text()
    qtbot.keyClick(window, Qt.Key.Key_Escape)
    assert "Distance" not in readout.text()

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "恐龙"), "PLY (*.ply)"))
    for _ in range(2):
        qtbot.waitUntil(window.live.save_button.isEnabled)
        with qtbot.waitSignal(window.live.saver.status_message, timeout=WAIT_MS):
            qtbot.mouseClick(window.live.save_button, LEFT)
    names = {"恐龙-sensor.ply", "恐龙-x4.ply", "恐龙-2-sensor.ply", "恐龙-2-x4.ply"}
    assert {file.name for file in tmp_path.glob("*.ply")} == names
    result = window.live.comparison.result
    for points in (result.sensor.points, trimesh.load(tmp_path / "恐龙-sensor.ply").vertices):
        assert np.abs(points - (0.06, 0.08, 0.5)).max(1).min() < 1e-6
    assert len(trimesh.load(tmp_path / "恐龙-x4.ply").vertices) == len(result.upsampled)


def test_cancelled_save_leaves_neither_cloud(open_main_window, tmp_path):
    result = open_main_window(make_small_frame()).live.comparison.result

    def cancel_during_second_cloud(written, total):
        if written > len(result.sensor):
            raise Cancelled

    with pytest.raises(Cancelled):
        save_cloud_pair(result, tmp_path / "out" / "a.xyz", cancel_during_second_cloud)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_controls_apply_to_still_frame_and_are_remembered(open_main_window, qtbot, tmp_path):
    depth = np.select([np.arange(60) < 30, np.arange(60) == 30], [0.5, 0.6], 0.7) * np.ones((40, 1))
    write_frame(make_aligned_frame(depth), tmp_path / "step")
    window = open_main_window(tmp_path / "step")
    sidebar = window.live.sidebar
    view = window.live.comparison.views[1]
    assert sidebar.removed_count.text() == "40 flying pixels removed"
    qtbot.keyClick(window, "u")
    assert len(wait_for_result(qtbot, window, lambda result: not result.options.flying_pixel_filter).sensor) == 2400
    qtbot.mouseClick(sidebar.rate.buttons[16], LEFT)
    assert len(wait_for_result(qtbot, window, lambda result: result.options.rate == 16).upsampled) > 15 * 2400
    for key in "23":
        wait_until_fully_drawn(qtbot, window)
        previous_rgba = view.sprites.rgba
        qtbot.keyClick(window, key)
        wait_until(qtbot, lambda: not np.array_equal(view.sprites.rgba, previous_rgba))  # noqa: B023
    sidebar.far.setValue(0.55)
    assert len(wait_for_result(qtbot, window, lambda result: result.options.far_m == 0.55).sensor) == 1200
    window.close()

    reopened = open_main_window(None)
    assert reopened.live.comparison.result.options == sidebar.options
    assert (reopened.live.sidebar.color_mode.value, reopened.live.sidebar.source.currentText()) == ("shading", "step")


@pytest.mark.slow
def test_damaged_settings_fall_back_to_the_defaults(open_main_window, tmp_path):
    (tmp_path / "settings.ini").write_text(
        "[General]\nrate=7\nfar_m=far\nnear_m=nan\ngeometry=1\nrecent=3\nsource=/gone\n"
        "point_size=1e300\nleft_method=/gone.safetensors\nright_method=a,b\n"
    )
    result = open_main_window(None).live.comparison.result
    assert (result.options.rate, result.options.far_m, result.source.simulated) == (4, 20, True)
    assert [output.name for output in result.outputs] == ["sensor", "live"]


def test_dropped_sequence_plays_and_seeks(open_main_window, qtbot, tmp_path):
    for index in range(5):
        write_frame(make_small_frame(depth=0.5 + index / 10), tmp_path / "take" / str(index))
    window = open_main_window(make_small_frame())
    assert not window.live.playback.slider.isVisible()
    drop_paths(window, tmp_path / "take")
    wait_for_result(qtbot, window, lambda result: result.index > 0)
    window.live.playback.slider.setValue(0)
    window.live.playback.slider.setValue(3)
    assert window.live.playback.pause_button.isChecked()
    qtbot.waitUntil(lambda: window.live.playback.position.text() == "Frame 4 of 5")
    qtbot.keyClick(window, ",")
    result = wait_for_result(qtbot, window, lambda result: result.index == 2)
    for cloud in (result.sensor, result.upsampled):
        assert cloud.points[:, 2].min() == pytest.approx(0.7, abs=0.01)
    qtbot.keyClick(window, Qt.Key.Key_Space)
    wait_for_result(qtbot, window, lambda result: result.index != 2)


def test_dropped_image_pair_asks_for_depth_unit(open_main_window, qtbot, tmp_path):
    Image.fromarray(np.full((40, 48), 3000, np.uint16)).save(tmp_path / "b_depth.png")
    Image.new("RGB", (48, 40)).save(tmp_path / "a.png")
    window = open_main_window(make_small_frame())
    drop_paths(window, tmp_path / "a.png", tmp_path / "b_depth.png")
    dialog = window.findChild(PairDialog)
    for box, value in zip(dialog.intrinsics, (60, 60, 23.5, 19.5), strict=True):
        box.setValue(value)
    assert not dialog.open_button.isEnabled()
    dialog.unit.setCurrentText("0.25 mm")
    qtbot.mouseClick(dialog.open_button, LEFT)
    result = wait_for_result(qtbot, window, lambda result: result.source.name == "b_depth")
    np.testing.assert_allclose(result.sensor.points[:, 2], 0.75)


def test_source_error_is_plain_text_and_next_source_opens(open_main_window, qtbot, tmp_path):
    window = open_main_window(tmp_path / "<b>gone", wait=False)
    qtbot.waitUntil(window.live.banner.isVisible)
    assert "<b>gone: Nothing has that name" in window.live.banner.message.text()
    assert window.live.banner.message.textFormat() == Qt.TextFormat.PlainText
    window.live.open(StillCamera(make_small_frame(), "still"))
    wait_for_result(qtbot, window)
    assert not window.live.banner.isVisible()


def test_controls_respond_while_model_is_blocked(open_main_window, qtbot):
    model = BlockingModel()
    window = open_main_window(make_small_frame(), model, wait=False)
    wait_until(qtbot, lambda: model.entered)
    qtbot.keyClick(window, "x")
    assert window.live.sidebar.options.rate == 16
    assert window.live.comparison.result is None
    model.permits.release(2)
    wait_for_result(qtbot, window, lambda result: result.options.rate == 16)


@pytest.mark.slow
def test_every_real_capture_opens(shared, open_main_window, qtbot):
    window = open_main_window(make_small_frame())
    for directory in sorted((shared / "data/captures").iterdir()):
        drop_paths(window, directory)
        wait_for_result(qtbot, window, lambda result: result.source.name == directory.name)  # noqa: B023
        assert all(compute_drawn_fraction(view) > 0.2 for view in window.live.comparison.views), directory.name
        assert not window.live.banner.isVisible()


@pytest.mark.slow
def test_realsense_bag_plays(shared, open_main_window):
    window = open_main_window(shared / "data/recordings/d435.bag")
    assert all(compute_drawn_fraction(view) > 0.1 for view in window.live.comparison.views)


def test_camera_is_listed_controlled_and_recorded(open_main_window, qtbot, tmp_path, monkeypatch):
    bus = FakeUsbBus()
    window = open_main_window(make_small_frame())
    live = window.live
    panel = live.sidebar.camera
    qtbot.waitUntil(lambda: live.discovery._thread.is_alive())
    live.discovery.stop()
    live.discovery.devices = [Device("orbbec:A", "Femto")]
    monkeypatch.setattr("egp3d.app.live.tab.open_camera", lambda *_, **__: bus.open())
    qtbot.waitUntil(lambda: live.sidebar.source.findText("Femto A") >= 0)
    bus.queue_frames([0])
    live.sidebar.source.activated.emit(live.sidebar.source.findText("Femto A"))
    wait_for_result(qtbot, window, lambda result: result.source.name == "Mock A")
    qtbot.waitUntil(lambda: "Skew 0 ms" in window.status.text())
    assert panel.mode.currentText() == str(FULL_MODE) and not panel.numbers["range"].isVisible()
    panel.switches["emitter"].click()
    qtbot.waitUntil(lambda: bus.values == {"emitter": 0}, timeout=WAIT_MS)

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "take"), ""))
    live.playback.record.button.click()
    live.playback.pause_button.click()  # pausing the preview does not pause the recording
    bus.queue_frames(range(1, 11))
    qtbot.waitUntil(lambda: "10 frames, 0 dropped" in live.playback.record.counts.text(), timeout=WAIT_MS)
    with qtbot.waitSignal(live.playback.record.finished, timeout=WAIT_MS):
        live.playback.record.button.click()
    assert len(open_camera(tmp_path / "take.mcap")) == 10


@pytest.mark.slow
def test_blocked_camera_is_reported_and_window_still_responds_and_closes(open_main_window, qtbot, monkeypatch):
    bus = FakeUsbBus()
    unblock = threading.Event()
    window = open_main_window(make_small_frame())
    monkeypatch.setattr(bus.driver, "close", lambda _: unblock.wait())
    bus.queue_frames([0])
    bus.items.put(lambda: unblock.wait() and [])
    window.live.open(bus.open)
    try:
        qtbot.waitUntil(lambda: "No frames" in window.live.banner.message.text(), timeout=WAIT_MS)
        qtbot.keyClick(window, "x")
        wait_for_result(qtbot, window, lambda result: result.options.rate == 16)
        window.close()
        assert not (window.isVisible() or window.stopped_cleanly)  # so the application exits without that thread
    finally:
        unblock.set()
    window.stopped_cleanly = window.live.pipeline.close(60)


def test_still_frame_shows_no_rates_and_disables_camera_controls(open_main_window, qtbot):
    window = open_main_window(make_small_frame())
    wait_until(qtbot, lambda: window.status.text().startswith("Still frame"))
    assert "fps" not in window.status.text()
    assert "Latency" not in window.status.text()
    assert not window.live.sidebar.temporal_filter.isEnabled()
    disabled_keys = {action.shortcut().toString() for action in window.findChildren(QAction) if not action.isEnabled()}
    assert disabled_keys == {"Space", ",", ".", "Ctrl+R"}
    window.tabs.setCurrentWidget(window.dataset)
    assert not window.dataset.capture_page.flatness_button.isEnabled()
