"""Asks which streams to read, for a source that has several."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QWidget

from egp3d.errors import AmbiguousSourceError


def ask_for_streams(
    parent: QWidget, error: AmbiguousSourceError, open_streams: Callable[[tuple[str, ...]], None]
) -> None:
    """List the error's choices without blocking, and call `open_streams` with the one that the user accepts."""
    choices = {" + ".join(choice): choice for choice in error.choices}
    dialog = QInputDialog(parent)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle("Choose streams")
    dialog.setLabelText("This source has several cameras. Which should be opened?")
    dialog.setOption(QInputDialog.InputDialogOption.UseListViewForComboBoxItems)
    dialog.setComboBoxItems(list(choices))
    dialog.setTextValue(next(iter(choices)))
    dialog.textValueSelected.connect(lambda label: open_streams(choices[label]))
    dialog.resize(640, 260)
    dialog.open()
