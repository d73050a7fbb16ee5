"""A row of mutually exclusive buttons."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QButtonGroup, QHBoxLayout, QPushButton, QWidget


class SegmentedButton(QWidget):
    """`labels` maps each value to its button's text. The first is checked initially."""

    changed = Signal()

    def __init__(self, labels: Mapping[Any, str]) -> None:
        super().__init__()
        self.buttons = {value: QPushButton(label) for value, label in labels.items()}
        group = QButtonGroup(self)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(4)
        for button in self.buttons.values():
            button.setCheckable(True)
            button.setChecked(not group.buttons())
            group.addButton(button)
            row.addWidget(button)
        group.buttonToggled.connect(lambda _, checked: self.changed.emit() if checked else None)

    @property
    def value(self) -> Any:
        return next(value for value, button in self.buttons.items() if button.isChecked())

    def set_value(self, value: object) -> None:
        """Check the button whose value has the same `str` as `value`, if there is one."""
        for candidate, button in self.buttons.items():
            if str(candidate) == str(value):
                button.setChecked(True)

    def select_next(self) -> None:
        values = list(self.buttons)
        self.set_value(values[(values.index(self.value) + 1) % len(values)])
