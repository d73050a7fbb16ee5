"""The demo camera's scene. Its y axis points down, and the table top is y = 0."""

from dataclasses import replace
from functools import cache

import numpy as np

from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, textures
from egp3d.simulation.rasterizer import Light, SceneObject
from egp3d.utils.arrays import Array

CAMERA_FROM_SCENE = make_transform((0, 0.06, 0.48), (0.42, 0, 0))
LIGHT = Light(np.array([-0.48, -0.6, -0.64]), 0.35)


@cache
def make_room() -> list[SceneObject]:
    rng = np.random.default_rng(1)
    grain = 0.7 * textures.make_smooth_noise(rng, 5, 70) + 0.3 * textures.make_smooth_noise(rng, 16, 200)
    table = mesh_primitives.make_plane(1.3, 0.62, 24).transform(make_transform((0, 0, -0.03), (np.pi / 2, 0, 0)))
    wall = mesh_primitives.make_plane(2.0, 1.2, 24).transform(make_transform((0, -0.2, 0.28)))
    return [
        SceneObject(table, textures.colorize_pattern(grain, (150, 104, 66), (214, 172, 124))),
        SceneObject(
            wall,
            textures.colorize_pattern(textures.make_checker_pattern(48, 1), (196, 208, 216), (176, 192, 204)),
            reflectance=0.8,
        ),
    ]


def make_objects(phase: float) -> list[SceneObject]:
    """Return the moving objects, at a `phase` from 0 to 1 of their motion."""
    swing = -np.cos(np.pi * phase)
    mug, block, ball, hoop = _make_models()
    posed_objects = [
        (ball, make_transform((0.005 + 0.04 * swing, -0.03, -0.12), (0, 0, 0.04 * swing / 0.03))),
        (mug, make_transform((-0.105, 0, -0.02), (0, 0.25 + 0.55 * swing, 0))),
        (block, make_transform((0.125, -0.045, 0.0), (0, 0.6 - 0.45 * swing, 0))),
        (hoop, make_transform((0.015, 0, 0.11), (0, 0.7 * swing, 0))),
    ]
    return [replace(scene_object, mesh=scene_object.mesh.transform(pose)) for scene_object, pose in posed_objects]


@cache
def _make_models() -> tuple[SceneObject, SceneObject, SceneObject, SceneObject]:
    def make_arc(radius: float, start: float, end: float) -> Array:
        angle = np.linspace(start, end, 36)
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), 0 * angle])

    radii = [1e-4, 0.036, 0.040, 0.041, 0.043, 0.045, 0.045, 0.043, 0.040, 0.040, 0.036, 1e-4]
    heights = [0, 0, -0.004, -0.025, -0.05, -0.075, -0.1, -0.103, -0.1, -0.075, -0.01, -0.008]
    handle = mesh_primitives.make_tube(make_arc(0.031, 1.35, 4.85), 0.0065).transform(
        make_transform((-0.045, -0.054, 0))
    )
    hoop = mesh_primitives.make_tube(make_arc(0.042, 0, 2 * np.pi), 0.008).transform(make_transform((0, -0.125, 0)))
    pedestal = mesh_primitives.make_lathe(
        [0.035, 0.035, 0.03, 0.005, 0.004, 0.004], [0, -0.006, -0.009, -0.012, -0.02, -0.082], 24
    )
    return (
        SceneObject(
            mesh_primitives.join_meshes([mesh_primitives.make_lathe(radii, heights), handle]),
            textures.colorize_pattern(textures.make_dot_pattern(11, 0.24), (208, 62, 52), (246, 232, 214)),
            gloss=0.3,
        ),
        SceneObject(
            mesh_primitives.make_box((0.08, 0.09, 0.07)),
            textures.colorize_pattern(textures.make_checker_pattern(4, 4), (38, 96, 176), (120, 184, 236)),
            reflectance=0.35,
        ),
        SceneObject(
            mesh_primitives.make_sphere(0.03, 16),
            textures.colorize_pattern(textures.make_checker_pattern(8, 1), (250, 196, 44), (250, 246, 236)),
            gloss=0.4,
            reflectance=0.9,
        ),
        SceneObject(
            mesh_primitives.join_meshes([hoop, pedestal]),
            textures.colorize_pattern(textures.make_checker_pattern(1, 2), (44, 152, 104), (36, 132, 92)),
            gloss=0.3,
            reflectance=0.45,
        ),
    )
