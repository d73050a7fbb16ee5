"""The list of sources: the demo, the cameras that are plugged in, and recent files."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QSizePolicy

from egp3d.drivers.driver import Device
from egp3d.drivers.source import DEMOS, SourceKind, parse_source

_MAX_RECENT_FILES = 8


class SourceBox(QComboBox):
    source_selected = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.current: str | None = "demo"  # None for a source that cannot be opened again by name
        self.recent: list[str] = []
        self._devices: list[Device] = []
        self._selection_key: object = None
        self._labels: dict[str, str] = {}
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.activated.connect(lambda row: self.source_selected.emit(self.itemData(row)))

    def restore(self, recent: object, last: object) -> None:
        """Take the recent files and the last source as `QSettings` returns them. They may be of any type."""
        paths = map(Path, map(str, recent if isinstance(recent, list) else []))
        self.recent = [str(path) for path in paths if path.is_absolute() and path.exists()]
        # Reopening a network camera unasked would reach out to the network.
        can_reopen = last in self.recent or (parse_source(str(last)) is SourceKind.DEVICE and "." not in str(last))
        self.select(str(last) if can_reopen else "demo")

    def select(self, source: str | None, name: str = "", has_frames: bool = False) -> None:
        """Show `source` as selected. A file is added to `recent` once it `has_frames`."""
        if (source, name, has_frames) == self._selection_key:
            return
        self.current = source
        self._selection_key = (source, name, has_frames)
        if has_frames and source and Path(source).is_absolute():
            self.recent = [source, *(other for other in self.recent if other != source)][:_MAX_RECENT_FILES]
        self.setPlaceholderText(name or Path(source or "").name)
        self.show_devices(self._devices)

    def show_devices(self, devices: list[Device]) -> None:
        self._devices = devices
        labels = DEMOS | {device.source: f"{device.name} {device.serial}" for device in devices}
        labels |= {path: Path(path).name for path in self.recent}
        if labels != self._labels:
            self._labels = labels
            self.clear()
            for source, name in labels.items():
                self.addItem(name, source)
        if not self.view().isVisible():
            self.setCurrentIndex(self.findData(self.current) if self.current else -1)
