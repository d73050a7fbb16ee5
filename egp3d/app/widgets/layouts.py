"""Layouts that the tabs share."""

from collections.abc import Mapping, Sequence

from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QHBoxLayout,
    QLayout,
    QLineEdit,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from egp3d.app.widgets.factories import create_label

_MIN_SIDEBAR_WIDTH_PX = 250


def add_sections(panel: QWidget, sections: Mapping[str, Sequence[Sequence[QWidget]]]) -> None:
    """Lay out rows of widgets under their headings."""
    column = QVBoxLayout(panel)
    column.setContentsMargins(0, 0, 6, 0)
    column.setSpacing(5)
    for heading, rows in sections.items():
        column.addWidget(create_label(heading, "heading"))
        for widgets in rows:
            row = QHBoxLayout()
            for widget in widgets:
                row.addWidget(widget, isinstance(widget, QComboBox | QAbstractSpinBox | QLineEdit))
            column.addLayout(row)
    column.addStretch()


def create_sidebar_layout(page: QWidget, sidebar: QWidget, main: QLayout, flush: bool = False) -> None:
    """Put `sidebar` in a scroll area to the left of `main`. `flush` removes the outer margins."""
    scroll_area = QScrollArea(widgetResizable=True)
    scroll_area.setWidget(sidebar)
    scroll_area.setFixedWidth(max(sidebar.minimumSizeHint().width() + 20, _MIN_SIDEBAR_WIDTH_PX))
    row = QHBoxLayout(page)
    if flush:
        row.setContentsMargins(0, 0, 0, 0)
    row.addWidget(scroll_area)
    row.addLayout(main, 1)
