"""The dialog that asks for the depth unit and intrinsics of a pair of images."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QPushButton,
    QWidget,
)

from egp3d.app.widgets.factories import create_label
from egp3d.drivers.camera import Camera
from egp3d.drivers.playback import StillCamera
from egp3d.io.frame_directory import read_pair
from egp3d.io.rig_file import read_rig

IMAGE_FILE_FILTER = "Images (*.png *.jpg *.jpeg *.tif *.tiff *.bmp *.pgm *.ppm *.exr *.raw *.npy)"
_DEPTH_UNITS_M = {
    "1 mm": 1e-3,
    "0.25 mm": 2.5e-4,
    "0.2 mm": 2e-4,
    "0.125 mm": 1.25e-4,
    "0.1 mm": 1e-4,
    "1 m (float)": 1,
}


class PairDialog(QDialog):
    def __init__(self, parent: QWidget, depth: str = "", color: str = "") -> None:
        super().__init__(parent)
        self.setWindowTitle("Open a depth and colour pair")
        self.depth_file = QLineEdit(depth)
        self.color_file = QLineEdit(color)
        self.rig_file = QLineEdit()
        self.rig_file.setPlaceholderText("rig.json, if the images are not aligned")
        self.unit = QComboBox()
        self.unit.setPlaceholderText("Choose the size of one depth step")
        for label, unit_m in _DEPTH_UNITS_M.items():
            self.unit.addItem(label, unit_m)
        self.intrinsics = [
            QDoubleSpinBox(prefix=f"{name} ", decimals=3, maximum=1e5) for name in ("fx", "fy", "cx", "cy")
        ]
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Open | QDialogButtonBox.StandardButton.Cancel)
        self.open_button = buttons.button(QDialogButtonBox.StandardButton.Open)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)

        form = QFormLayout(self)
        intrinsics_row = QHBoxLayout()
        form.addRow(create_label("Image files store neither the depth unit nor the intrinsics. Enter both.", "dim"))
        form.addRow("Depth image", self._create_path_row(self.depth_file, IMAGE_FILE_FILTER))
        form.addRow("Colour image", self._create_path_row(self.color_file, IMAGE_FILE_FILTER))
        form.addRow("Depth unit", self.unit)
        for box in self.intrinsics:
            intrinsics_row.addWidget(box)
            box.valueChanged.connect(self._update_controls)
        form.addRow("Depth intrinsics", intrinsics_row)
        form.addRow("Or a calibration file", self._create_path_row(self.rig_file, "Calibrations (*.json)"))
        form.addRow(buttons)
        self.unit.currentIndexChanged.connect(self._update_controls)
        self._update_controls()

    def make_camera_factory(self) -> Callable[[], Camera]:
        """Return a function that reads the files, and may run off the GUI thread."""
        depth_path = self.depth_file.text()
        color_path = self.color_file.text()
        rig_path = self.rig_file.text()
        unit_m = self.unit.currentData()
        intrinsics = [box.value() for box in self.intrinsics]

        def open_pair() -> Camera:
            frame = read_pair(depth_path, color_path, unit_m, read_rig(rig_path) if rig_path else intrinsics)
            return StillCamera(frame, Path(depth_path).stem)

        return open_pair

    def _create_path_row(self, field: QLineEdit, name_filter: str) -> QHBoxLayout:
        row = QHBoxLayout()
        button = QPushButton("Browse\N{HORIZONTAL ELLIPSIS}", autoDefault=False)
        button.clicked.connect(
            lambda: field.setText(QFileDialog.getOpenFileName(self, "", field.text(), name_filter)[0] or field.text())
        )
        field.textChanged.connect(self._update_controls)
        row.addWidget(field)
        row.addWidget(button)
        return row

    def _update_controls(self) -> None:
        for box in self.intrinsics:
            box.setEnabled(not self.rig_file.text())
        has_intrinsics = self.rig_file.text() or all(box.value() for box in self.intrinsics)
        self.open_button.setEnabled(
            all((self.depth_file.text(), self.color_file.text(), self.unit.currentData(), has_intrinsics))
        )
