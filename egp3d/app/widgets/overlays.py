"""Legends that are painted over a view: a caption, a colour bar, a scale bar and coordinate axes."""

import math

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from egp3d.app import theme
from egp3d.app.widgets.factories import to_pixmap
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import ColorScale

MARGIN_PX = 8
_PADDING_PX = 6
_BACKDROP = QColor(16, 18, 22, 200)
_AXIS_COLORS = {"x": theme.BAD, "y": theme.GOOD, "z": theme.ACCENT}
_AXIS_LENGTH_PX = 20
_MAX_SCALE_BAR_PX = 130
_COLOR_BAR_WIDTH_PX = 170


def paint_caption(painter: QPainter, area: QRectF, text: str, align_right: bool = False) -> None:
    """Paint `text` in a top corner of `area`."""
    if not text:
        return
    metrics = painter.fontMetrics()
    box = QRectF(0, 0, metrics.horizontalAdvance(text) + 2 * _PADDING_PX, metrics.height() + _PADDING_PX)
    box.moveTop(area.top() + MARGIN_PX)
    box.moveLeft(area.right() - MARGIN_PX - box.width() if align_right else area.left() + MARGIN_PX)
    painter.fillRect(box, _BACKDROP)
    painter.setPen(QColor(theme.TEXT))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)


def paint_color_bar(painter: QPainter, area: QRectF, scale: ColorScale) -> None:
    """Paint the legend of `scale` in the bottom right corner of `area`."""
    box = QRectF(0, 0, _COLOR_BAR_WIDTH_PX + 2 * _PADDING_PX, painter.fontMetrics().height() + 8 + 2 * _PADDING_PX)
    box.moveBottomRight(area.bottomRight() - QPointF(MARGIN_PX, MARGIN_PX))
    painter.fillRect(box, _BACKDROP)
    content = box.adjusted(_PADDING_PX, _PADDING_PX, -_PADDING_PX, -_PADDING_PX / 2)
    painter.drawPixmap(content.adjusted(0, 0, 0, 8 - content.height()).toRect(), to_pixmap(scale.colormap[None]))
    number_format = "+g" if scale.low < 0 else ".3f"
    painter.setPen(QColor(theme.TEXT))
    for alignment, text in (
        (Qt.AlignmentFlag.AlignLeft, format(scale.low, number_format)),
        (Qt.AlignmentFlag.AlignHCenter, scale.unit),
        (Qt.AlignmentFlag.AlignRight, format(scale.high, number_format)),
    ):
        painter.drawText(content, alignment | Qt.AlignmentFlag.AlignBottom, text)


def choose_scale_bar_length(max_length: float) -> float:
    """Return the largest length up to `max_length` that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max_length))
    return max((factor * power for factor in (2, 5) if factor * power <= max_length), default=power)


def paint_scale_and_axes(painter: QPainter, area: QRectF, pixels_per_m: float, axis_directions: Array) -> None:
    """Paint in the bottom left corner of `area`. `axis_directions` is (3, 2): the unit x, y and z axes on screen."""
    length_m = choose_scale_bar_length(_MAX_SCALE_BAR_PX / pixels_per_m)
    axes_size_px = 2 * (_AXIS_LENGTH_PX + 12)
    box = QRectF(0, 0, axes_size_px + length_m * pixels_per_m + 2 * _PADDING_PX, axes_size_px)
    box.moveBottomLeft(area.bottomLeft() + QPointF(MARGIN_PX, -MARGIN_PX))
    painter.fillRect(box, _BACKDROP)

    origin = box.topLeft() + QPointF(axes_size_px, axes_size_px) / 2
    for (name, color), (x, y) in zip(_AXIS_COLORS.items(), axis_directions.tolist(), strict=True):
        tip = origin + QPointF(x, y) * _AXIS_LENGTH_PX
        label_direction = QPointF(x, y) / max(math.hypot(x, y), 1e-6)
        label_box = QRectF(-8, -8, 16, 16).translated(tip + label_direction * 7)
        painter.setPen(QPen(QColor(color), 2))
        painter.drawLine(origin, tip)
        painter.drawText(label_box, Qt.AlignmentFlag.AlignCenter, name)

    bar = QRectF(box.left() + axes_size_px + _PADDING_PX / 2, origin.y() + 8, length_m * pixels_per_m, 3)
    painter.fillRect(bar, QColor(theme.TEXT))
    painter.setPen(QColor(theme.TEXT))
    text = f"{length_m:g} m" if length_m >= 1 else f"{1000 * length_m:g} mm"
    painter.drawText(bar.adjusted(-20, -24, 20, -5), Qt.AlignmentFlag.AlignCenter, text)
