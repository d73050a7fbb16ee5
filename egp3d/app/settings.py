"""The keys of `egp3d.ini`, and typed readers that return a default for a missing or damaged value."""

import math
from enum import StrEnum

from PySide6.QtCore import QSettings


class SettingsKey(StrEnum):
    """The values are stored in users' files, and must not change."""

    GEOMETRY = "geometry"
    SOURCE = "source"
    RECENT_SOURCES = "recent"
    SAVE_DIRECTORY = "save_folder"
    DATASET = "dataset"
    RATE = "rate"
    NEAR_M = "near_m"
    FAR_M = "far_m"
    FLYING_PIXEL_FILTER = "filtered"
    TEMPORAL_FILTER = "steady"
    COLOR_MODE = "coloring"
    LIGHTING = "lighting"
    POINT_SIZE = "point_size"
    HIDE_UNCOLORED = "hide_uncolored"
    LEFT_METHOD = "left_method"
    RIGHT_METHOD = "right_method"


def open_user_settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "egp3d", "egp3d")


def read_bool(settings: QSettings, key: SettingsKey, default: bool) -> bool:
    return {"true": True, "false": False}.get(str(settings.value(key)).lower(), default)


def read_positive_float(settings: QSettings, key: SettingsKey, default: float) -> float:
    value = settings.value(key, default, float)
    return value if isinstance(value, float) and 0 < value < math.inf else default
