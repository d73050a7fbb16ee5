"""A real camera's mode and controls."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QFormLayout, QSizePolicy, QWidget

from egp3d.pipeline.capture import CameraSettings

_BOOLEAN_CONTROLS = {"auto_exposure": "Automatic exposure", "emitter": "Emitter"}
_NUMERIC_CONTROLS = {"exposure": "Exposure", "range": "Range"}


class CameraPanel(QWidget):
    """Shows only the controls that the device supports."""

    command_requested = Signal(object)  # a function that takes the camera

    def __init__(self) -> None:
        super().__init__()
        self._settings: CameraSettings | None = None
        self.mode = QComboBox()
        self.mode.setToolTip("Depth size + colour size @ frames per second")
        self.mode.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.mode.activated.connect(self._select_mode)
        self.switches = {name: QCheckBox(text) for name, text in _BOOLEAN_CONTROLS.items()}
        self.numbers = {name: QDoubleSpinBox() for name in _NUMERIC_CONTROLS}
        self._form = QFormLayout(self)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.addRow(self.mode)
        for name, switch in self.switches.items():
            self._form.addRow(switch)
            switch.clicked.connect(lambda checked, name=name: self._set_control(name, checked))
        for name, number in self.numbers.items():
            self._form.addRow(_NUMERIC_CONTROLS[name], number)
            number.setKeyboardTracking(False)
            number.setToolTip("In the device's own unit")
            number.valueChanged.connect(lambda value, name=name: self._set_control(name, value))
        self.hide()

    def show_settings(self, settings: CameraSettings | None) -> None:
        if settings is self._settings:
            return
        self._settings = settings
        self.setVisible(settings is not None)
        if settings is None:
            return
        self.blockSignals(True)
        self.mode.clear()
        self.mode.addItems(list(map(str, settings.modes)))
        self.mode.setCurrentText(str(settings.mode))
        for name, widget in (self.switches | self.numbers).items():
            control = settings.controls.get(name)
            self._form.setRowVisible(widget, control is not None)
            if control and isinstance(widget, QCheckBox):
                widget.setChecked(bool(control.value))
            elif control and isinstance(widget, QDoubleSpinBox):
                widget.setDecimals(0 if control.is_integer else 2)
                widget.setRange(control.low, control.high)
                widget.setValue(control.value)
        self.blockSignals(False)

    def _select_mode(self, row: int) -> None:
        if self._settings:
            mode = self._settings.modes[row]
            self.command_requested.emit(lambda camera: camera.set_mode(mode))

    def _set_control(self, name: str, value: float) -> None:
        self.command_requested.emit(lambda camera: camera.set_control(name, float(value)))
