from dataclasses import replace

import numpy as np
import pytest

from egp3d import PointCloud
from egp3d.visualization.point_sprites import SpriteStyle, Viewport, build_frame_sprites
from tests.support.synthetic_scenes import make_aligned_frame


def build_sprites(frame, cloud=None, style=None, **options):
    cloud = PointCloud.from_frame(frame) if cloud is None else cloud
    return build_frame_sprites(cloud, frame.rig.depth, style or SpriteStyle(), (0.5, 2.0), **options)


def make_viewport(size_px, half_fov_tangent):
    """Look along the optical axis from the sensor's position."""
    scale = 1 / half_fov_tangent
    clip_from_cloud = np.array([[scale, 0, 0, 0], [0, -scale, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]], np.float32)
    return Viewport(clip_from_cloud, np.zeros(3), size_px, size_px, scale * size_px / 2)


def test_sprites_grow_on_slanted_surface_but_not_at_depth_edge():
    columns = np.arange(20) * np.ones((20, 1))
    flat, slanted, stepped = (
        build_sprites(make_aligned_frame(depth, f=500))
        for depth in (1 + 0 * columns, 1 + 0.004 * (columns - 10), np.where(columns < 10, 1.0, 1.5))
    )
    assert flat.sizes.min() >= np.hypot(0.002, 0.002)
    assert np.median(slanted.sizes) >= np.linalg.norm([0.002, 0.002, 0.004])
    np.testing.assert_allclose(stepped.sizes / stepped.points[:, 2], flat.sizes, rtol=1e-3)


def test_budget_subsamples_only_points_in_frustum():
    frame = make_aligned_frame(np.ones((100, 100)), f=100)
    assert build_sprites(frame, max_count=2500).stride == 2
    zoomed = build_sprites(frame, viewport=make_viewport(200, 0.2), max_count=2500)
    assert (zoomed.stride, len(zoomed.points)) == (1, 42**2)


def test_without_budget_each_screen_pixel_gets_its_nearest_point():
    depth = np.ones((40, 40))
    depth[::2, ::2] = 0.9
    frame = make_aligned_frame(depth, f=40)
    sprites = build_sprites(frame, PointCloud.from_frame(frame, filtered=False), viewport=make_viewport(19, 0.5 / 1.05))
    assert sprites.points[:, 2] == pytest.approx([0.9] * 400)


def test_uncolored_points_can_be_hidden():
    frame = make_aligned_frame(np.ones((10, 10)))
    cloud = replace(PointCloud.from_frame(frame), colored=np.arange(100) < 30)
    np.testing.assert_array_equal(
        build_sprites(frame, cloud, SpriteStyle(hide_uncolored=True)).points, cloud.points[:30]
    )


def test_lighting_shows_relief_of_black_surface():
    ridge = 1 + 0.002 * np.abs(np.arange(20) - 10) * np.ones((20, 1))
    red = build_sprites(make_aligned_frame(ridge, np.zeros((20, 20, 3), np.uint8), f=500)).rgba[:, 0]
    assert red.min() > 0.15
    assert red.max() > 1.3 * red.min()
