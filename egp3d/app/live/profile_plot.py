"""The plot of both panes' depth along a line."""

import html
from collections.abc import Sequence

from egp3d.app import theme
from egp3d.app.widgets.plot import Plot
from egp3d.utils.arrays import Array
from egp3d.visualization.depth_map import DepthMap, sample_profile

_HEIGHT_PX = 190


class ProfilePlot(Plot):
    def __init__(self) -> None:
        super().__init__("Distance along the line (sensor pixels)", "Depth (mm)")
        self.setFixedHeight(_HEIGHT_PX)
        self.curves = [self.plot(pen=color, connect="finite", name=" ") for color in (theme.MARK, theme.ACCENT)]
        self.hide()

    def show_profiles(self, depth_maps: Sequence[DepthMap], captions: Sequence[str], line: Array) -> None:
        """Plot each map between the two rows of `line`, which are x and y in the depth image."""
        for curve, depth_map, caption in zip(self.curves, depth_maps, captions, strict=True):
            distances_px, depths_m = sample_profile(depth_map, line[0], line[1])
            curve.setData(distances_px, 1000 * depths_m)
            self.getPlotItem().legend.getLabel(curve).setText(html.escape(caption))
        self.show()
