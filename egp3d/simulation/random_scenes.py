"""Random cluttered scenes, rendered as training tiles."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, random_meshes
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.simulation.random_meshes import sample_log_uniform
from egp3d.simulation.rasterizer import Light, SceneObject, render_scene
from egp3d.utils.arrays import Array


def render_random_scene(rng: Generator, size: int, color_size: int, photos: Sequence[Array]) -> tuple[Frame, Array]:
    """Return a frame with exact depth, and the infrared that it reflects. Some textures are cut from `photos`."""
    zoom = 1.0 if rng.random() < 0.6 else sample_log_uniform(rng, 1, 3.5)  # a close-up has fewer, larger objects
    focal = sample_log_uniform(rng, 380, 2000) * zoom**0.7
    center = size / 2 + rng.uniform(-0.35, 0.35, 2) * min(focal, 1000)
    camera = Intrinsics(size, size, focal, focal, *center)
    # The scene starts about a metre away; the networks ignore scale.
    far = 1 + (sample_log_uniform(rng, 0.12, 2.5) if rng.random() < 0.85 else sample_log_uniform(rng, 0.02, 0.2))
    palette = rng.uniform(40, 235) + rng.normal(0, 14, 3), sample_log_uniform(rng, 0.25, 1.6)
    meshes = [*_make_objects(rng, camera, far, zoom), *_make_room(rng, camera, far)]
    objects = [
        SceneObject(
            mesh,
            random_meshes.make_texture(rng, palette, photos),
            sample_log_uniform(rng, 0.25, 2),
            rng.random() ** 4,
            sample_log_uniform(rng, 0.15, 1),
        )
        for mesh in meshes
    ]
    light_direction = rng.normal((0, -0.5, -0.8), 0.6)
    light = Light(light_direction / np.linalg.norm(light_direction), rng.uniform(0.15, 0.75))

    rig = _make_rig(rng, camera, color_size, max(far, 1.12))
    depth, _, reflected = render_scene(objects, light, camera, np.eye(4))
    buffers = render_scene(objects, light, rig.color.upscale(2), rig.color_from_depth)
    color = cv2.resize(buffers.color, (color_size, color_size), interpolation=cv2.INTER_AREA)
    return Frame(depth, _add_camera_effects(rng, color, buffers.depth[::2, ::2]), rig), reflected


def _unproject_pixel(camera: Intrinsics, pixel: ArrayLike, z: float) -> Array:
    return np.append(np.subtract(pixel, (camera.cx, camera.cy)) / camera.fx * z, z)


def _make_rig(rng: Generator, camera: Intrinsics, size: int, far: float) -> Rig:
    """Return a rig whose color camera looks at the center of the scene, with or without parallax."""
    offset, zoom = np.zeros(3), 1.0
    if rng.random() < 0.65:
        side = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.05)
        parallax = min(sample_log_uniform(rng, 6, 70) / (1 - 1 / far), 160)
        offset = np.array([np.cos(side), np.sin(side), rng.normal(0, 0.05)]) * parallax / camera.fx
    if rng.random() < 0.25:
        zoom = rng.uniform(0.45, 1.2)
    scene_center = _unproject_pixel(camera, (camera.width / 2, camera.height / 2), 2 / (1 + 1 / far)) + offset
    center = np.array([camera.cx, camera.cy]) * zoom
    center += np.round(size / 2 - scene_center[:2] / scene_center[2] * camera.fx * zoom - center)
    return Rig(camera, Intrinsics(size, size, camera.fx * zoom, camera.fy * zoom, *center), make_transform(offset))


def _make_room(rng: Generator, camera: Intrinsics, far: float) -> list[Mesh]:
    """Return a back wall, and up to two floors, tables or side walls, often at a grazing angle."""
    span, size = far * camera.width / camera.fx, camera.width
    scene_center = _unproject_pixel(camera, (size / 2, size / 2), far)
    room = [
        mesh_primitives.make_plane(4 * span, 4 * span).transform(make_transform(scene_center, rng.normal(0, 0.3, 3)))
    ]
    for _ in range(rng.choice(3, p=(0.35, 0.5, 0.15))):
        anchor = _unproject_pixel(camera, rng.uniform(0.1 * size, 0.9 * size, 2), far ** rng.uniform(0.5, 1))
        width = span * sample_log_uniform(rng, 0.4, 3)
        plane = mesh_primitives.make_plane(width, (far - 0.95) * rng.uniform(0.4, 1.4), 16)
        tilt = make_transform(rotation_vector=(np.pi / 2 - sample_log_uniform(rng, 0.035, 0.8), 0, 0))
        roll_angle = _sample_axis_aligned_angle(rng) if rng.random() < 0.7 else rng.uniform(0, 7)
        roll = make_transform(rotation_vector=(0, 0, roll_angle))
        along_ray = make_transform(anchor, (-anchor[1] / anchor[2], anchor[0] / anchor[2], 0))
        room.insert(0, plane.transform(along_ray @ roll @ tilt))
    return room


def _sample_axis_aligned_angle(rng: Generator) -> float:
    return float(rng.integers(4) * np.pi / 2 + rng.normal(0, 0.06))


def _make_objects(rng: Generator, camera: Intrinsics, far: float, zoom: float) -> list[Mesh]:
    weights = {
        random_meshes.make_block: 6,
        random_meshes.make_revolved: 2,
        random_meshes.make_blob: 3,
        random_meshes.make_rod: 3,
        random_meshes.make_cable: 2,
        random_meshes.make_ring: 1,
        random_meshes.make_slats: 1.2,
        random_meshes.make_plant: 1,
        random_meshes.make_cloth: 1.5,
    }
    factories = list(weights)
    probabilities = np.array(list(weights.values())) * rng.uniform(0.1, 1, len(weights)) ** 2
    meshes = []
    for z in np.sort(far ** rng.random(max(round(sample_log_uniform(rng, 5, 40) / zoom**1.6), 1))):
        unit_m = zoom * z / camera.fx
        make_mesh = factories[rng.choice(len(factories), p=probabilities / probabilities.sum())]
        mesh = make_mesh(rng, sample_log_uniform(rng, 20, 220))
        rotation_vector = (
            (*rng.normal(0, 0.35, 2), _sample_axis_aligned_angle(rng)) if rng.random() < 0.55 else rng.normal(0, 2, 3)
        )
        position = _unproject_pixel(camera, rng.uniform(-20, camera.width + 20, 2), z)
        meshes.append(replace(mesh, points=mesh.points * unit_m).transform(make_transform(position, rotation_vector)))
    return meshes


def _add_camera_effects(rng: Generator, color: Array, depth: Array) -> Array:
    """Add the soft shadows that objects cast behind them, lens blur, sharpening and sometimes JPEG artefacts."""
    log_depth = np.log(np.minimum(depth, 50))
    image: Array = color.astype(np.float32)
    for _ in range(2):
        caster = np.roll(log_depth, rng.integers(-9, 10, 2), (0, 1))
        shadow = cv2.GaussianBlur(
            ((log_depth - caster - 0.02) * 30).clip(0, 1), (0, 0), sample_log_uniform(rng, 0.7, 5)
        )
        behind = (log_depth - cv2.blur(log_depth, (21, 21)) > -0.003).astype(np.float32)
        image *= (1 - rng.uniform(0, 0.5) * shadow * behind)[..., None]
    image = cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 0.25, 0.9))
    image += (image - cv2.blur(image, (3, 3))) * max(rng.uniform(-1, 0.8), 0)
    color = image.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.3:
        jpeg = cv2.imencode(".jpg", color[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])[1]
        color = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))[..., ::-1]
    return color
