"""The 2D modes: colour, infrared and both panes' depth, or their difference, with linked zoom and a read-out."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

from egp3d.app import theme
from egp3d.app.live.drawing import Drawing, ViewMode, format_caption
from egp3d.app.widgets.factories import create_label
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.overlays import paint_caption, paint_color_bar
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import ColorScale

_HINT = "Point at a pixel to read it. Click two pixels for a depth profile. Scroll to zoom."


class _CaptionedImageView(ImageView):
    hovered = Signal(float, float)  # image x and y

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.caption = name
        self.color_scale: ColorScale | None = None
        self.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)  # zooming in shows the pixels
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.scene().sigMouseMoved.connect(self._emit_hover)

    def paintEvent(self, event: QEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            area = QRectF(self.viewport().rect())
            paint_caption(painter, area, self.caption)
            if self.color_scale:
                paint_color_bar(painter, area, self.color_scale)

    def _emit_hover(self, scene_position: QPointF) -> None:
        self.hovered.emit(*self.box.mapSceneToView(scene_position).toTuple())


class ImagePanel(QWidget):
    """Every view but the colour one uses the depth sensor's pixel coordinates."""

    pixel_clicked = Signal(object)  # (2,) x and y in the depth image, or None for a right click

    def __init__(self) -> None:
        super().__init__()
        self.color_view = _CaptionedImageView("Colour")
        self.infrared_view = _CaptionedImageView("Infrared")
        self.depth_views = _CaptionedImageView("Left depth"), _CaptionedImageView("Right depth")
        self.difference_view = _CaptionedImageView("Difference")
        self.readout = create_label(_HINT, "dim")
        self.readout.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._views = self.color_view, self.infrared_view, *self.depth_views, self.difference_view
        self._drawing: Drawing | None = None
        self._line = np.empty((0, 2))
        self._hovered_pixel: Array | None = None

        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.depth_views[0], 0, 0)
        grid.addWidget(self.depth_views[1], 0, 1)
        grid.addWidget(self.color_view, 1, 0)
        grid.addWidget(self.infrared_view, 1, 1)
        grid.addWidget(self.difference_view, 0, 0, 2, 2)
        grid.addWidget(self.readout, 2, 0, 1, 2)
        for index in range(2):
            grid.setRowStretch(index, 1)
            grid.setColumnStretch(index, 1)
        for view in self._views:
            view.box.sigRangeChangedManually.connect(lambda _, view=view: self._link_zoom(view))
            view.hovered.connect(lambda x, y, view=view: self._read_pixel(self._to_depth_pixel(view, x, y)))
            view.clicked.connect(lambda x, y, is_right, view=view: self._emit_click(view, x, y, is_right))
            view.zoom_reset.connect(self.reset_zoom)

    def show_drawing(self, drawing: Drawing | None) -> None:
        self._drawing = drawing
        if drawing is None or drawing.images is None:
            for view in self._views:
                view.show_image(None)
            self._read_pixel(None)
            return
        result = drawing.request.result
        images = drawing.images
        captions = [format_caption(output, result.options.rate) for output in result.outputs]
        extent = QRectF(*drawing.depth_maps[0].extent)
        shows_images = drawing.request.mode is ViewMode.IMAGES
        for view in self._views:
            view.setVisible(shows_images != (view is self.difference_view))
        if shows_images:
            self.color_view.show_image(result.frame.color)
            self.infrared_view.show_image(images.infrared)
            self.infrared_view.caption = "No infrared image" if images.infrared is None else "Infrared"
            for view, image, caption in zip(self.depth_views, images.panes, captions, strict=True):
                view.show_image(image, extent=extent)
                view.caption = caption
                view.color_scale = drawing.depth_scale
        else:
            self.difference_view.show_image(images.difference, extent=extent)
            self.difference_view.caption = f"{captions[1]} minus {captions[0]}; red is farther"
            self.difference_view.color_scale = images.difference_scale
        self.show_line(self._line)
        self._read_pixel(self._hovered_pixel)

    def show_line(self, depth_pixels: Array) -> None:
        """Draw the (N, 2) end points of the profile, and the line between them."""
        self._line = depth_pixels
        for view in self._views:
            view.clear_marks()
            if len(depth_pixels):
                pixels = np.array([self._from_depth_pixel(view, pixel) for pixel in depth_pixels])
                view.mark(pixels, theme.MARK, 8)
                view.trace(pixels, theme.MARK)

    def reset_zoom(self) -> None:
        for view in self._views:
            view.box.enableAutoRange()

    def _to_depth_pixel(self, view: ImageView, x: float, y: float) -> Array:
        pixel = np.array([x, y])
        if view is self.color_view and self._drawing and self._drawing.images:
            return self._drawing.images.correspondence.to_depth(pixel)
        return pixel

    def _from_depth_pixel(self, view: ImageView, pixel: Array) -> Array:
        if view is self.color_view and self._drawing and self._drawing.images:
            return self._drawing.images.correspondence.to_color(pixel)
        return pixel

    def _emit_click(self, view: ImageView, x: float, y: float, is_right_button: bool) -> None:
        self.pixel_clicked.emit(None if is_right_button else self._to_depth_pixel(view, x, y))

    def _link_zoom(self, leader: ImageView) -> None:
        if self._drawing is None or self._drawing.images is None:
            return
        scales: dict[ImageView, float] = {self.color_view: self._drawing.images.correspondence.color_scale}
        leader_rect = leader.box.viewRect()
        center = self._to_depth_pixel(leader, *leader_rect.center().toTuple())
        for view in self._views:
            if view is not leader:
                rect = QRectF(QPointF(), leader_rect.size() * scales.get(view, 1) / scales.get(leader, 1))
                rect.moveCenter(QPointF(*self._from_depth_pixel(view, center)))
                view.box.setRange(rect, padding=0)

    def _read_pixel(self, pixel: Array | None) -> None:
        self._hovered_pixel = pixel
        text = _format_readout(self._drawing, pixel) if self._drawing and pixel is not None else None
        self.readout.setText(text or _HINT)


def _format_readout(drawing: Drawing, pixel: Array) -> str | None:
    """Describe every image at the depth image's x and y `pixel`. Return None if it is outside that image."""
    result = drawing.request.result
    frame = result.frame
    column, row = pixel.round().astype(int)
    if drawing.images is None or not (0 <= row < frame.rig.depth.height and 0 <= column < frame.rig.depth.width):
        return None
    parts = [f"Pixel ({column}, {row})"]
    depths_mm = [1000 * depth_map.sample(pixel[None])[0] for depth_map in drawing.depth_maps]
    for output, depth_mm in zip(result.outputs, depths_mm, strict=True):
        value = "no depth" if np.isnan(depth_mm) else f"{depth_mm:.1f} mm"
        parts.append(f"{format_caption(output, result.options.rate)}: {value}")
    if np.isfinite(depths_mm).all():
        parts.append(f"Difference: {depths_mm[1] - depths_mm[0]:+.1f} mm")
    if frame.infrared is not None:
        parts.append(f"Infrared: {frame.infrared[row, column]}")
    column, row = drawing.images.correspondence.to_color(pixel).round().astype(int)
    if 0 <= row < frame.rig.color.height and 0 <= column < frame.rig.color.width:
        parts.append("RGB: {}, {}, {}".format(*frame.color[row, column]))
    return "     ".join(parts)
