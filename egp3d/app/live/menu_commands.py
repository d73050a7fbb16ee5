"""The menu commands that act on the Live tab."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QAbstractButton, QWidget

from egp3d.app.live.drawing import ViewMode
from egp3d.app.live.tab import LiveTab
from egp3d.visualization.point_sprites import ColorMode


class MenuCommand(NamedTuple):
    text: str  # three dots become an ellipsis
    shortcut: str
    action: Callable[[], object]
    control: QWidget | None = None  # the command is enabled only while this widget is enabled and visible


type MenuEntries = list[MenuCommand | None]  # None is a separator


def get_save_commands(live: LiveTab) -> MenuEntries:
    return [
        _create_button_command("&Save both clouds...", "Ctrl+S", live.save_button),
        _create_button_command("Save s&creenshot...", "Ctrl+Shift+S", live.screenshot_button),
        _create_button_command("&Record or stop", "Ctrl+R", live.playback.record.button),
    ]


def get_view_commands(live: LiveTab) -> MenuEntries:
    sidebar = live.sidebar
    playback = live.playback
    comparison = live.comparison
    view_modes = live.view_mode.buttons
    color_modes = sidebar.color_mode.buttons
    return [
        _create_button_command("&Pause or play", "Space", playback.pause_button),
        MenuCommand("Previous frame", ",", partial(playback.step, -1), playback.slider),
        MenuCommand("Next frame", ".", partial(playback.step, 1), playback.slider),
        None,
        _create_button_command("Side by side", "C", view_modes[ViewMode.SIDE_BY_SIDE]),
        _create_button_command("&Wipe", "W", view_modes[ViewMode.WIPE]),
        _create_button_command("Flip", "B", live.flip_button),
        _create_button_command("2D &images", "I", view_modes[ViewMode.IMAGES]),
        _create_button_command("&Difference", "D", view_modes[ViewMode.DIFFERENCE]),
        None,
        _create_button_command("Colour by RGB", "1", color_modes[ColorMode.RGB]),
        _create_button_command("Colour by depth", "2", color_modes[ColorMode.DEPTH]),
        _create_button_command("Colour by shading", "3", color_modes[ColorMode.SHADING]),
        _create_button_command("&Lighting", "L", sidebar.lighting),
        MenuCommand("Switch &rate", "X", sidebar.rate.select_next, sidebar.rate),
        _create_button_command("Isolate &object", "O", sidebar.isolate_object),
        _create_button_command("Fill &holes", "H", sidebar.fill_holes),
        _create_button_command("&Flying-pixel filter", "U", sidebar.flying_pixel_filter),
        None,
        _create_button_command("Reset &view", "R", live.reset_button),
        MenuCommand("From the sensor", "F", partial(comparison.reset_camera, 0, 0), comparison.views[0]),
        MenuCommand("From the side", "S", partial(comparison.reset_camera, -65, 12), comparison.views[0]),
        MenuCommand("From above", "T", partial(comparison.reset_camera, 0, 80), comparison.views[0]),
        MenuCommand("&Clear measurement", "Esc", partial(comparison.add_mark, None), comparison),
    ]


def _create_button_command(text: str, shortcut: str, button: QAbstractButton) -> MenuCommand:
    return MenuCommand(text, shortcut, button.click, button)
