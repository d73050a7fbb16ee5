"""Labels, buttons and pixmaps in the application's style."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import QLabel, QPushButton, QWidget

from egp3d.utils.arrays import Array


def create_label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """Create a plain-text label, so that file names and messages are never parsed as markup."""
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setProperty("role", role)
    widget.setWordWrap(wrap)
    return widget


def create_button(text: str, primary: bool = False) -> QPushButton:
    """Create a push button. Three dots in `text` become an ellipsis."""
    widget = QPushButton(text.replace("...", "\N{HORIZONTAL ELLIPSIS}"))
    widget.setAutoDefault(False)
    widget.setProperty("role", "primary" if primary else "")
    return widget


def set_role(widget: QWidget, role: str) -> None:
    """Change the style sheet role of a widget that may be visible."""
    widget.setProperty("role", role)
    widget.style().polish(widget)


def to_pixmap(rgb: Array) -> QPixmap:
    """Copy an (H, W, 3) uint8 RGB image."""
    rgb = np.ascontiguousarray(rgb)
    return QPixmap.fromImage(QImage(rgb.data, rgb.shape[1], rgb.shape[0], rgb.strides[0], QImage.Format.Format_RGB888))
