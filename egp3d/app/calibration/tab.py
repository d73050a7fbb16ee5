"""The Calibration tab, which switches between the alignment page and the depth quality page."""

from enum import IntEnum

from PySide6.QtCore import QSettings, Signal
from PySide6.QtWidgets import QHBoxLayout, QStackedWidget, QVBoxLayout, QWidget

from egp3d.app.calibration.alignment_page import AlignmentPage
from egp3d.app.calibration.quality_page import QualityPage
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.pipeline.pipeline import Pipeline


class CalibrationPage(IntEnum):
    ALIGNMENT = 0
    QUALITY = 1


class CalibrationTab(QWidget):
    status_message = Signal(str)
    source_requested = Signal(str)  # a source to open

    def __init__(self, pipeline: Pipeline, settings: QSettings) -> None:
        super().__init__()
        self.alignment_page = AlignmentPage(pipeline, settings)
        self.quality_page = QualityPage(pipeline, settings)
        self.page_selector = SegmentedButton(
            {CalibrationPage.ALIGNMENT: "Alignment", CalibrationPage.QUALITY: "Depth quality"}
        )
        pages = QStackedWidget()
        for page in (self.alignment_page, self.quality_page):
            pages.addWidget(page)
            page.status_message.connect(self.status_message)
            page.source_requested.connect(self.source_requested)
        self.page_selector.changed.connect(lambda: pages.setCurrentIndex(self.page_selector.value))

        header = QHBoxLayout()
        header.addWidget(self.page_selector)
        header.addStretch()
        layout = QVBoxLayout(self)
        layout.addLayout(header)
        layout.addWidget(pages, 1)

    def stop(self) -> None:
        self.alignment_page.stop()
        self.quality_page.stop()
