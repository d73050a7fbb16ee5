import numpy as np
import pytest
from PySide6.QtWidgets import QFileDialog

from egp3d import PointCloud, read_cloud
from tests.support.qt import LEFT, compute_drawn_fraction, drop_paths, needs_display, wait_until
from tests.support.synthetic_scenes import make_disc_frame, make_sphere_cloud

pytestmark = [needs_display, pytest.mark.slow]


def test_dropped_cloud_is_upsampled_shown_and_saved(open_main_window, qtbot, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "dense.ply"), ""))
    PointCloud(make_sphere_cloud(500) * 80 + 300).save(tmp_path / "scan.xyz")
    (tmp_path / "bad.ply").write_text("no")
    window = open_main_window(make_disc_frame())
    drop_paths(window, tmp_path / "scan.xyz")
    drop_paths(window, tmp_path / "bad.ply")
    dialog, failed_dialog = window.windows
    wait_until(qtbot, lambda: dialog.pair and failed_dialog.banner.isVisible())
    assert all(compute_drawn_fraction(view) > 0.1 for view in dialog.views)
    failed_dialog.close()
    for axis_name, up in {"Y up": (0, 1, 0), "Z up": (0, 0, 1), "Y down": (0, -1, 0)}.items():
        qtbot.mouseClick(dialog.up_axis.buttons[axis_name], LEFT)
        for view in dialog.views:
            top, bottom = view.to_screen(np.outer([1, -1], up))
            assert bottom[1] - top[1] > view.height() / 3
    dialog.rate.setValue(7)
    qtbot.mouseClick(dialog.run_button, LEFT)
    wait_until(qtbot, dialog.save_button.isEnabled)
    qtbot.mouseClick(dialog.save_button, LEFT)
    wait_until(qtbot, lambda: "Saved" in dialog.note.text())
    saved = read_cloud(tmp_path / "dense.ply").points
    assert len(saved) == 3500 and np.abs(np.linalg.norm(saved - 300, axis=1) - 80).max() < 1
    assert capfd.readouterr() == ("", "")


def test_field_fit_can_be_cancelled_and_overlays_hulls_on_color_edges(open_main_window, qtbot):
    window = open_main_window(make_disc_frame(clutter=True))
    qtbot.mouseClick(window.live.fit_field_button, LEFT)
    (dialog,) = window.windows
    assert window.live.pipeline.get_status().suspended
    qtbot.mouseClick(dialog.task.cancel, LEFT)
    wait_until(qtbot, dialog.run_button.isEnabled)
    assert not window.live.pipeline.get_status().suspended
    assert dialog.pair is None and "Cancelled" in dialog.note.text()
    qtbot.mouseClick(dialog.run_button, LEFT)
    wait_until(qtbot, dialog.hull_view.isVisible)
    sensor, fitted = dialog.pair.clouds.values()
    assert len(fitted) == 4 * len(sensor)
    sensor_error_px, fitted_error_px = (
        np.abs(np.hypot(*(hull - 127.5).T) - 60).mean() for hull in dialog.pair.outline[2:]
    )
    assert fitted_error_px < 0.5 * sensor_error_px
