"""Small scenes with known answers."""

import os
from pathlib import Path

import cv2
import numpy as np

from egp3d import Frame, Intrinsics, Rig
from egp3d.geometry.sampling import sample_farthest_points

RED, WHITE, BLUE = (255, 0, 0), (255, 255, 255), (0, 0, 255)


def make_intrinsics(width=160, height=128, f=200.0, **lens):
    return Intrinsics(width, height, f, f, (width - 1) / 2, (height - 1) / 2, **lens)


def make_translation(x=0.0, y=0.0, z=0.0):
    pose = np.eye(4)
    pose[:3, 3] = x, y, z
    return pose


def make_aligned_frame(depth, color=None, f=200.0):
    depth = np.asarray(depth, np.float32)
    lens = make_intrinsics(depth.shape[1], depth.shape[0], f)
    if color is None:
        color = np.full((*depth.shape, 3), 140, np.uint8)
    return Frame(depth, color, Rig(lens, lens.resize(color.shape[1], color.shape[0])))


def make_pixel_grid(lens):
    return np.stack(np.meshgrid(np.arange(lens.width), np.arange(lens.height)), -1).astype(float)


def compute_opencv_rays(lens):
    """x/z and y/z of each pixel, from OpenCV rather than from the code under test."""
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    grid, terms = make_pixel_grid(lens).reshape(-1, 1, 2), np.array(lens.distortion or (0.0,) * 4)
    rays = (cv2.fisheye if lens.lens == "fisheye" else cv2).undistortPoints(grid, matrix, terms)
    return np.moveaxis(rays.reshape(lens.height, lens.width, 2), -1, 0)


def make_square_scene(rig, side=0.1, near=0.5, far=1.5):
    """A red square facing the camera, before a white wall. The rig may shift its colour camera in x and y."""

    def on_square(lens, offset):
        x, y = compute_opencv_rays(lens) * near
        return (np.abs(x - offset[0]) <= side / 2) & (np.abs(y - offset[1]) <= side / 2)

    depth = np.where(on_square(rig.depth, (0, 0)), near, far)
    color = np.where(on_square(rig.color, rig.color_from_depth[:2, 3])[..., None], RED, WHITE)
    return Frame(depth, color.astype(np.uint8), rig)


def make_small_frame(seed=0, depth=0.8):
    """A noisy box before a wall, quick to process."""
    rng = np.random.default_rng(seed)
    frame = make_square_scene(
        Rig(make_intrinsics(48, 40, 60), make_intrinsics(96, 64, 90), make_translation(-0.02)), 0.2, depth, 1.4
    )
    raw = (frame.depth * 1000 + rng.normal(0, 1, frame.depth.shape)).astype(np.uint16)
    return Frame.from_raw(raw, 0.001, frame.color, frame.rig)


def to_depth_image(cloud):
    depth = np.full(cloud.mask.shape, np.nan)
    depth[cloud.mask] = cloud.points[:, 2]
    return depth


def assert_same_cloud(ours, theirs, typical=1e-4):
    """The same but for rounding, which may tip a few undecided outline points to the other surface."""
    both = ours.mask & theirs.mask
    assert both.sum() > 0.998 * max(len(ours), len(theirs))
    here, there = both[ours.mask], both[theirs.mask]
    error = np.abs(ours.points[here] - theirs.points[there]).max(1) / ours.points[here, 2]
    assert np.median(error) < typical
    assert (error > 0.002).mean() < 0.002
    assert (ours.colors[here] != theirs.colors[there]).any(1).mean() < 0.01
    assert (ours.colored[here] != theirs.colored[there]).mean() < 0.002


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def assert_same_frame(ours, theirs):
    assert ours.rig == theirs.rig
    for name in ("depth", "color", "infrared", "depth_time_s", "color_time_s"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def make_sphere_cloud(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(8 * count, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points[sample_farthest_points(points, count)]


def make_disc_frame(clutter=False):
    """A disc of radius 60 colour pixels, whose outermost depth pixels were lost."""
    rig = Rig(make_intrinsics(64, 64, 100), make_intrinsics(256, 256, 400))
    radius, (y, x) = np.hypot(*(np.mgrid[:64, :64] - 31.5)), np.mgrid[:256, :256] - 127.5
    color = np.where((np.hypot(x, y) < 60)[..., None], (200, 70, 60), (90, 110, 130))
    if clutter:
        color = np.where(((np.hypot(x, y) < 60) & (x // 9 % 2 == 0))[..., None], (240, 220, 200), color)
        color = np.where(((x > 76) & (np.abs(y) < 40))[..., None], 255, color)
    return Frame(np.where(radius < 14.1, 0.5, np.nan), color.astype(np.uint8), rig)
