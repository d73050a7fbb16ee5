import csv
import json

import cv2
import numpy as np
import pytest
from PySide6.QtCore import QPointF
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog, QMessageBox

from egp3d import Frame, open_camera, read_rig, write_frame, write_rig
from egp3d.app.calibration.quality_page import ResidualMode
from egp3d.app.calibration.tab import CalibrationPage
from egp3d.app.calibration.wizard import WizardStep
from egp3d.drivers.demo import RIG, WRONG_RIG
from egp3d.io.calibration_store import CalibrationStore
from tests.support.demo_board import advance_board_when_processed
from tests.support.fake_driver import FakeUsbBus, make_color_image, make_depth_image
from tests.support.qt import LEFT, needs_display, wait_for_result, wait_until
from tests.support.synthetic_boards import BROWN, CHESS, compute_rig_errors, make_board_poses, render_board_images
from tests.support.synthetic_scenes import make_aligned_frame

pytestmark = [needs_display, pytest.mark.slow]


def wait_for_verdict(qtbot, page, verdict):
    wait_until(qtbot, lambda: page.alignment and page.alignment.verdict == verdict)
    assert page.verdict_label.text() == verdict.capitalize()


def open_alignment_page(window, qtbot, verdict):
    window.tabs.setCurrentWidget(window.calibration)
    wait_for_verdict(qtbot, window.calibration.alignment_page, verdict)
    return window.calibration.alignment_page


def open_quality_page(window, qtbot):
    window.tabs.setCurrentWidget(window.calibration)
    qtbot.mouseClick(window.calibration.page_selector.buttons[CalibrationPage.QUALITY], LEFT)
    return window.calibration.quality_page


def drag_mouse(qtbot, widget, path):
    """Drag through the window system, pausing because pyqtgraph drops mouse moves that follow each other closely."""
    window = widget.window()
    positions = [widget.mapTo(window, position) for position in path]
    QTest.mouseMove(window.windowHandle(), positions[0])
    QTest.mousePress(window.windowHandle(), LEFT, pos=positions[0])
    for position in positions[1:]:
        qtbot.wait(30)
        QTest.mouseMove(window.windowHandle(), position)
    QTest.mouseRelease(window.windowHandle(), LEFT, pos=positions[-1])


def read_table_row(table, label):
    (row,) = (row for row in range(table.rowCount()) if table.item(row, 0).text() == label)
    return [table.item(row, column).text() for column in range(1, table.columnCount())]


def test_wizard_calibrates_miscalibrated_demo(open_main_window, qtbot, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "saved"), ""))
    advance_board_when_processed(monkeypatch)
    window = open_main_window("demo")
    page = open_alignment_page(window, qtbot, "aligned")
    qtbot.mouseClick(page.demo_button, LEFT)
    wait_for_verdict(qtbot, page, "misaligned")
    qtbot.mouseClick(page.wizard_button, LEFT)
    wizard = page.wizard
    qtbot.mouseClick(wizard.board_page.pdf_button, LEFT)
    wait_until(qtbot, lambda: wizard.next_button.isEnabled() and (tmp_path / "saved.pdf").exists())
    qtbot.mouseClick(wizard.next_button, LEFT)
    assert not wizard.next_button.isEnabled()
    wait_until(qtbot, lambda: all("40 corners" in caption.text() for caption in wizard.collect_page.captions))
    wait_until(qtbot, lambda: wizard.review_page.isVisible() or wizard.banner.isVisible())
    assert "The factory calibration gives" in wizard.review_page.headline_label.text()
    assert wizard.review_page.parameter_table.rowCount() == 24
    qtbot.mouseClick(wizard.save_button, LEFT)
    qtbot.mouseClick(wizard.next_button, LEFT)
    wait_for_verdict(qtbot, page, "aligned")
    assert page.frame.rig == read_rig(tmp_path / "saved.json") == open_camera("demo:miscalibrated").read().rig
    assert json.loads((tmp_path / "saved.json").read_text())["camera"] == "demo:miscalibrated"
    assert np.less(compute_rig_errors(page.frame.rig, RIG), (0.002, 0.05, 0.5)).all()
    assert np.nanmedian(page.frame.depth - window.live.pipeline.camera.truth(page.frame)) == pytest.approx(0, abs=0.001)
    qtbot.mouseClick(page.revert_button, LEFT)
    wait_until(qtbot, lambda: page.frame.rig == WRONG_RIG)
    window.tabs.setCurrentWidget(window.live)
    before = wait_for_result(qtbot, window)
    wait_for_result(qtbot, window, lambda result: result.index > before.index)
    assert capfd.readouterr() == ("", "")


def test_wizard_refuses_source_without_infrared_but_loads_views(open_main_window, qtbot, tmp_path, monkeypatch):
    (directory := tmp_path / "views").mkdir()
    rng = np.random.default_rng(0)
    for index, pose in enumerate(make_board_poses(BROWN, 10)):
        infrared, color, depth = render_board_images(BROWN, pose, rng)
        cv2.imwrite(str(directory / f"{index}_ir.png"), infrared)
        cv2.imwrite(str(directory / f"{index}_color.bmp"), color)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(directory))
    window = open_main_window(Frame(depth, color, BROWN))
    window.tabs.setCurrentWidget(window.calibration)
    page = window.calibration.alignment_page
    wait_until(qtbot, page.wizard_button.isEnabled)
    qtbot.mouseClick(page.wizard_button, LEFT)
    wizard = page.wizard
    assert "no infrared image" in wizard.banner.message.text()
    assert not wizard.next_button.isEnabled()

    wizard.board_page.column_count.setValue(CHESS.columns + 1)
    wizard.board_page.row_count.setValue(CHESS.rows + 1)
    wizard.board_page.square_size.setValue(1000 * CHESS.square_m)
    qtbot.mouseClick(wizard.load_button, LEFT)
    wait_until(qtbot, lambda: not wizard.task.busy)
    assert wizard.step is WizardStep.REVIEW
    value, _, factory_value = read_table_row(wizard.review_page.parameter_table, "Depth k1")
    assert (float(value), factory_value) == (pytest.approx(0.09, abs=0.01), "0.09000")
    rig = wizard.calibration.rig
    qtbot.mouseClick(wizard.next_button, LEFT)
    wait_until(qtbot, lambda: page.frame.rig == rig)


def test_refinement_of_stored_frame_clears_live_warning(open_main_window, qtbot, tmp_path, monkeypatch):
    write_frame(open_camera("demo:miscalibrated").read(), tmp_path / "frame")
    window = open_main_window(tmp_path / "frame")
    wait_until(qtbot, window.live.misaligned.isVisible)
    page = open_alignment_page(window, qtbot, "misaligned")
    for style in ("blend", "edges"):
        before = page.view.image.image
        qtbot.mouseClick(page.style_selector.buttons[style], LEFT)
        wait_until(qtbot, lambda before=before: not np.array_equal(page.view.image.image, before))
    qtbot.mouseClick(page.refine_button, LEFT)
    wait_until(qtbot, page.apply_button.isVisible)
    qtbot.mouseClick(page.apply_button, LEFT)
    wait_for_verdict(qtbot, page, "aligned")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "ros"), ""))
    page.export_button.menu().actions()[2].trigger()
    np.testing.assert_allclose(read_rig(tmp_path / "ros").color_from_depth, page.frame.rig.color_from_depth)
    window.tabs.setCurrentWidget(window.live)
    wait_for_result(qtbot, window, lambda result: result.frame.rig == page.frame.rig)
    wait_until(qtbot, window.live.misaligned.isHidden)
    assert read_rig(tmp_path / "frame/frame.json") == WRONG_RIG


def test_import_asks_before_applying_another_cameras_calibration(open_main_window, qtbot, tmp_path, monkeypatch):
    write_rig(WRONG_RIG, tmp_path / "other.json", {"camera": "realsense:1"})
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "other.json"), ""))
    page = open_alignment_page(open_main_window("demo"), qtbot, "aligned")
    for answer in (QMessageBox.StandardButton.No, QMessageBox.StandardButton.Yes):
        monkeypatch.setattr(QMessageBox, "exec", lambda _, answer=answer: answer)
        page.import_button.menu().actions()[0].trigger()
        assert CalibrationStore("demo").applied == (answer == QMessageBox.StandardButton.Yes)


def test_quitting_in_wizard_switches_emitter_back_on(open_main_window, qtbot):
    bus = FakeUsbBus()
    for time_s in range(3):
        depth = make_depth_image(time_s)
        bus.items.put(
            [depth, depth._replace(stream_type="infrared", depth_unit_m=None, rig=None), make_color_image(time_s)]
        )
    window = open_main_window(bus.open(), wait=False)
    page = open_alignment_page(window, qtbot, "unknown")
    qtbot.mouseClick(page.wizard_button, LEFT)
    qtbot.mouseClick(page.wizard.next_button, LEFT)
    wait_until(qtbot, lambda: bus.values["emitter"] == 0)
    window.close()
    assert bus.values["emitter"] == 1


def test_quality_page_measures_demo_wall_and_exports_csv(open_main_window, qtbot, tmp_path, monkeypatch):
    page = open_quality_page(open_main_window("demo"), qtbot)
    page.frame_count.setValue(3)
    wait_until(qtbot, lambda: page.report)
    assert "not one flat surface" in page.notes_label.text()
    qtbot.mouseClick(page.demo_button, LEFT)
    wait_until(qtbot, lambda: page.report and page.report.sensor.is_planar and page.report.sensor.frame_count == 3)
    assert page.report.upsampled.plane_rms_mm < page.report.sensor.plane_rms_mm
    assert read_table_row(page.table, "Z-accuracy") == ["-", "-"]
    page.true_distance.setValue(0.99)
    assert float(read_table_row(page.table, "Z-accuracy")[0].removesuffix(" mm")) == pytest.approx(10, abs=0.5)
    single_frame_map = page.sensor_view.image.image
    qtbot.mouseClick(page.mode_selector.buttons[ResidualMode.MEAN], LEFT)
    assert not np.array_equal(page.sensor_view.image.image, single_frame_map)

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "wall"), ""))
    qtbot.mouseClick(page.export_button, LEFT)
    sensor, upsampled = csv.DictReader((tmp_path / "wall.csv").read_text().splitlines())
    assert float(sensor["plane_rms_mm"]) == page.report.sensor.plane_rms_mm
    assert (upsampled["model"], upsampled["true_distance_m"]) == ("live", "0.99")


def test_dragging_quality_region_measures_another_part_of_a_still_frame(open_main_window, qtbot):
    depth = 1 + np.random.default_rng(0).normal(0, 0.002, (120, 160))
    depth[:, 96:] = np.nan
    page = open_quality_page(open_main_window(make_aligned_frame(depth)), qtbot)
    wait_until(qtbot, lambda: page.report)
    assert (page.report.sensor.fill_rate, page.report.sensor.frame_count) == (pytest.approx(2 / 3), 1)

    view = page.sensor_view
    qtbot.wait(100)  # for the view to fit the image
    path = [view.mapFromScene(view.box.mapViewToScene(QPointF(x, 60))) for x in (80, 65, 50, 30)]
    drag_mouse(qtbot, view.viewport(), path)
    assert page.region_selector.region == pytest.approx((0, 0.2, 0.6, 0.8), abs=0.01)
    wait_until(qtbot, lambda: page.report)
    assert read_table_row(page.table, "Fill rate")[0] == "100.0%"
