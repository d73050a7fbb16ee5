"""A 3D pane of the Live tab: a metric cloud with its legends, and optionally a second cloud behind a wipe."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen

from egp3d.app import theme
from egp3d.app.widgets.cloud_view import CloudView, SpriteItem
from egp3d.app.widgets.overlays import paint_caption, paint_color_bar, paint_scale_and_axes
from egp3d.visualization.colormap import ColorScale
from egp3d.visualization.point_sprites import PointSprites

_HANDLE_RADIUS_PX = 12


class CloudPane(CloudView):
    def __init__(self) -> None:
        super().__init__()
        self.caption = ""
        self.color_scale: ColorScale | None = None
        self.wipe_position = 0.5  # a fraction of the width; the second cloud is drawn to its right
        self._wipe_caption = ""
        self._is_dragging_wipe = False
        self._wipe_item = SpriteItem()
        self.addItem(self._wipe_item)
        self.set_up_axis("Y down")

    def show_wipe_sprites(self, sprites: PointSprites | None, caption: str = "") -> None:
        """Show a second cloud to the right of a divider. None removes it."""
        self._wipe_item.set_sprites(sprites)
        self._wipe_caption = caption
        self.set_wipe_position(self.wipe_position)

    def set_wipe_position(self, fraction: float) -> None:
        self.wipe_position = min(max(fraction, 0.0), 1.0)
        self._item.column_range = 0.0, self.wipe_position if self._has_wipe else 1.0
        self._wipe_item.column_range = self.wipe_position, 1.0
        self.update()

    def flip(self) -> None:
        """Alternate between all of the second cloud and all of the first."""
        self.set_wipe_position(1.0 if self.wipe_position == 0 else 0.0)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_on_divider = abs(event.position().x() - self.wipe_position * self.width()) <= _HANDLE_RADIUS_PX
        self._is_dragging_wipe = self._has_wipe and is_on_divider and event.button() == Qt.MouseButton.LeftButton
        super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._is_dragging_wipe:
            self.set_wipe_position(event.position().x() / self.width())
        else:
            super().mouseMoveEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if not self._is_dragging_wipe:
            super().mouseReleaseEvent(event)
        self._is_dragging_wipe = False

    @property
    def _has_wipe(self) -> bool:
        return self._wipe_item.sprites is not None

    def _get_sprites_at(self, position: QPointF) -> PointSprites | None:
        if self._has_wipe and position.x() > self.wipe_position * self.width():
            return self._wipe_item.sprites
        return self.sprites

    def _paint_overlay(self, painter: QPainter) -> None:
        super()._paint_overlay(painter)
        if self.sprites is None:
            return
        area = QRectF(self.rect())
        if self._has_wipe:
            self._paint_divider(painter)
        if not self._has_wipe or self.wipe_position > 0:
            paint_caption(painter, area, self.caption)
        if self._has_wipe and self.wipe_position < 1:
            paint_caption(painter, area, self._wipe_caption, align_right=True)
        eye_from_cloud = np.reshape((self.viewMatrix() * self._world_from_cloud).copyDataTo(), (4, 4))
        axis_directions = eye_from_cloud[:2, :3].T * (1, -1)
        paint_scale_and_axes(painter, area, self._get_focal_length_px() / self.opts["distance"], axis_directions)
        if self.color_scale:
            paint_color_bar(painter, area, self.color_scale)

    def _paint_divider(self, painter: QPainter) -> None:
        x = self.wipe_position * self.width()
        painter.setPen(QPen(QColor(theme.TEXT), 2))
        painter.drawLine(QPointF(x, 0), QPointF(x, self.height()))
        painter.setBrush(QColor(theme.ACCENT))
        painter.drawEllipse(QPointF(x, self.height() / 2), _HANDLE_RADIUS_PX, _HANDLE_RADIUS_PX)
        painter.setBrush(Qt.BrushStyle.NoBrush)
