import cv2
import numpy as np
import pytest
import trimesh
from PySide6.QtWidgets import QFileDialog

from egp3d import read_cloud
from egp3d.app.live.saving import save_cloud_pair
from egp3d.errors import Cancelled
from tests.support.qt import WAIT_MS
from tests.support.synthetic_scenes import make_small_frame


@pytest.mark.slow
def test_save_button_writes_the_selected_format(open_main_window, qtbot, tmp_path, monkeypatch):
    frame = make_small_frame()
    live = open_main_window(frame).live

    def save(name, name_filter):
        def choose(_parent, _title, _path, name_filters, **_):
            assert name_filter in name_filters.split(";;")
            return str(tmp_path / name), name_filter

        monkeypatch.setattr(QFileDialog, "getSaveFileName", choose)
        qtbot.waitUntil(live.save_button.isEnabled)
        with qtbot.waitSignal(live.saver.status_message, timeout=WAIT_MS):
            live.save_button.click()

    save("mesh", "PLY mesh (*.ply)")
    assert len(trimesh.load_mesh(tmp_path / "mesh-x4.ply").faces) > 1.8 * 4 * frame.depth.size
    save("normals", "PCD with normals (*.pcd)")
    assert read_cloud(tmp_path / "normals-x4.pcd").normals is not None
    save("aligned", "Depth PNG aligned to colour (*.png)")
    for part in ("sensor", "x4"):
        depth_mm = cv2.imread(tmp_path / f"aligned-{part}.png", cv2.IMREAD_UNCHANGED)
        assert depth_mm.shape == frame.color.shape[:2]
        assert np.median(depth_mm[depth_mm > 0]) == pytest.approx(1400, abs=20)
    save("typed.npz", "PLY mesh (*.ply)")
    assert (tmp_path / "typed-x4.npz").is_file()


def test_cancelled_depth_save_leaves_no_intrinsics(open_main_window, tmp_path):
    result = open_main_window(make_small_frame()).live.comparison.result

    def cancel_after_first_image(*_):
        if (tmp_path / "out/a-sensor.json").exists():
            raise Cancelled

    with pytest.raises(Cancelled):
        save_cloud_pair(result, tmp_path / "out/a.png", cancel_after_first_image)
    assert not list((tmp_path / "out").iterdir())
