"""Opening and driving the real window."""

import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, QSettings, Qt, QUrl
from PySide6.QtGui import QColor, QDropEvent, QImage

from egp3d import Frame
from egp3d.app.main_window import MainWindow
from egp3d.app.theme import BACKGROUND, get_application
from egp3d.drivers.playback import StillCamera

needs_display = pytest.mark.skipif(
    sys.platform == "linux" and not os.environ.get("DISPLAY"), reason="there is no X display; use `make test`"
)
WAIT_MS = 90_000
LEFT = Qt.MouseButton.LeftButton


@pytest.fixture(scope="session")
def qapp():
    return get_application()


@pytest.fixture
def open_main_window(qtbot, tmp_path, model):
    windows = []

    def open_window(source, default_model=model, wait=True, still_model=None):
        settings = QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)
        window = MainWindow(lambda: default_model, settings, device="cpu", still_model=still_model)
        windows.append(window)
        with qtbot.waitExposed(window, timeout=WAIT_MS):
            window.show()
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow, timeout=WAIT_MS)
        source = StillCamera(source, "still") if isinstance(source, Frame) else source
        window.live.open(str(source) if isinstance(source, Path) else source)
        if wait:
            wait_for_result(qtbot, window)
        return window

    yield open_window
    for window in windows:
        window.close()
        assert window.stopped_cleanly
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("egp3d")]


def wait_until(qtbot, condition):
    qtbot.waitUntil(lambda: bool(condition()), timeout=3 * WAIT_MS)


def wait_for_result(qtbot, window, condition=lambda result: True):
    comparison = window.live.comparison
    qtbot.waitUntil(lambda: comparison.result is not None and bool(condition(comparison.result)), timeout=WAIT_MS)
    return comparison.result


def wait_until_fully_drawn(qtbot, window):
    """Wait until the Live tab draws every visible point of a still frame."""
    wait_until(qtbot, lambda: window.live.comparison.is_fully_drawn)


def click_point(qtbot, view, point):
    x, y, _ = view.to_screen(np.array([point]))[0]
    qtbot.mouseClick(view, LEFT, pos=QPoint(round(x), round(y)))


def grab_view_image(view):
    image = view.grabFramebuffer().convertToFormat(QImage.Format.Format_RGBX8888)
    return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., :3].astype(int)


def compute_drawn_fraction(view):
    image = grab_view_image(view)
    return (image != QColor(BACKGROUND).getRgb()[:3]).any(-1).mean()


def drop_paths(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier))
