"""Comparing two methods in the real window."""

import shutil

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtWidgets import QFileDialog

from egp3d import Frame, PointCloud, Rig
from egp3d.models.registry import MODEL_SPECS
from tests.support.fake_cameras import OffsetModel
from tests.support.qt import (
    LEFT,
    WAIT_MS,
    click_point,
    grab_view_image,
    needs_display,
    wait_for_result,
    wait_until,
    wait_until_fully_drawn,
)
from tests.support.synthetic_scenes import BLUE, RED, make_aligned_frame, make_disc_frame, make_intrinsics

pytestmark = needs_display


class BlueModel(OffsetModel):
    def upsample(self, frame, rate, progress):
        return PointCloud.from_frame(make_aligned_frame(frame.depth, np.full_like(frame.color, BLUE)))


def make_ramp_frame():
    """Depth rises by 2 mm per column, from 0.5 m."""
    depth = 0.5 + 0.002 * np.arange(48) * np.ones((40, 1))
    return make_aligned_frame(depth, np.full((40, 48, 3), RED, np.uint8))


def choose_item(box, text):
    box.activated.emit(box.findText(text, Qt.MatchFlag.MatchStartsWith))


def wait_for_methods(qtbot, window, *names):
    return wait_for_result(qtbot, window, lambda result: tuple(output.name for output in result.outputs) == names)


def to_viewport(view, x, y):
    return view.mapFromScene(view.box.mapViewToScene(QPointF(x, y)))


@pytest.mark.slow
def test_panes_show_label_save_and_remember_their_methods(open_main_window, qtbot, tmp_path, monkeypatch):
    weights_path = shutil.copy(MODEL_SPECS["live"].weights_path, tmp_path / "tuned.safetensors")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(weights_path), ""))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "ramp.ply"), ""))
    window = open_main_window(make_ramp_frame())
    comparison = window.live.comparison
    assert [view.caption for view in comparison.views] == ["Sensor", "live 4\N{MULTIPLICATION SIGN}"]
    choose_item(comparison.method_boxes[0], "bilinear")
    choose_item(comparison.method_boxes[1], "Weights file")
    result = wait_for_methods(qtbot, window, "bilinear", "tuned.safetensors")
    assert [view.caption.split()[0] for view in comparison.views] == ["bilinear", "tuned.safetensors"]
    assert len(result.outputs[0].cloud) == 4 * 40 * 48

    with qtbot.waitSignal(window.live.saver.status_message, timeout=WAIT_MS):
        qtbot.mouseClick(window.live.save_button, LEFT)
    assert {path.name for path in tmp_path.glob("*.ply")} == {"ramp-bilinear-x4.ply", "ramp-x4.ply"}
    assert b"comment model: bilinear\n" in (tmp_path / "ramp-bilinear-x4.ply").read_bytes()
    assert b"comment model: tuned.safetensors\n" in (tmp_path / "ramp-x4.ply").read_bytes()
    window.close()
    wait_for_methods(qtbot, open_main_window(make_ramp_frame()), "bilinear", "tuned.safetensors")


def test_invalid_weights_file_is_reported_and_keeps_method(open_main_window, tmp_path, monkeypatch):
    (tmp_path / "notes.safetensors").write_text("not weights")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "notes.safetensors"), ""))
    window = open_main_window(make_ramp_frame(), OffsetModel("offset"))
    box = window.live.comparison.method_boxes[1]
    choose_item(box, "Weights file")
    assert "notes.safetensors" in window.live.banner.message.text()
    assert box.currentText() == "Default model"


@pytest.mark.slow
def test_point_model_runs_on_isolated_object_in_3d_and_2d(open_main_window, qtbot):
    window = open_main_window(make_disc_frame(clutter=True))
    comparison = window.live.comparison
    choose_item(comparison.method_boxes[1], "eva")
    result = wait_for_methods(qtbot, window, "sensor", "eva")
    assert result.options.isolate_object
    assert len(result.upsampled) == 4 * len(result.sensor) == len(comparison.views[1].sprites.points)
    qtbot.keyClick(window, "d")
    wait_until_fully_drawn(qtbot, window)
    assert comparison.images.difference_view.color_scale.high < 2


def test_fill_holes_is_off_until_switched_on(open_main_window, qtbot):
    depth = np.ones((40, 48))
    depth[16:22, 20:26] = np.nan
    window = open_main_window(make_aligned_frame(depth), OffsetModel("offset"))
    assert len(window.live.comparison.result.upsampled) == 40 * 48 - 36
    qtbot.keyClick(window, "h")
    result = wait_for_result(qtbot, window, lambda result: result.options.fill_holes)
    assert (len(result.sensor), result.upsampled.filled.sum()) == (40 * 48 - 36, 36)


def test_wipe_and_flip_show_each_cloud_in_one_view(open_main_window, qtbot):
    window = open_main_window(make_ramp_frame(), BlueModel("blue"))
    view = window.live.comparison.views[0]

    def get_column_colors():
        row = grab_view_image(view)[view.height() // 2 - 40]
        return ["red" if red > blue else "blue" for red, _, blue in row[(np.array([0.4, 0.6]) * len(row)).astype(int)]]

    qtbot.keyClick(window, "w")
    wait_until_fully_drawn(qtbot, window)
    assert get_column_colors() == ["red", "blue"]
    camera = view.viewMatrix()
    target = QPoint(round(0.7 * view.width()), 100)
    qtbot.mousePress(view, LEFT, pos=QPoint(view.width() // 2, 100))
    qtbot.mouseMove(view, target)
    qtbot.mouseRelease(view, LEFT, pos=target)
    assert get_column_colors() == ["red", "red"]
    assert view.viewMatrix() == camera
    for expected in ("blue", "red", "blue"):
        qtbot.keyClick(window, "b")
        assert get_column_colors() == [expected] * 2


@pytest.mark.parametrize(("offset_m", "dominant_channel"), [(0.003, 0), (-0.003, 2)])
def test_difference_map_is_signed_and_has_scale_and_readout(open_main_window, qtbot, offset_m, dominant_channel):
    window = open_main_window(make_ramp_frame(), OffsetModel("offset", offset_m))
    images = window.live.comparison.images
    view = images.difference_view
    qtbot.keyClick(window, "d")
    wait_until_fully_drawn(qtbot, window)
    assert view.isVisible()
    assert (view.color_scale.low, view.color_scale.high) == (-3, 3)
    assert (view.image.image.argmax(-1) == dominant_channel).all()
    view.scene().sigMouseMoved.emit(view.box.mapViewToScene(QPointF(10, 20)))
    for expected in ("Pixel (10, 20)", "Sensor: 520.0 mm", f"Difference: {1000 * offset_m:+.1f} mm", "RGB: 255, 0, 0"):
        assert expected in images.readout.text()


def test_profile_follows_line_drawn_in_2d_or_3d(open_main_window, qtbot):
    frame = make_ramp_frame()
    window = open_main_window(frame, OffsetModel("offset", 0.003))
    comparison = window.live.comparison

    def check_profile(first_mm, last_mm):
        wait_until(qtbot, comparison.profile.isVisible)
        sensor_mm, model_mm = (curve.yData for curve in comparison.profile.curves)
        assert sensor_mm[[0, -1]] == pytest.approx((first_mm, last_mm), abs=0.01)
        assert model_mm - sensor_mm == pytest.approx(3, abs=0.01)
        qtbot.keyClick(window, Qt.Key.Key_Escape)
        assert comparison.profile.isHidden()

    for column in (15, 25):
        click_point(qtbot, comparison.views[0], frame.rig.depth.unproject(frame.depth)[20, column])
    check_profile(530, 550)
    qtbot.keyClick(window, "i")
    wait_until_fully_drawn(qtbot, window)
    view = comparison.images.depth_views[1]
    view.grab()  # painting applies the pending auto-range
    for column in (5, 40):
        qtbot.mouseClick(view.viewport(), LEFT, pos=to_viewport(view, column, 20))
    check_profile(510, 580)


def test_images_are_full_size_and_zoom_together_across_cameras(open_main_window, qtbot):
    color_from_depth = np.eye(4)
    color_from_depth[0, 3] = 0.05  # 12 colour pixels at 0.5 m
    rig = Rig(make_intrinsics(48, 40, 60), make_intrinsics(96, 80, 120), color_from_depth)
    frame = Frame(np.full((40, 48), 0.5), np.zeros((80, 96, 3), np.uint8), rig, np.full((40, 48), 900, np.uint16))
    window = open_main_window(frame)
    images = window.live.comparison.images
    qtbot.keyClick(window, "i")
    wait_until_fully_drawn(qtbot, window)
    views = *images.depth_views, images.infrared_view, images.color_view
    assert [view.image.image.shape[:2] for view in views] == [(40, 48), (80, 96), (40, 48), (80, 96)]

    leader = images.depth_views[0].box
    leader.setRange(QRectF(15, 5, 10, 10), padding=0)
    leader.sigRangeChangedManually.emit([True, True])
    centers = [view.box.viewRect().center().toTuple() for view in views]
    np.testing.assert_allclose(centers, [(20, 10)] * 3 + [(52.5, 20.5)], atol=0.01)
    assert images.color_view.box.viewRect().height() == pytest.approx(2 * leader.viewRect().height(), rel=0.02)
