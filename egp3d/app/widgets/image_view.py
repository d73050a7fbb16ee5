"""An image with marks over it. Scroll to zoom, drag to pan, double-click to fit."""

from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QPainter

# isort: split
import pyqtgraph as pg  # after PySide6, so that it binds to that Qt

from egp3d.app import theme
from egp3d.utils.arrays import Array


class ImageView(pg.GraphicsView):  # type: ignore[misc]
    clicked = Signal(float, float, bool)  # the pixel, and whether it was the right button
    zoom_reset = Signal()

    def __init__(self, name: str) -> None:
        super().__init__(background=theme.BACKGROUND)
        self.setAccessibleName(name)
        self.setMinimumSize(200, 160)
        self.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        self.box = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0)
        self.image = pg.ImageItem(axisOrder="row-major")
        self.marks = pg.ScatterPlotItem(pen=None)
        self._extent = QRectF()
        self._curves: list[pg.PlotCurveItem] = []
        self.box.addItem(self.image)
        self.box.addItem(self.marks, ignoreBounds=True)
        self.setCentralItem(self.box)
        self.scene().sigMouseClicked.connect(self._handle_click)

    def show_image(
        self, pixels: Array | None, size: tuple[int, int] | None = None, *, extent: QRectF | None = None
    ) -> None:
        """Show a uint8 image, and clear the marks.

        `size` is the original (width, height) of a resized image. `extent` instead gives the coordinates it covers.
        """
        self.clear_marks()
        if pixels is None:
            self.image.clear()
            return
        self.image.setImage(pixels, levels=None if pixels.ndim == 3 else (0, 255), autoLevels=False)
        if extent is None:
            extent = QRectF(-0.5, -0.5, *(size or pixels.shape[1::-1]))
        self.image.setRect(extent)
        if extent != self._extent:
            self._extent = extent
            self.box.enableAutoRange()

    def clear_marks(self) -> None:
        self.marks.clear()
        while self._curves:
            self.box.removeItem(self._curves.pop())

    def mark(self, pixels: Array, color: str, size: float) -> None:
        """Add a dot at each finite row of the (N, 2) x and y `pixels`."""
        x, y = pixels[np.isfinite(pixels).all(1)].T
        self.marks.addPoints(x=x, y=y, size=size, brush=pg.mkBrush(color), pen=None)

    def trace(self, pixels: Array, color: str) -> None:
        """Add a polyline through the (N, 2) x and y `pixels`."""
        self._curves.append(pg.PlotCurveItem(*pixels.T, pen=pg.mkPen(color, width=1.5), antialias=True))
        self.box.addItem(self._curves[-1], ignoreBounds=True)

    def zoom_to(self, pixels: Array) -> None:
        self.box.setRange(QRectF(*pixels.min(0), *np.ptp(pixels, axis=0)), padding=0.1)

    def _handle_click(self, event: Any) -> None:
        if event.double():
            self.box.enableAutoRange()
            self.zoom_reset.emit()
        elif self._extent.contains(position := self.box.mapSceneToView(event.scenePos())):
            self.clicked.emit(position.x(), position.y(), event.button() == Qt.MouseButton.RightButton)
