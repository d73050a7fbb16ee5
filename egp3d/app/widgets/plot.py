"""A plot in the application's colours."""

from egp3d.app import theme

# isort: split
import pyqtgraph as pg  # after PySide6, so that it binds to that Qt


class Plot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self, x_label: str, y_label: str) -> None:
        super().__init__(background=theme.BACKGROUND, enableMenu=False)
        self.setAntialiasing(True)
        self.addLegend(offset=(-10, 10), labelTextColor=theme.TEXT)
        self.showGrid(x=True, y=True, alpha=0.15)
        for side, label in ("bottom", x_label), ("left", y_label):
            axis = self.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setTextPen(theme.DIM)
            axis.setLabel(label)
