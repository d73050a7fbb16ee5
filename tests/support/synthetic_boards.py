"""Simulated rigs, and views of a board whose true calibration is known."""

import numpy as np

from egp3d import Board, Intrinsics, Rig
from egp3d.calibration.detection import Corners
from egp3d.calibration.views import BoardView
from egp3d.geometry.transforms import apply_transform, get_rotation_vector, make_transform
from egp3d.simulation.calibration_target import SimulatedBoard
from egp3d.simulation.rasterizer import RenderBuffers

CHESS = Board.parse("chessboard:9x6:40mm")
COLOR_FROM_DEPTH = make_transform((-0.045, 0.002, 0.004), (0.02, -0.012, 0.004))
BROWN = Rig(
    Intrinsics(512, 424, 365.0, 365.4, 257.3, 208.6, distortion=(0.09, -0.2, 0.001, -0.0008, 0.07)),
    Intrinsics(1280, 960, 810.0, 809.2, 646.0, 471.5, distortion=(-0.08, 0.05, -0.0006, 0.0004)),
    COLOR_FROM_DEPTH,
)
FISHEYE = Rig(
    Intrinsics(640, 480, 332.0, 332.3, 322.4, 236.1, "fisheye", (0.06, -0.03, 0.01, -0.002)),
    Intrinsics(1280, 960, 610.0, 609.5, 633.8, 486.2, "fisheye", (-0.02, 0.01, -0.004, 0.001)),
    COLOR_FROM_DEPTH,
)


def make_simulated_board(board, legacy=False, square_px=84):
    return SimulatedBoard(board.render_pattern(square_px, legacy), board.square_m / square_px)


def make_board_poses(rig, count=20, board=CHESS):
    return [make_simulated_board(board).get_pose(index, rig.depth) for index in range(count)]


def render_board(board, camera, camera_from_board, blur_px=0.7, legacy=False):
    """Return buffers with exact depth, and intensities from 28 to 228 on a background of 110."""
    background = RenderBuffers.create_blank(camera)
    background.color[:], background.reflected[:] = 110, 0.3
    return make_simulated_board(board, legacy).draw(camera, camera_from_board, background, blur_px)


def render_board_images(rig, depth_from_board, rng, board=CHESS):
    """Return noisy uint16 infrared, RGB, and depth in metres."""
    depth_buffers, color_buffers = (
        render_board(board, camera, view @ depth_from_board)
        for camera, view in ((rig.depth, np.eye(4)), (rig.color, rig.color_from_depth))
    )
    depth = np.where(np.isfinite(depth_buffers.depth), depth_buffers.depth, 2.5)
    infrared = rng.poisson(depth_buffers.reflected * 1500 / depth**2).clip(0, 65535).astype(np.uint16)
    color = (color_buffers.color + rng.normal(0, 2, (*color_buffers.depth.shape, 1))).astype(np.uint8)
    return infrared, color, depth + rng.normal(0, 0.002, depth.shape)


def make_exact_views(rig, poses, noise_px=0.1, bias_m=0.0, board=CHESS, seed=0):
    """Return views whose corners are projected through `rig`, with Gaussian noise."""
    rng = np.random.default_rng(seed)
    ids = np.arange(len(board.corners))
    views = []
    for index, depth_from_board in enumerate(poses):
        points = apply_transform(depth_from_board, board.corners)
        projections = rig.depth.project(points), rig.project_to_color(points)
        infrared, color = (Corners(ids, pixels + rng.normal(0, noise_px, pixels.shape)) for pixels in projections)
        depths = np.column_stack([projections[0], points[:, 2] + bias_m + rng.normal(0, 0.002, len(ids))])
        views.append(BoardView(f"{index:02}", infrared, color, depths))
    return views


def compute_rig_errors(actual, expected):
    """Return the relative focal length error, and the errors of rotation in degrees and translation in millimetres."""
    focal = max(
        abs(getattr(getattr(actual, camera), axis) / getattr(getattr(expected, camera), axis) - 1)
        for camera in ("depth", "color")
        for axis in ("fx", "fy")
    )
    rotation = np.linalg.norm(get_rotation_vector(actual.color_from_depth @ np.linalg.inv(expected.color_from_depth)))
    return (
        focal,
        np.degrees(rotation),
        1000 * np.linalg.norm((actual.color_from_depth - expected.color_from_depth)[:3, 3]),
    )
