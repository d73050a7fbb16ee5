"""A 3D view of one cloud."""

import math
import time

import numpy as np
from OpenGL import GL
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMatrix4x4, QMouseEvent, QPainter, QPen, QResizeEvent, QVector3D, QWheelEvent
from PySide6.QtOpenGL import QOpenGLPaintDevice

# isort: split
from pyqtgraph.opengl import GLScatterPlotItem, GLViewWidget  # after PySide6, so that it binds to that Qt

from egp3d.app import theme
from egp3d.utils.arrays import Array
from egp3d.visualization.framing import CameraPose
from egp3d.visualization.point_sprites import PointSprites, Viewport

# pyqtgraph orbits about its z axis. These rotations about x, in degrees, map a cloud's vertical axis to it.
UP_AXIS_ROTATIONS = {"Y down": -90, "Y up": 90, "Z up": 0}
_SOFTWARE_RENDERERS = b"llvmpipe", b"softpipe", b"software", b"swiftshader", b"basic render"
_PICK_RADIUS_PX = 7
_MAX_CLICK_TRAVEL_PX = 4
_ZOOM_PER_WHEEL_UNIT = 0.9985  # a wheel notch is 120 units
_DISTANCE_LIMITS = 1e-3, 1e3


class SpriteItem(GLScatterPlotItem):  # type: ignore[misc]
    """Opaque points, drawn only between two fractions of the view's width."""

    def __init__(self) -> None:
        super().__init__(pxMode=False, glOptions="opaque")
        self.sprites: PointSprites | None = None
        self.column_range = 0.0, 1.0

    def set_sprites(self, sprites: PointSprites | None) -> None:
        self.sprites = sprites
        self.setVisible(sprites is not None and len(sprites.points) > 0)
        if sprites is not None:
            self.setData(pos=sprites.points, color=sprites.rgba, size=sprites.sizes * self.view().devicePixelRatioF())

    def get_columns(self) -> range:
        """Return the columns of the framebuffer that this item covers."""
        return range(*(round(fraction * self.view().deviceWidth()) for fraction in self.column_range))

    def paint(self) -> None:
        columns = self.get_columns()
        if not columns:
            return
        GL.glEnable(GL.GL_SCISSOR_TEST)
        GL.glScissor(columns.start, 0, len(columns), self.view().deviceHeight())
        super().paint()
        GL.glDisable(GL.GL_SCISSOR_TEST)


class CloudView(GLViewWidget):  # type: ignore[misc]
    """Drag rotates, right-drag pans, the wheel zooms to the cursor, a click picks, and a double-click centres."""

    moved = Signal()
    picked = Signal(object)  # a point in the cloud's frame, or None for empty space

    def __init__(self) -> None:
        super().__init__()
        self.setBackgroundColor(theme.BACKGROUND)
        self.setMinimumSize(240, 240)
        self.uses_software_rendering = False
        self.paint_duration_s = 0.0
        self._vertical_fov = 60.0  # pyqtgraph's own is horizontal, which would crop the cloud in a wider view
        self._marks: list[Array] = []
        self._message = ""
        self._press_position: QPointF | None = None
        self._item = SpriteItem()
        self.addItem(self._item)
        self.set_up_axis("Y down")

    @property
    def sprites(self) -> PointSprites | None:
        return self._item.sprites

    def set_up_axis(self, axis_name: str) -> None:
        """Show clouds with that key of `UP_AXIS_ROTATIONS` vertical."""
        self._world_from_cloud = QMatrix4x4()
        self._world_from_cloud.rotate(UP_AXIS_ROTATIONS[axis_name], 1, 0, 0)
        for item in self.items:
            item.setTransform(self._world_from_cloud)

    def show_sprites(self, sprites: PointSprites | None, message: str = "") -> None:
        self._message = message
        self._item.set_sprites(sprites)

    def show_marks(self, marks: list[Array]) -> None:
        self._marks = marks
        self.update()

    def set_camera(self, pose: CameraPose) -> None:
        self._set_vertical_fov(pose.vertical_fov)
        self.setCameraParams(
            center=self._to_world(pose.center),
            distance=pose.distance,
            azimuth=pose.azimuth - 90,
            elevation=min(max(pose.elevation, -90), 90),
        )
        self.moved.emit()

    def copy_camera_from(self, other: CloudView) -> None:
        self.setCameraParams(**other.cameraParams() | {"center": QVector3D(*other.opts["center"].toTuple())})
        self._set_vertical_fov(other._vertical_fov)

    def look_at(self, points: Array, azimuth: float = -14, elevation: float = 7) -> None:
        """Fit the (N, 3) `points` in the view."""
        low, high = np.percentile(points[:: 1 + len(points) // 5000], [0.5, 99.5], 0)
        diagonal = float(np.linalg.norm(high - low)) or 1
        self.set_camera(CameraPose((low + high) / 2, 2 * diagonal, 32, azimuth, elevation))

    def get_viewport(self) -> Viewport:
        cloud_from_world, _ = self._world_from_cloud.inverted()
        eye = np.array(cloud_from_world.map(self.cameraPosition()).toTuple())
        focal_px = self._get_focal_length_px() * self.devicePixelRatioF()
        return Viewport(self._get_clip_from_cloud(), eye, self.deviceWidth(), self.deviceHeight(), focal_px)

    def to_screen(self, points: Array) -> Array:
        """Map (N, 3) points to widget x, widget y and distance along the optical axis. NaN is behind the eye."""
        px, py, pz = points.T
        x, y, w = (px * a + py * b + pz * c + d for a, b, c, d in self._get_clip_from_cloud()[[0, 1, 3]])
        w = np.where(w > 0, w, np.nan)
        return np.column_stack([(1 + x / w) * self.width() / 2, (1 - y / w) * self.height() / 2, w])

    def pick_point(self, position: QPointF) -> Array | None:
        """Return the drawn point closest to `position`, on the frontmost surface there."""
        sprites = self._get_sprites_at(position)
        if sprites is None:
            return None
        x, y, depths = self.to_screen(sprites.points).T
        distances_px = np.hypot(x - position.x(), y - position.y())
        sprite_radii_px = sprites.sizes / depths * self._get_focal_length_px() / 2
        for radius_px in (np.maximum(sprite_radii_px, 1), _PICK_RADIUS_PX):
            if len(candidates := np.flatnonzero(distances_px <= radius_px)):
                candidates = candidates[depths[candidates] <= 1.02 * depths[candidates].min()]
                return np.asarray(sprites.points[candidates[distances_px[candidates].argmin()]])
        return None

    def zoom_at(self, position: QPointF, factor: float) -> None:
        """Scale the camera's distance by `factor`. The point under `position` keeps its place on the screen."""
        center = self.opts["center"]
        distance = self.opts["distance"]
        factor = float(np.clip(distance * factor, *_DISTANCE_LIMITS)) / distance
        point = self.pick_point(position)
        depth = distance if point is None else float(self.to_screen(point[None])[0, 2])
        offset = (position - QRectF(self.rect()).center()) * (depth / self._get_focal_length_px())
        world_from_eye, _ = self.viewMatrix().inverted()
        anchor = world_from_eye.map(QVector3D(offset.x(), -offset.y(), -depth))
        self.setCameraParams(center=center * factor + anchor * (1 - factor), distance=distance * factor)
        self.moved.emit()

    def initializeGL(self) -> None:
        super().initializeGL()
        renderer = GL.glGetString(GL.GL_RENDERER).lower()
        self.uses_software_rendering = any(name in renderer for name in _SOFTWARE_RENDERERS)

    def paintGL(self) -> None:
        start_s = time.perf_counter()
        if not self.uses_software_rendering:
            self._paint_with_opengl()
        # A painter on the widget itself would be redirected during `QWidget.grab`, and miss the screenshot.
        framebuffer = QOpenGLPaintDevice(self.deviceWidth(), self.deviceHeight())
        framebuffer.setDevicePixelRatio(self.devicePixelRatioF())
        with QPainter(framebuffer) as painter:
            if self.uses_software_rendering:
                painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Source)
                painter.drawImage(self.rect(), self._rasterize_on_cpu())
                painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceOver)
            painter.setFont(self.font())
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._paint_overlay(painter)
        if self.uses_software_rendering:
            GL.glFinish()
        self.paint_duration_s = time.perf_counter() - start_s

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._set_vertical_fov(self._vertical_fov)
        super().resizeEvent(event)
        self.moved.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._press_position = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() == Qt.MouseButton.RightButton:
            shift = event.position() - self.mousePos  # type: ignore[has-type]
            self.mousePos = event.position()
            self.pan(shift.x(), shift.y(), 0, relative="view")
        else:
            super().mouseMoveEvent(event)
        self.moved.emit()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton or self._press_position is None:
            return
        if (event.position() - self._press_position).manhattanLength() < _MAX_CLICK_TRAVEL_PX:
            self.picked.emit(self.pick_point(event.position()))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._press_position = None  # its release is not a click
        if (point := self.pick_point(event.position())) is not None:
            self.setCameraPosition(pos=self._to_world(point))
            self.picked.emit(None)
            self.moved.emit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.zoom_at(event.position(), _ZOOM_PER_WHEEL_UNIT ** event.angleDelta().y())

    def evalKeyState(self) -> None:
        super().evalKeyState()
        self.moved.emit()

    def _paint_with_opengl(self) -> None:
        # Views share one shader. Mesa skips a uniform that another view has just set to the same value, and then draws
        # with a stale one.
        with (program := self._item.getShaderProgram()):
            GL.glUniform1f(GL.glGetUniformLocation(program, "u_scale"), -1)
        super().paintGL()
        GL.glDisable(GL.GL_DEPTH_TEST)

    def _rasterize_on_cpu(self) -> QImage:
        image = QImage(self.deviceWidth(), self.deviceHeight(), QImage.Format.Format_RGB32)
        image.fill(QColor.fromRgbF(*self.opts["bgcolor"]))
        pixels = np.frombuffer(image.bits(), np.uint32).reshape(image.height(), image.width())
        for item in self.items:
            if isinstance(item, SpriteItem) and item.sprites and item.get_columns():
                from egp3d.visualization.sprite_rasterizer import rasterize_sprites  # Numba is slow to import

                rasterize_sprites(pixels, item.sprites, self.get_viewport(), item.get_columns())
        return image

    def _get_sprites_at(self, position: QPointF) -> PointSprites | None:
        return self.sprites

    def _paint_overlay(self, painter: QPainter) -> None:
        painter.setPen(QColor(theme.DIM))
        flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
        painter.drawText(self.rect().adjusted(24, 0, -24, 0), flags, self._message)
        positions = [QPointF(x, y) for x, y, depth in self.to_screen(np.reshape(self._marks, (-1, 3))) if depth > 0]
        for color, width in (("black", 4), (theme.MARK, 2)) if positions else ():
            painter.setPen(QPen(QColor(color), width))
            painter.drawPolyline(positions)
            for position in positions:
                painter.drawEllipse(position, 5, 5)

    def _set_vertical_fov(self, degrees: float) -> None:
        self._vertical_fov = degrees
        self.opts["fov"] = math.degrees(2 * math.atan(self.width() / 2 / self._get_focal_length_px()))

    def _get_focal_length_px(self) -> float:
        return float(self.height() / 2 / math.tan(math.radians(self._vertical_fov / 2)))

    def _get_clip_from_cloud(self) -> Array:
        viewport = self.getViewport()
        matrix = self.projectionMatrix(viewport, viewport) * self.viewMatrix() * self._world_from_cloud
        return np.array(matrix.copyDataTo(), np.float32).reshape(4, 4)

    def _to_world(self, point: Array) -> QVector3D:
        return self._world_from_cloud.map(QVector3D(*point.tolist()))
