"""Asking for the path and the format of a saved cloud."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QWidget

from egp3d.app.widgets.file_dialog import ask_for_path_and_filter
from egp3d.errors import InputError
from egp3d.io.point_cloud_writer import SaveOptions, check_save_options

DEFAULT_SAVE_OPTIONS = SaveOptions(overwrite=False)
_CHOICES = (
    ("PLY", ".ply", DEFAULT_SAVE_OPTIONS),
    ("PLY with normals", ".ply", replace(DEFAULT_SAVE_OPTIONS, normals=True)),
    ("PCD", ".pcd", DEFAULT_SAVE_OPTIONS),
    ("PCD with normals", ".pcd", replace(DEFAULT_SAVE_OPTIONS, normals=True)),
    ("Organized PCD", ".pcd", replace(DEFAULT_SAVE_OPTIONS, organized=True)),
    ("XYZ", ".xyz", DEFAULT_SAVE_OPTIONS),
    ("NPZ", ".npz", DEFAULT_SAVE_OPTIONS),
    ("PLY mesh", ".ply", replace(DEFAULT_SAVE_OPTIONS, mesh=True)),
    ("OBJ mesh", ".obj", DEFAULT_SAVE_OPTIONS),
    ("GLB mesh", ".glb", DEFAULT_SAVE_OPTIONS),
    ("Depth PNG in millimetres", ".png", DEFAULT_SAVE_OPTIONS),
    ("Depth PNG aligned to colour", ".png", replace(DEFAULT_SAVE_OPTIONS, align="color")),
    ("Depth TIFF in metres", ".tiff", DEFAULT_SAVE_OPTIONS),
    ("Depth TIFF aligned to colour", ".tiff", replace(DEFAULT_SAVE_OPTIONS, align="color")),
    ("ROS 2 bag", ".mcap", DEFAULT_SAVE_OPTIONS),
)


def ask_for_cloud_output(
    parent: QWidget, settings: QSettings, title: str, name: str, has_grid: bool
) -> tuple[Path, SaveOptions] | None:
    """Return the chosen path and options, or None. Formats that need a pixel grid are offered with `has_grid`."""
    choices = {
        f"{label} (*{suffix})": (suffix, options)
        for label, suffix, options in _CHOICES
        if _is_supported(suffix, options, has_grid)
    }
    suffixes = {name_filter: suffix for name_filter, (suffix, _) in choices.items()}
    if not (answer := ask_for_path_and_filter(parent, settings, title, name, suffixes)):
        return None
    path, name_filter = answer
    options = choices[name_filter][1] if name_filter in choices else DEFAULT_SAVE_OPTIONS
    # A typed extension wins over the selected filter.
    return path, options if _is_supported(path.suffix, options, has_grid) else DEFAULT_SAVE_OPTIONS


def _is_supported(suffix: str, options: SaveOptions, has_grid: bool) -> bool:
    try:
        check_save_options(suffix, options, has_grid)
    except InputError:
        return False
    return True
