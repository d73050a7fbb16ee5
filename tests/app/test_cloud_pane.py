"""What the 3D panes draw, and how their camera moves."""

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QFileDialog

from egp3d.app.widgets.cloud_view import CloudView
from egp3d.app.widgets.overlays import choose_scale_bar_length
from egp3d.visualization.framing import CameraPose
from egp3d.visualization.point_sprites import PointSprites
from tests.support.qt import LEFT, WAIT_MS, grab_view_image, needs_display, wait_until, wait_until_fully_drawn
from tests.support.synthetic_scenes import BLUE, RED, make_aligned_frame, make_small_frame

pytestmark = needs_display


def make_frontal_pose(distance, fov):
    return CameraPose(np.array([0.0, 0.0, 1.0]), distance, fov, azimuth=0, elevation=0)


def find_red_pixels(view):
    image = grab_view_image(view)[:-80]  # the axes are below
    return image[..., 0] > image[..., 2] + 30


@pytest.mark.slow
def test_view_is_upright_and_unmirrored_at_launch_and_after_reset(open_main_window, qtbot):
    letter_mask = np.zeros((128, 160), bool)
    letter_mask[24:104, 56:68] = letter_mask[24:36, 56:112] = letter_mask[56:66, 56:92] = True
    color = np.where(letter_mask[..., None], RED, BLUE).astype(np.uint8)
    window = open_main_window(make_aligned_frame(np.where(letter_mask, 0.97, 1.0), color))
    views = window.live.comparison.views

    def is_upright(view):
        wait_until_fully_drawn(qtbot, window)
        red_mask = find_red_pixels(view)
        rows, columns = np.nonzero(red_mask)
        cropped = Image.fromarray(red_mask[rows.min() : rows.max(), columns.min() : columns.max()])
        return (np.array(cropped.resize((56, 80))) == letter_mask[24:104, 56:112]).mean() > 0.88

    assert all(map(is_upright, views))
    qtbot.mousePress(views[1], LEFT, pos=QPoint(300, 200))
    qtbot.mouseMove(views[1], QPoint(120, 200))
    qtbot.mouseRelease(views[1], LEFT, pos=QPoint(120, 200))
    assert views[0].viewMatrix() == views[1].viewMatrix()
    assert views[0].opts["azimuth"] > 70
    assert not any(map(is_upright, views))  # from behind, it is mirrored
    qtbot.keyClick(window, "r")
    assert all(map(is_upright, views))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rasterizes_on_cpu", [True, False])
def test_front_plane_occludes_back_plane_in_either_draw_order(qtbot, order, rasterizes_on_cpu):
    view = CloudView()
    qtbot.addWidget(view)
    view.setBackgroundColor("white")
    with qtbot.waitExposed(view, timeout=WAIT_MS):
        view.show()
    view.uses_software_rendering = rasterizes_on_cpu
    grid = np.mgrid[-0.3:0.3:60j, -0.3:0.3:60j].reshape(2, -1).T
    points = np.vstack([np.column_stack([grid, np.full(3600, z)]) for z in (1.0, 1.2)])
    rgba = np.repeat([[1, 0, 0, 1], [0, 0, 1, 1]], 3600, 0)
    view.show_sprites(PointSprites(points[::order], rgba[::order], np.full(7200, 0.02), 1))
    view.set_camera(make_frontal_pose(1.0, 60))
    image = grab_view_image(view)
    row, column = np.array(image.shape[:2]) // 2
    assert (image[row - 40 : row + 40, column - 40 : column + 40] == RED).all()
    assert (image[0, 0] == 255).all()


def test_first_view_frames_small_object_in_corner(open_main_window, qtbot):
    box_mask = np.zeros((128, 160), bool)
    box_mask[80:116, 12:48] = True
    color = np.where(box_mask[..., None], RED, BLUE).astype(np.uint8)
    window = open_main_window(make_aligned_frame(np.where(box_mask, 0.5, 1.0), color, f=160))
    wait_until_fully_drawn(qtbot, window)
    for view in window.live.comparison.views:
        rows, columns = np.nonzero(find_red_pixels(view))
        assert np.ptp(columns) > 0.6 * view.width()
        assert 0 < columns.min() < columns.max() < view.width() - 1
        assert (columns.mean(), rows.mean()) == pytest.approx((view.width() / 2, view.height() / 2), abs=30)


@pytest.mark.slow
@pytest.mark.parametrize("distance", [0.1, 0.7])
def test_still_view_has_no_gaps_and_is_not_subsampled(open_main_window, qtbot, distance):
    window = open_main_window(make_aligned_frame(np.ones((400, 400)), f=400))
    comparison = window.live.comparison
    window.live.sidebar.lighting.click()
    comparison.views[0].set_camera(make_frontal_pose(distance, 60))
    wait_until_fully_drawn(qtbot, window)
    for view, count in zip(comparison.views, comparison.counts, strict=True):
        assert view.sprites.stride == 1
        assert "drawing" not in count.text()
        assert (grab_view_image(view)[40:-80] == 140).all()


def test_opengl_and_cpu_rasterizer_draw_same_wipe(open_main_window, qtbot, capfd):
    color = np.where(np.arange(40)[:, None, None] % 10 < 5, RED, BLUE) * np.ones((40, 48, 1))
    window = open_main_window(make_aligned_frame(np.ones((40, 48)), color.astype(np.uint8)))
    qtbot.keyClick(window, "w")
    wait_until_fully_drawn(qtbot, window)
    view = window.live.comparison.views[0]
    images = []
    for rasterizes_on_cpu in (True, False):
        view.uses_software_rendering = rasterizes_on_cpu
        images.append(grab_view_image(view))
    assert (np.abs(images[0] - images[1]).max(-1) < 30).mean() > 0.9
    assert capfd.readouterr() == ("", "")  # pyqtgraph prints OpenGL errors


def test_wheel_zoom_keeps_point_under_cursor(open_main_window, qtbot):
    window = open_main_window(make_small_frame())
    wait_until_fully_drawn(qtbot, window)
    view, linked_view = window.live.comparison.views
    point = view.pick_point(QPointF(0.3 * view.width(), 0.4 * view.height()))
    x, y, depth = view.to_screen(point[None])[0]
    cursor = QPointF(x, y)
    no_input = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False
    view.wheelEvent(QWheelEvent(cursor, cursor, QPoint(), QPoint(0, 600), *no_input))
    for each_view in (view, linked_view):
        zoomed = each_view.to_screen(point[None])[0]
        assert zoomed[:2] == pytest.approx((x, y), abs=1)
        assert zoomed[2] < 0.5 * depth


def test_point_size_and_color_bar_follow_their_controls(open_main_window, qtbot):
    window = open_main_window(make_aligned_frame(np.linspace(0.5, 0.6, 48) * np.ones((40, 1))))
    view = window.live.comparison.views[0]
    wait_until_fully_drawn(qtbot, window)
    size = np.median(view.sprites.sizes)
    window.live.sidebar.point_size.setValue(50)
    wait_until(qtbot, lambda: np.median(view.sprites.sizes) == pytest.approx(size / 2, rel=0.01))
    assert view.color_scale is None
    qtbot.keyClick(window, "2")
    wait_until(qtbot, lambda: view.color_scale)
    assert (view.color_scale.low, view.color_scale.high) == pytest.approx((0.5, 0.6), abs=0.003)


def test_screenshot_holds_both_panes_and_never_overwrites(open_main_window, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "shot"), ""))
    (tmp_path / "shot.png").write_text("earlier")
    window = open_main_window(make_aligned_frame(np.ones((40, 48)), np.full((40, 48, 3), RED, np.uint8)))
    with qtbot.waitSignal(window.live.saver.status_message, timeout=WAIT_MS):
        qtbot.mouseClick(window.live.screenshot_button, LEFT)
    image = np.array(Image.open(tmp_path / "shot-2.png").convert("RGB"), int)
    for half in np.array_split(image, 2, axis=1):
        assert (half[..., 0] > half[..., 2] + 30).mean() > 0.3
    assert (tmp_path / "shot.png").read_text() == "earlier"


@pytest.mark.parametrize(("max_length", "expected"), [(0.019, 0.01), (0.02, 0.02), (0.07, 0.05), (1.0, 1.0)])
def test_scale_bar_length_is_a_round_number(max_length, expected):
    assert choose_scale_bar_length(max_length) == pytest.approx(expected)
