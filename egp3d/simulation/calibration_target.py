"""Simulated targets: a printed board that cycles through poses, and a flat wall."""

import cv2
import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.transforms import make_transform
from egp3d.simulation.rasterizer import RenderBuffers
from egp3d.utils.arrays import Array

WALL_DISTANCE_M = 1.0
WALL_TILT_DEGREES = 5.0
POSE_COUNT = 24
_STATIONARY_FRAMES = 20
_TRANSITION_FRAMES = 4
FRAMES_PER_POSE = _STATIONARY_FRAMES + _TRANSITION_FRAMES


def render_wall(camera: Intrinsics, camera_from_depth: Array) -> RenderBuffers:
    """Render a matte wall that crosses the depth camera's optical axis at `WALL_DISTANCE_M`, slightly tilted."""
    tilt = np.radians(WALL_TILT_DEGREES)
    camera_from_wall = camera_from_depth @ make_transform((0, 0, WALL_DISTANCE_M), (0, tilt, 0))
    normal, origin = camera_from_wall[:3, 2], camera_from_wall[:3, 3]
    ray_x, ray_y = np.nan_to_num(camera.get_rays())
    ray_dot_normal = ray_x * normal[0] + ray_y * normal[1] + normal[2]
    incidence_cosine = ray_dot_normal / np.sqrt(ray_x**2 + ray_y**2 + 1)
    return RenderBuffers(
        (normal @ origin / ray_dot_normal).astype(np.float32),
        (incidence_cosine[..., None] * (214, 208, 196)).astype(np.uint8),
        (0.6 * incidence_cosine).astype(np.float32),
    )


class SimulatedBoard:
    """Its texture is prefiltered, so that corners project exactly."""

    def __init__(self, pattern: Array, pixel_m: float) -> None:
        """`pattern` is an (H, W) uint8 image whose pixels are `pixel_m` metres wide. A white margin is added."""
        self._texture = np.pad(pattern, min(pattern.shape) // 7, constant_values=255)
        self._pixel_m = pixel_m
        self._size_m = np.array(pattern.shape[::-1]) * pixel_m

    def get_trajectory_time(self, frame_index: int) -> float:
        """Return the key pose index at a frame: an integer while stationary, and fractional between key poses."""
        pose_index, frames_into_pose = divmod(frame_index % (POSE_COUNT * FRAMES_PER_POSE), FRAMES_PER_POSE)
        return pose_index + max(frames_into_pose + 1 - _STATIONARY_FRAMES, 0) / (_TRANSITION_FRAMES + 1)

    def get_pose(self, trajectory_time: float, camera: Intrinsics) -> Array:
        """Return the 4x4 camera_from_board in metres, which keeps the board in the field of view of `camera`."""
        start = self._compute_key_pose(int(trajectory_time), camera)
        end = self._compute_key_pose(int(trajectory_time) + 1, camera)
        pose = start + (end - start) * (trajectory_time % 1)
        return make_transform(pose[:3], pose[3:])

    def _compute_key_pose(self, index: int, camera: Intrinsics) -> Array:
        """Return a translation followed by a rotation vector."""
        index %= POSE_COUNT
        half_fov_tangent = np.minimum(np.array([camera.width / camera.fx, camera.height / camera.fy]) / 2, 0.9)
        image_fraction = (0.66, 0.44, 0.52)[index % 3]
        distance = (self._size_m / 2 / half_fov_tangent).max() / image_fraction
        position = np.zeros(2)
        if index > 0:
            direction = np.clip(1.5 * np.array([np.cos(index * 2.4), np.sin(index * 2.4)]), -1, 1)
            position = direction * (0.88 * half_fov_tangent * distance - 0.56 * self._size_m).clip(0)
        tilt_azimuth = index * 1.7 + 0.3
        rotation_vector = 0.52 * np.cos(tilt_azimuth), 0.52 * np.sin(tilt_azimuth), 0.12 * np.sin(3 * index)
        return np.array([*position, distance, *rotation_vector])

    def draw(
        self, camera: Intrinsics, camera_from_board: Array, background: RenderBuffers, blur_px: float = 0.6
    ) -> RenderBuffers:
        """Return a copy of `background` with the board drawn over it, without a depth test."""
        region = self._compute_image_region(camera, camera_from_board)
        board_from_ray = np.linalg.inv(camera_from_board[:3, [0, 1, 3]]).astype(np.float32)
        ray_x, ray_y = np.nan_to_num(camera.get_rays()[:, *region], nan=1e3)
        scaled_x, scaled_y, inverse_depth = (ray_x * a + ray_y * b + c for a, b, c in board_from_ray)
        half_height, half_width = (side / 2 for side in self._texture.shape)
        u = scaled_x / inverse_depth / self._pixel_m + (half_width - 0.5)
        v = scaled_y / inverse_depth / self._pixel_m + (half_height - 0.5)
        mask = inverse_depth > 0
        mask &= np.abs(u + 0.5 - half_width) < half_width
        mask &= np.abs(v + 0.5 - half_height) < half_height

        texture_blur = blur_px * camera_from_board[2, 3] / camera.fx / self._pixel_m
        texture = cv2.GaussianBlur(self._texture, (0, 0), texture_blur)
        albedo = cv2.remap(texture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[mask] / np.float32(255)
        buffers = background.copy()
        buffers.depth[region][mask] = 1 / inverse_depth[mask]
        buffers.color[region][mask] = (28.5 + 200 * albedo)[:, None]
        buffers.reflected[region][mask] = 0.1 + 0.7 * albedo
        return buffers

    def _compute_image_region(self, camera: Intrinsics, camera_from_board: Array) -> tuple[slice, slice]:
        """Return the rows and columns that bound the board's projection."""
        half_size = np.array(self._texture.shape[::-1]) / 2
        grid = np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1).T * half_size * self._pixel_m
        pixels = camera.project(grid @ camera_from_board[:3, :2].T + camera_from_board[:3, 3])
        left, top = np.nanmin(pixels, 0).clip(2) - 2
        right, bottom = np.nanmax(pixels, 0).clip(0) + 3
        return slice(int(top), int(bottom)), slice(int(left), int(right))
