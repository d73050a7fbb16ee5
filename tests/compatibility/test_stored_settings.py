"""The window restores an egp3d.ini that 0.4.0 wrote."""

import configparser
import shutil

import pytest

from tests.support.qt import needs_display, wait_for_result

pytestmark = [needs_display, pytest.mark.slow]


def test_window_restores_and_keeps_the_settings(release_files, open_main_window, qtbot, tmp_path):
    settings_path = shutil.copy("egp3d.ini", tmp_path / "settings.ini")
    window = open_main_window(release_files / "frame")
    options = wait_for_result(qtbot, window).options
    assert (options.rate, options.near_m, options.far_m) == (16, 0.25, 1.75)
    assert (options.flying_pixel_filter, options.temporal_filter) == (False, False)
    window.close()
    saved = configparser.ConfigParser(interpolation=None)
    saved.read(settings_path, "utf-8")
    assert saved["General"]["coloring"] == "shading"
    assert saved["General"]["source"] == str(release_files / "frame")
