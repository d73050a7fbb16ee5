import re

import h5py
import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QFileDialog

from egp3d import Dataset, capture_sample
from egp3d.app.dataset.gallery_page import GalleryScope
from egp3d.app.dataset.tab import DatasetPage
from egp3d.training import fine_tuning_task
from tests.support.fake_cameras import ScriptedCamera
from tests.support.qt import LEFT, drop_paths, needs_display, wait_for_result, wait_until
from tests.support.synthetic_scenes import make_small_frame

pytestmark = [needs_display, pytest.mark.slow]


def test_capture_review_export_and_fine_tune_in_the_window(open_main_window, qtbot, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "set"))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "out"), ""))
    monkeypatch.setattr(fine_tuning_task, "_SYNTHETIC_TILE_COUNT", 4)
    window = open_main_window("demo")
    window.tabs.setCurrentWidget(tab := window.dataset)
    page = tab.capture_page
    controller = tab.controller
    gallery = tab.gallery_page
    fine_tuning_page = tab.fine_tuning_page

    def wait_for_entries():
        wait_until(qtbot, lambda: not controller.task.busy)
        assert tab.banner.isHidden(), tab.banner.message.text()
        return [(entry.object, entry.view) for entry in controller.entries]

    def click_button(button):
        qtbot.mouseClick(button, LEFT)
        return wait_for_entries()

    def press_key(key):
        qtbot.keyClick(page.view, key)
        return wait_for_entries()

    def enter_name(text):
        page.name.clear()
        page.name.setFocus()
        qtbot.keyClicks(page.name, text)
        qtbot.keyClick(page.name, Qt.Key.Key_Return)

    wait_until(qtbot, lambda: page.object_mask is not None)
    cube = page.view.mapFromScene(page.view.box.mapViewToScene(QPointF(245, 150)))
    qtbot.mouseClick(page.view.viewport(), LEFT, pos=cube)
    wait_until(qtbot, lambda: page.object_mask[145:155, 240:250].any())
    assert "Move closer" in page.hint.text() and "sparse" in page.count_label.text()
    click_button(tab.open_button)
    enter_name("red urn")
    press_key(Qt.Key.Key_Space)
    assert press_key(Qt.Key.Key_Space) == [("red urn", 1), ("red urn", 2)]
    original_id = controller.entries[1].id
    assert press_key(Qt.Key.Key_R) == [("red urn", 1), ("red urn", 2)] and controller.entries[1].id != original_id
    press_key(Qt.Key.Key_U)
    assert controller.entries[1].id == original_id
    assert press_key(Qt.Key.Key_U) == [("red urn", 1)]
    enter_name("<b>toy")
    assert press_key(Qt.Key.Key_Space) == [("red urn", 1), ("<b>toy", 1)]

    click_button(tab.page.buttons[DatasetPage.REVIEW])
    assert not gallery.samples.data(gallery.samples.index(0), Qt.ItemDataRole.DecorationRole).isNull()
    gallery.list.setCurrentIndex(gallery.samples.index(0))
    click_button(gallery.open_button)
    wait_until(qtbot, lambda: window.windows[0].pair)
    sparse, dense = (len(view.sprites.points) for view in window.windows[0].views)
    assert dense == 4 * sparse
    window.windows[0].close()
    gallery.name.setText("car")
    assert click_button(gallery.rename_button)[1] == ("car", 1)
    gallery.list.setCurrentIndex(gallery.samples.index(0))
    assert click_button(gallery.delete_button) == [("red urn", 1)]
    click_button(gallery.scope.buttons[GalleryScope.TRASH])
    gallery.list.setCurrentIndex(gallery.samples.index(0))
    assert click_button(gallery.delete_button) == [("red urn", 1), ("car", 1)]
    gallery.export_button.menu().actions()[0].trigger()
    wait_for_entries()
    with h5py.File(tmp_path / "out/train.h5") as file:
        assert file["poisson_1024"].shape[1:] == (1024, 3)
    assert len(np.loadtxt(next((tmp_path / "out/gt_8192").iterdir()))) == dense
    assert Dataset(tmp_path / "set").verify() == []

    click_button(tab.page.buttons[DatasetPage.FINE_TUNE])
    fine_tuning_page.steps.setValue(20)
    click_button(fine_tuning_page.start_button)
    wait_until(qtbot, lambda: not fine_tuning_page.task.busy)
    assert fine_tuning_page.scores.rowCount() == 3 and fine_tuning_page.curve.xData[-1] == 20
    shipped = window.live.pipeline.get_latest_result().outputs[1].model
    for button, expected in (
        (fine_tuning_page.use_fine_tuned_button, False),
        (fine_tuning_page.use_default_button, True),
    ):
        window.tabs.setCurrentWidget(tab)
        click_button(button)
        window.tabs.setCurrentWidget(window.live)
        wait_for_result(
            qtbot, window, lambda result, expected=expected: (result.outputs[1].model is shipped) == expected
        )
    assert capfd.readouterr() == ("", "")


def test_fine_tuning_shows_its_phases_and_cancel_stops_it(open_main_window, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning_task, "_SYNTHETIC_TILE_COUNT", 4)
    Dataset(tmp_path / "set", create=True).add(capture_sample(ScriptedCamera()), "box")
    window = open_main_window(make_small_frame())
    drop_paths(window, tmp_path / "set")
    window.dataset.page.set_value(DatasetPage.FINE_TUNE)
    page = window.dataset.fine_tuning_page
    wait_until(qtbot, page.start_button.isEnabled)
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until(qtbot, lambda: page.task.label.text().startswith("Preparing data"))
    wait_until(qtbot, lambda: re.fullmatch(r"Training: \d+ of 1,000, \d+ (s|min) left", page.task.label.text()))
    qtbot.mouseClick(page.task.cancel, LEFT)
    report_count = len(page.loss_by_step)
    wait_until(qtbot, page.start_button.isEnabled)
    assert len(page.loss_by_step) <= report_count + 1
    assert (page.start_button.text(), page.weights_path) == ("Resume", None)
    assert window.dataset.banner.isHidden()


def test_click_in_depth_thumbnail_isolates_object(open_main_window, qtbot):
    window = open_main_window("demo")
    whole = wait_for_result(qtbot, window)
    sidebar = window.live.sidebar
    qtbot.mouseClick(
        sidebar.depth_thumbnail, LEFT, pos=sidebar.depth_thumbnail.rect().center() - QPointF(29, -7).toPoint()
    )
    mug = wait_for_result(qtbot, window, lambda result: result.options.isolate_object)
    assert 2000 < len(mug.sensor) < 0.1 * len(whole.sensor)
    assert 3.8 < len(mug.upsampled) / len(mug.sensor) < 4.4
    assert mug.upsampled.points[:, 0].max() < -0.04
    assert mug.prepared.frame.depth.size < 0.25 * whole.prepared.frame.depth.size
