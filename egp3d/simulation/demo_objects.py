"""One procedural object for any name, standing on the demo's table."""

import zlib
from dataclasses import replace

import numpy as np

from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, random_meshes
from egp3d.simulation.rasterizer import SceneObject

_GOLDEN_ANGLE = 2.39996


def make_demo_object(name: str, view: int) -> list[SceneObject]:
    """The name decides the shape and the texture; each view rotates it further."""
    rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    candidates = [
        mesh_primitives.make_box(rng.uniform(50, 100, 3)),
        random_meshes.make_revolved(rng, 100),
        random_meshes.make_blob(rng, 100),
    ]
    parts = [
        candidates[rng.integers(3)],
        random_meshes.make_blob(rng, 70).transform(make_transform(rng.normal(0, 8, 3) - (0, 25, 0))),
    ]
    mesh = mesh_primitives.join_meshes(parts[: rng.integers(1, 3)])
    size = rng.uniform(0.075, 0.13, 3)
    points = (mesh.points - mesh.points.mean(0)) * size / np.ptp(mesh.points, axis=0)
    points[:, 1] -= points[:, 1].max()
    scene_from_object = make_transform(
        (0.015 * np.sin(3 * view), 0, -0.04), (0, rng.uniform(0, 7) + view * _GOLDEN_ANGLE, 0)
    )
    texture = random_meshes.make_texture(rng, (rng.uniform(40, 220, 3), 1.0), ())
    return [
        SceneObject(
            replace(mesh, points=points).transform(scene_from_object),
            texture,
            1,
            rng.random() ** 4,
            rng.uniform(0.3, 0.9),
        )
    ]
