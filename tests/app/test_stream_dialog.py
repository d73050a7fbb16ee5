import numpy as np
import pytest
from PySide6.QtWidgets import QInputDialog

from tests.support.qt import WAIT_MS, wait_for_result
from tests.support.ros_bags import open_bag_writer
from tests.support.synthetic_scenes import make_intrinsics


@pytest.mark.slow
def test_window_asks_which_camera_of_a_bag_to_open(open_main_window, qtbot, tmp_path):
    with open_bag_writer(tmp_path / "a.bag") as bag:
        for camera, depth_mm in (("front", 1000), ("rear", 2000)):
            bag.write_image(f"/{camera}/depth/image", 100, np.full((48, 64), depth_mm, np.uint16), "16UC1", camera)
            bag.write_image(f"/{camera}/rgb/image", 100, np.zeros((48, 64, 3), np.uint8), "rgb8", camera)
            bag.write_camera_info(f"/{camera}/rgb/camera_info", 100, make_intrinsics(64, 48, 70), camera)
    window = open_main_window(tmp_path / "a.bag", wait=False)
    qtbot.waitUntil(lambda: window.findChild(QInputDialog) is not None, timeout=WAIT_MS)
    dialog = window.findChild(QInputDialog)
    assert dialog.comboBoxItems() == ["/front/depth/image + /front/rgb/image", "/rear/depth/image + /rear/rgb/image"]
    dialog.setTextValue(dialog.comboBoxItems()[1])
    dialog.accept()
    assert wait_for_result(qtbot, window).frame.depth[0, 0] == pytest.approx(2)
