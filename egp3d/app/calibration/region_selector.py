"""A rectangle over an image that the user can move and resize."""

import numpy as np
from PySide6.QtCore import QObject, QRectF, Signal

# isort: split
import pyqtgraph as pg  # after PySide6, so that it binds to that Qt

from egp3d.app import theme
from egp3d.app.widgets.image_view import ImageView
from egp3d.calibration.depth_quality import Region

_MIN_SIDE_FRACTION = 0.02


class RegionSelector(QObject):
    changed = Signal()  # the user has finished a drag

    def __init__(self, view: ImageView) -> None:
        super().__init__(view)
        self.region = Region()
        self._image_size = np.zeros(2)
        self.rectangle = pg.ROI((0, 0), pen=pg.mkPen(theme.MARK, width=2), handlePen=theme.MARK, rotatable=False)
        self.rectangle.handleSize = 8
        for x, y in (0, 0), (0, 1), (1, 0), (1, 1):
            self.rectangle.addScaleHandle((x, y), (1 - x, 1 - y))
        self.rectangle.hide()
        self.rectangle.sigRegionChangeFinished.connect(self._update_region)
        view.box.addItem(self.rectangle, ignoreBounds=True)

    def set_image_size(self, width: int, height: int) -> None:
        """Lay the rectangle over an image of this size in pixels, keeping `region`."""
        if np.array_equal(self._image_size, (width, height)):
            return
        self._image_size = np.array([width, height])
        top_left, bottom_right = np.reshape(self.region, (2, 2)) * self._image_size
        self.rectangle.maxBounds = QRectF(-0.5, -0.5, width, height)
        self.rectangle.setPos(tuple(top_left - 0.5), finish=False)
        self.rectangle.setSize(tuple(bottom_right - top_left), finish=False)
        self.rectangle.show()

    def _update_region(self) -> None:
        position = (np.array(self.rectangle.pos().toTuple()) + 0.5) / self._image_size
        size = np.maximum(np.array(self.rectangle.size().toTuple()) / self._image_size, _MIN_SIDE_FRACTION)
        top_left = position.clip(0, 1 - _MIN_SIDE_FRACTION)
        self.region = Region(*top_left.round(4).tolist(), *(top_left + size).clip(0, 1).round(4).tolist())
        self.changed.emit()
