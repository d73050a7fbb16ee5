"""The application object, its palette and its style sheet."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtWidgets import QApplication

BACKGROUND = "#14171c"
PANEL = "#1e2229"
FIELD = "#2a303a"
LINE = "#39414e"
TEXT = "#e6e9ee"
DIM = "#98a2b3"
DISABLED = "#667080"
ACCENT = "#4c9aff"
MARK = "#ffc24b"
GOOD = "#4cd08a"
BAD = "#ff7b7b"

_STYLE = f"""
QLabel[role="heading"] {{ color: {DIM}; font-size: 8pt; font-weight: 600; padding-top: 7px; }}
QLabel[role="title"] {{ font-size: 11pt; font-weight: 600; }}
QLabel[role="dim"], QStatusBar QLabel {{ color: {DIM}; }}
QLabel[role="badge"] {{ color: {MARK}; border: 1px solid {MARK}; border-radius: 3px; padding: 0 5px; font-size: 8pt; }}
QLabel[role="warning"] {{ color: {MARK}; }}
QLabel[role="verdict"] {{ font-size: 15pt; font-weight: 600; }}
QLabel[role="image"] {{ background: {BACKGROUND}; }}
QFrame#banner {{ background: #4d2226; border: 1px solid #a8454e; border-radius: 4px; }}
QPushButton {{ background: {FIELD}; border: 1px solid {LINE}; border-radius: 4px; padding: 5px 10px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {ACCENT}; }}
QPushButton:checked, QPushButton[role="primary"] {{ background: #24508f; border-color: {ACCENT}; }}
QPushButton:disabled {{ background: {PANEL}; border-color: {LINE}; color: {DISABLED}; }}
QComboBox, QAbstractSpinBox, QLineEdit {{ min-height: 24px; }}
QCheckBox::indicator:unchecked {{ border: 1px solid {DIM}; border-radius: 2px; }}
QTabWidget::pane {{ border: 0; border-top: 1px solid {LINE}; }}
QTabBar::tab {{ padding: 7px 22px; color: {DIM}; border-bottom: 2px solid transparent; }}
QTabBar::tab:selected {{ color: {TEXT}; border-bottom-color: {ACCENT}; }}
QAbstractItemView {{ background: {BACKGROUND}; border: 0; }}
QHeaderView::section {{ background: {PANEL}; color: {DIM}; border: 0; padding: 4px; }}
QFileDialog QToolButton {{ background: {DIM}; border-radius: 3px; padding: 3px; }}
QFileDialog QToolButton:disabled {{ background: {DISABLED}; }}
QScrollArea {{ border: 0; }}
QStatusBar {{ border-top: 1px solid {LINE}; }}
QStatusBar::item {{ border: 0; }}
QStatusBar QLabel {{ padding: 0 8px; }}
"""


def get_application() -> QApplication:
    if isinstance(existing := QApplication.instance(), QApplication):
        return existing
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_ShareOpenGLContexts)  # pyqtgraph shares shaders between views
    app = QApplication(["egp3d"])
    app.setStyle("Fusion")
    app.setPalette(_create_palette())
    app.setStyleSheet(_STYLE)
    app.setWindowIcon(_create_icon())
    return app


def _create_palette() -> QPalette:
    palette = QPalette(QColor(FIELD), QColor(PANEL))
    role = QPalette.ColorRole
    for color, roles in (
        (TEXT, (role.WindowText, role.Text, role.ButtonText, role.HighlightedText)),
        (FIELD, (role.Base, role.AlternateBase)),
        (ACCENT, (role.Highlight, role.Accent)),
        (DIM, (role.PlaceholderText,)),
    ):
        for color_role in roles:
            palette.setColor(color_role, QColor(color))
    for color_role in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, color_role, QColor(DISABLED))
    return palette


def _create_icon() -> QIcon:
    """Draw a coarse grid of dots beside a fine one."""
    pixmap = QPixmap(64, 64)
    pixmap.fill(QColor(BACKGROUND))
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        for left, pitch, color in ((0, 16, DIM), (32, 8, ACCENT)):
            painter.setBrush(QColor(color))
            for x in range(left, left + 32, pitch):
                for y in range(0, 64, pitch):
                    painter.drawEllipse(QPointF(x + pitch / 2, y + pitch / 2), pitch / 3, pitch / 3)
    return QIcon(pixmap)
