"""The Scan tab's controls."""

from enum import Enum, auto

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.layouts import add_sections
from egp3d.app.widgets.segmented_button import SegmentedButton


class ScanPhase(Enum):
    IDLE = auto()
    SCANNING = auto()
    PAUSED = auto()
    FINISHED = auto()


_START_LABELS = {
    ScanPhase.IDLE: "Start",
    ScanPhase.SCANNING: "Pause",
    ScanPhase.PAUSED: "Resume",
    ScanPhase.FINISHED: "New scan",
}


class ScanSidebar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.is_scene = SegmentedButton({False: "Object", True: "Scene"})
        self.demo_motion = SegmentedButton({"circle": "Demo circles", "turntable": "Turntable"})
        self.start_button = create_button("Start", primary=True)
        self.undo_button = create_button("Undo")
        self.discard_button = create_button("Discard")
        self.finish_button = create_button("Finish")
        self.open_button = create_button("Finish a saved scan...")
        self.state_label = create_label(wrap=True)
        self.coverage_label = create_label(role="dim", wrap=True)
        self.watertight = QCheckBox("Watertight")
        self.mesh_button = create_button("Mesh...")
        self.cloud_button = create_button("Cloud...")
        self.trajectory_button = create_button("Path...")
        self.name = QLineEdit(placeholderText="Object name", maxLength=200)
        self.dataset_button = create_button("Add to dataset")
        self.undo_button.setToolTip("Pause, and delete the last few keyframes")
        self.discard_button.setToolTip("Delete this scan's keyframes")
        self.watertight.setToolTip("Close the unseen parts. They are red here, and grey in the file")
        self.trajectory_button.setToolTip("The camera's poses, in TUM format")
        self.state_label.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.state_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        sections: dict[str, list[list[QWidget]]] = {
            "SUBJECT": [[self.is_scene], [self.demo_motion]],
            "SCAN": [
                [self.start_button, self.finish_button],
                [self.undo_button, self.discard_button],
                [self.open_button],
            ],
            "EXPORT": [[self.watertight], [self.mesh_button, self.cloud_button, self.trajectory_button]],
            "DATASET": [[self.name], [self.dataset_button]],
            "STATUS": [[self.state_label], [self.coverage_label]],
        }
        add_sections(self, sections)

    def show_phase(self, phase: ScanPhase, is_busy: bool, has_keyframes: bool, is_scene: bool) -> None:
        is_open = phase in (ScanPhase.SCANNING, ScanPhase.PAUSED)
        is_finished = phase is ScanPhase.FINISHED
        self.start_button.setText(_START_LABELS[phase])
        for widget, is_enabled in (
            (self.is_scene, not is_open),
            (self.demo_motion, not is_open),
            (self.open_button, not is_open),
            (self.start_button, True),
            (self.undo_button, is_open and has_keyframes),
            (self.finish_button, is_open and has_keyframes),
            (self.discard_button, phase is not ScanPhase.IDLE),
            (self.watertight, is_finished and not is_scene),
            (self.mesh_button, is_finished),
            (self.cloud_button, is_finished),
            (self.trajectory_button, is_finished),
            (self.dataset_button, is_finished and bool(self.name.text().strip())),
        ):
            widget.setEnabled(is_enabled and not is_busy)
