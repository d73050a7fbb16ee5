"""Forwarding log records to the GUI thread."""

import logging

from PySide6.QtCore import QObject, Signal


class WarningForwarder(QObject):
    """Emits `warning_logged` for each warning of the logger `logger_name`, from any thread, until `close`."""

    warning_logged = Signal(str)

    def __init__(self, logger_name: str, parent: QObject) -> None:
        super().__init__(parent)
        self._logger = logging.getLogger(logger_name)
        self._logger.addFilter(self._forward_record)

    def close(self) -> None:
        self._logger.removeFilter(self._forward_record)

    def _forward_record(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            self.warning_logged.emit(record.getMessage())
        return True
