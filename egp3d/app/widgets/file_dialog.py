"""Asking for the path of a new file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QFileDialog, QWidget

from egp3d.app.settings import SettingsKey


def ask_for_save_path(
    parent: QWidget, settings: QSettings, title: str, name: str, extensions: Sequence[str]
) -> Path | None:
    """Return the chosen path, or None. An empty extension asks for a new directory."""
    answer = ask_for_path_and_filter(parent, settings, title, name, dict(map(_describe_extension, extensions)))
    return answer[0] if answer else None


def ask_for_path_and_filter(
    parent: QWidget, settings: QSettings, title: str, name: str, suffixes: Mapping[str, str]
) -> tuple[Path, str] | None:
    """Return the chosen path and name filter, or None. `suffixes` maps each name filter to its file suffix.

    The dialog starts in the directory last used. It does not confirm overwriting: callers number a name that exists.
    """
    initial_path = Path(str(settings.value(SettingsKey.SAVE_DIRECTORY, str(Path.home())))) / name
    path, name_filter = QFileDialog.getSaveFileName(
        parent, title, str(initial_path), ";;".join(suffixes), options=QFileDialog.Option.DontConfirmOverwrite
    )
    if not path:
        return None
    settings.setValue(SettingsKey.SAVE_DIRECTORY, str(Path(path).parent))
    if Path(path).suffix.lower() in suffixes.values():
        return Path(path), name_filter
    default_suffix = next(iter(suffixes.values()))
    return Path(path + suffixes.get(name_filter, default_suffix)), name_filter


def _describe_extension(extension: str) -> tuple[str, str]:
    """Return the dialog's name filter and the file suffix."""
    if not extension:
        return "A new folder (*)", ""
    return f"{extension.upper()} (*.{extension})", f".{extension}"
