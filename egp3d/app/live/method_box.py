"""The drop-down list in which a pane's method is chosen."""

from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFileDialog

from egp3d.errors import Egp3dError
from egp3d.models.registry import MODEL_SPECS, get_model_spec
from egp3d.pipeline.methods import BILINEAR, DEFAULT_MODEL, SENSOR

_BROWSE = ""  # the item data of "Weights file..."


def _needs_object(method: str) -> bool:
    """Return whether `method` is a point model, which is meant for one object. Raises for an invalid weights file."""
    return method not in (SENSOR, BILINEAR, DEFAULT_MODEL) and not get_model_spec(method).uses_grid


class MethodBox(QComboBox):
    method_changed = Signal(str)
    failed = Signal(object)  # the exception

    def __init__(self, accessible_name: str, method: str) -> None:
        super().__init__()
        self.method = method
        self.method_needs_object = False
        self.setAccessibleName(accessible_name)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(12)
        self.setMaxVisibleItems(20)
        self.addItem("Sensor", SENSOR)
        self.addItem("Default model", DEFAULT_MODEL)
        for name in (BILINEAR, *MODEL_SPECS):
            self.addItem(name, name)
        self.addItem("Weights file\N{HORIZONTAL ELLIPSIS}", _BROWSE)
        self._show_method()
        self.activated.connect(self._select_row)

    def select_method(self, method: str) -> None:
        """Select a method, or emit `failed` and keep the current one if it is not a valid weights file."""
        try:
            self.method_needs_object = _needs_object(method)
        except (Egp3dError, OSError) as error:
            self.failed.emit(error)
            method = self.method
        has_changed = method != self.method
        self.method = method
        self._show_method()
        if has_changed:
            self.method_changed.emit(method)

    def restore_method(self, stored_method: object) -> None:
        """Select a method from the settings, unless its file is gone or it is a point model, which is slow."""
        with suppress(Egp3dError, OSError):
            if isinstance(stored_method, str) and stored_method and not _needs_object(stored_method):
                self.select_method(stored_method)

    def _select_row(self, row: int) -> None:
        method = self.itemData(row)
        if method == _BROWSE:
            method, _ = QFileDialog.getOpenFileName(self, "Open model weights", "", "Weights (*.safetensors)")
        self.select_method(method or self.method)

    def _show_method(self) -> None:
        if self.findData(self.method) < 0:
            self.insertItem(self.count() - 1, Path(self.method).name, self.method)
        self.setCurrentIndex(self.findData(self.method))
