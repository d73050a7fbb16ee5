"""Scenes for scanning: a camera that circles an object, and an object on a turntable. The y axis points down."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, textures
from egp3d.simulation.demo_objects import make_demo_object
from egp3d.simulation.rasterizer import RenderBuffers, SceneObject, render_scene
from egp3d.simulation.tabletop import LIGHT
from egp3d.utils.arrays import Array

PLATE_RADIUS_M, PLATE_HEIGHT_M = 0.1, 0.015
_FLOOR_TEXELS_PER_M = 140
_MAX_FLOOR_DEPTH_M = 20.0  # beyond the sensor's range


@cache
def make_figure() -> list[SceneObject]:
    """Return a toy of about 12 cm with no symmetry, standing at the origin."""
    rng = np.random.default_rng(2)
    angles = np.linspace(-1.7, 1.7, 24)
    arc = np.column_stack([0.035 + 0.03 * np.cos(angles), 0.023 * np.sin(angles) - 0.037, np.zeros_like(angles)])
    cone = mesh_primitives.make_lathe([0.013, 0.007, 1e-4], [0, -0.02, -0.035], 20)
    meshes = [
        mesh_primitives.make_box((0.075, 0.07, 0.055)).transform(make_transform((0, -0.035, 0))),
        mesh_primitives.make_sphere(0.03).transform(make_transform((-0.012, -0.09, 0))),
        mesh_primitives.make_tube(arc, 0.007, 14),
        cone.transform(make_transform((-0.012, -0.092, -0.022), (np.pi / 2, 0, 0))),
    ]
    patterns = [
        (textures.make_smooth_noise(rng, 6, 6), (24, 70, 160), (150, 204, 244)),
        (textures.make_smooth_noise(rng, 16, 8), (226, 130, 30), (252, 236, 170)),
        (textures.make_checker_pattern(1, 6), (44, 152, 104), (200, 232, 200)),
        (textures.make_checker_pattern(1, 2), (208, 62, 52), (246, 232, 214)),
    ]
    return [
        SceneObject(mesh, textures.colorize_pattern(*pattern)) for mesh, pattern in zip(meshes, patterns, strict=True)
    ]


def make_named_object(name: str) -> list[SceneObject]:
    """Return the demo's random object of that name, standing at the origin."""
    (part,) = make_demo_object(name, 0)
    x, _, z = (part.mesh.points.min(0) + part.mesh.points.max(0)) / 2
    return [replace(part, mesh=part.mesh.transform(make_transform((-x, 0, -z))))]


def render_orbit(
    objects: list[SceneObject], camera: Intrinsics, camera_from_scene: Array, step: int = 1
) -> RenderBuffers:
    """Render `objects` on a floor that fills the view. For speed, the floor is ray-cast at every `step`-th pixel."""
    floor = _render_floor(camera.resize(camera.width // step, camera.height // step), camera_from_scene)
    floor = RenderBuffers(*(cv2.resize(layer, (camera.width, camera.height)) for layer in floor))
    return render_scene(objects, LIGHT, camera, camera_from_scene, floor)


def _render_floor(camera: Intrinsics, camera_from_scene: Array) -> RenderBuffers:
    scene_from_camera = np.linalg.inv(camera_from_scene).astype(np.float32)
    x, y = camera.get_rays()
    across, down, along = (row[0] * x + row[1] * y + row[2] for row in scene_from_camera[:3])
    depth = np.fmin(-scene_from_camera[1, 3] / np.fmax(down, 1e-6), _MAX_FLOOR_DEPTH_M)
    columns = (across * depth + scene_from_camera[0, 3]) * _FLOOR_TEXELS_PER_M
    rows = (along * depth + scene_from_camera[2, 3]) * _FLOOR_TEXELS_PER_M
    color = cv2.remap(make_floor_texture(), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    reflected = 0.6 * (0.1 + 0.9 * np.abs(down) / np.sqrt(1 + x * x + y * y))
    return RenderBuffers(depth, color, reflected)


@cache
def make_floor_texture() -> Array:
    pattern = textures.make_smooth_noise(np.random.default_rng(1), 40, 110)
    return textures.colorize_pattern(pattern, (120, 83, 53), (190, 152, 110))


def get_orbit_pose(angle: float) -> Array:
    """Return camera_from_scene of a hand-held camera, `angle` radians into its circle around the origin."""
    elevation, distance_m = 0.58 + 0.24 * np.sin(2 * angle), 0.42 + 0.03 * np.sin(3 * angle)
    aim = make_transform((0.012 * np.sin(5 * angle), 0.008 * np.sin(4 * angle), distance_m), (elevation, 0, 0))
    return aim @ make_transform((0, 0.055, 0), (0, angle, 0))


def place_on_turntable(objects: list[SceneObject], angle: float) -> list[SceneObject]:
    """Return a plate with `objects` on it, turned by `angle` radians."""
    radii = [PLATE_RADIUS_M, PLATE_RADIUS_M, PLATE_RADIUS_M - 0.001, PLATE_RADIUS_M - 0.002, 1e-4]
    heights = [0, 0.001 - PLATE_HEIGHT_M, *[-PLATE_HEIGHT_M] * 3]
    texture = textures.colorize_pattern(textures.make_checker_pattern(1, 1), (90, 94, 102), (90, 94, 102))
    plate = SceneObject(mesh_primitives.make_lathe(radii, heights, 64), texture)
    scene_from_object = make_transform((0, -PLATE_HEIGHT_M, 0), (0, angle, 0))
    return [plate, *(replace(part, mesh=part.mesh.transform(scene_from_object)) for part in objects)]
