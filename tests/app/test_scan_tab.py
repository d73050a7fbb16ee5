"""The Scan tab, through the real window."""

import numpy as np
import pytest
import trimesh
from PySide6.QtWidgets import QFileDialog, QMessageBox

import egp3d
from egp3d.app.scan.sidebar import ScanPhase
from egp3d.drivers.playback import ListedCamera
from egp3d.io.frame_listing import FrameListing
from egp3d.workflows.scan_session import UNDO_KEYFRAME_COUNT, get_scans_directory
from tests.support.qt import LEFT, compute_drawn_fraction, needs_display, wait_until
from tests.support.scan_sequences import make_orbit_frames, needs_open3d

pytestmark = [needs_display, needs_open3d, pytest.mark.slow]


def click_and_wait(qtbot, tab, button):
    assert button.isEnabled()
    qtbot.mouseClick(button, LEFT)
    wait_until(qtbot, lambda: not tab.task.busy)
    assert not tab.banner.isVisible(), tab.banner.message.text()


def scan_keyframes(qtbot, window, keyframe_count):
    tab = window.scan
    window.tabs.setCurrentWidget(tab)
    click_and_wait(qtbot, tab, tab.sidebar.start_button)
    wait_until(qtbot, lambda: tab.banner.isVisible() or (tab.preview and tab.preview.keyframe_count >= keyframe_count))
    assert tab.phase is ScanPhase.SCANNING, tab.banner.message.text()
    return tab


@pytest.fixture
def sequence():
    """A sequence waits for the tracker, so the test does not depend on the machine's speed."""
    readers = {str(index): lambda frame=frame: frame for index, frame in enumerate(make_orbit_frames())}
    return ListedCamera("orbit", FrameListing(readers))


def test_window_scans_exports_and_adds_to_dataset(qtbot, open_main_window, sequence, tmp_path, monkeypatch):
    window = open_main_window(sequence)
    tab = scan_keyframes(qtbot, window, 30)
    assert compute_drawn_fraction(tab.view) > 0.005
    assert "Unseen" in tab.sidebar.coverage_label.text() or "All sides" in tab.sidebar.coverage_label.text()
    click_and_wait(qtbot, tab, tab.sidebar.finish_button)
    assert tab.phase is ScanPhase.FINISHED

    tab.sidebar.watertight.click()
    wait_until(qtbot, lambda: not tab.task.busy)
    assert "filled in" in tab.sidebar.coverage_label.text()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "mesh.ply"), ""))
    click_and_wait(qtbot, tab, tab.sidebar.mesh_button)
    mesh = trimesh.load(tmp_path / "mesh.ply", process=False)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(3.9e-4, rel=0.1)

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "dataset"))
    tab.sidebar.name.setText("figure")
    click_and_wait(qtbot, tab, tab.sidebar.dataset_button)
    wait_until(qtbot, lambda: window.dataset.controller.entries)
    entries = egp3d.Dataset(tmp_path / "dataset").entries()
    assert len(entries) >= 8
    assert np.isfinite(entries[0].load().get_fine_reference(2)).sum() > 5000


def test_undo_pauses_and_saved_scan_can_be_finished(qtbot, open_main_window, sequence, monkeypatch):
    window = open_main_window(sequence)
    tab = scan_keyframes(qtbot, window, UNDO_KEYFRAME_COUNT + 3)
    point_count = len(tab.preview.points)
    click_and_wait(qtbot, tab, tab.sidebar.undo_button)
    assert tab.phase is ScanPhase.PAUSED
    assert len(tab.preview.points) < point_count
    keyframe_count = tab.preview.keyframe_count
    window.close()

    window = open_main_window(make_orbit_frames()[0])
    tab, directory = window.scan, max(get_scans_directory().iterdir())
    window.tabs.setCurrentWidget(tab)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(directory))
    click_and_wait(qtbot, tab, tab.sidebar.open_button)
    assert len(tab.result.keyframe_poses) == keyframe_count
    assert "did not go around" in tab.sidebar.state_label.text()

    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    click_and_wait(qtbot, tab, tab.sidebar.discard_button)
    assert not directory.exists()


def test_demo_camera_shows_scan_scene_only_on_scan_tab(qtbot, open_main_window):
    window = open_main_window("demo")
    camera = window.live.pipeline.camera
    window.tabs.setCurrentWidget(window.scan)
    wait_until(qtbot, lambda: camera.scan_motion == "circle")
    window.scan.sidebar.demo_motion.set_value("turntable")
    wait_until(qtbot, lambda: camera.scan_motion == "turntable")
    window.tabs.setCurrentWidget(window.live)
    wait_until(qtbot, lambda: camera.scan_motion is None)
