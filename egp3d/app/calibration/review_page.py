"""The wizard's last page: the fitted parameters, residuals and rejected views."""

from PySide6.QtWidgets import QGridLayout, QWidget

from egp3d.app import theme
from egp3d.app.widgets.factories import create_label
from egp3d.app.widgets.plot import Plot
from egp3d.app.widgets.table import TextTable
from egp3d.calibration.result import PARAMETER_COLUMNS, Calibration

_MAX_PLOTTED_RESIDUALS = 3000


class ReviewPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.headline_label = create_label(role="title", wrap=True)
        self.summary_label = create_label(role="dim", wrap=True)
        self.parameter_table = TextTable(PARAMETER_COLUMNS)
        self.rejected_table = TextTable(["View", "Reason"], stretch=1)
        self.rejected_table.setMaximumHeight(130)
        self._no_rejections_label = create_label("Every view was used.", "dim")
        self._residual_plot = Plot("x (px)", "y (px)")
        self._residual_plot.setAspectLocked()

        grid = QGridLayout(self)
        grid.addWidget(self.headline_label, 0, 0, 1, 2)
        grid.addWidget(self.summary_label, 1, 0, 1, 2)
        grid.addWidget(create_label("PARAMETERS", "heading"), 2, 0)
        grid.addWidget(self.parameter_table, 3, 0, 4, 1)
        grid.addWidget(create_label("RESIDUALS", "heading"), 2, 1)
        grid.addWidget(self._residual_plot, 3, 1)
        grid.addWidget(create_label("REJECTED VIEWS", "heading"), 4, 1)
        grid.addWidget(self.rejected_table, 5, 1)
        grid.addWidget(self._no_rejections_label, 6, 1)
        grid.setRowStretch(3, 1)
        grid.setColumnStretch(0, 1)
        grid.setColumnStretch(1, 1)

    def show_calibration(self, calibration: Calibration) -> None:
        headline, *details = calibration.summary()
        self.headline_label.setText(headline)
        self.summary_label.setText("\n".join(details))
        self.parameter_table.fill([parameter.format_cells() for parameter in calibration.parameters])
        self.rejected_table.fill(list(calibration.rejected.items()))
        self.rejected_table.setVisible(bool(calibration.rejected))
        self._no_rejections_label.setVisible(not calibration.rejected)
        self._residual_plot.clear()
        for name, color, residuals in (
            ("Colour", theme.ACCENT, calibration.color_residuals),
            ("Infrared", theme.MARK, calibration.infrared_residuals),
        ):
            x, y = residuals[:: 1 + len(residuals) // _MAX_PLOTTED_RESIDUALS].T
            self._residual_plot.plot(
                x, y, pen=None, symbol="o", symbolSize=3, symbolPen=None, symbolBrush=color, name=name
            )
