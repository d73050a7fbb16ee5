"""The banner that shows an error."""

import logging
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton

from egp3d.app.widgets.factories import create_label
from egp3d.errors import Egp3dError, format_error

logger = logging.getLogger(__name__)


class ErrorBanner(QFrame):
    """Shows an error until it is dismissed."""

    def __init__(self) -> None:
        super().__init__()
        self._current_message = ""
        self.message = create_label(wrap=True)
        dismiss = QPushButton("Dismiss")
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setMinimumWidth(200)
        dismiss.clicked.connect(self.hide)
        self.setObjectName("banner")
        row = QHBoxLayout(self)
        row.addWidget(self.message, 1)
        row.addWidget(dismiss)
        self.hide()

    def report(self, error: BaseException) -> None:
        logger.debug("Showing an error", exc_info=error)
        self.show_message(format_error(error))

    def show_message(self, message: str) -> None:
        self._current_message = message
        self.message.setText(message)
        self.show()

    def retract_message(self, message: str) -> None:
        """Hide the banner, unless another message has replaced `message`."""
        if message == self._current_message:
            self.hide()

    def run_and_report_errors(self, action: Callable[[], object]) -> bool:
        """Call `action` on the GUI thread. If it fails, show the error and return False."""
        self.hide()
        try:
            action()
        except (Egp3dError, OSError) as error:
            self.report(error)
            return False
        return True
