"""Random objects and textures. Each factory takes a size in pixels, and returns a mesh in the same unit."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from egp3d.geometry.transforms import make_transform
from egp3d.simulation import mesh_primitives, textures
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.utils.arrays import Array


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return float(low * (high / low) ** rng.random())


def make_block(rng: Generator, size: float) -> Mesh:
    """A box, a board or a beam, sometimes with smaller ones on it."""
    sides = size * np.exp(rng.uniform((-2, -0.5, -2), (0.3, 0.7, 0.5)))
    parts = [mesh_primitives.make_box(sides)]
    for _ in range(rng.integers(1, 6) * (rng.random() < 0.35)):
        parts.append(
            mesh_primitives.make_box(sides * rng.uniform(0.1, 0.9, 3)).transform(
                make_transform(sides * rng.uniform(-0.6, 0.6, 3))
            )
        )
    return mesh_primitives.join_meshes(parts)


def make_revolved(rng: Generator, size: float) -> Mesh:
    """A can, a bottle or an open cup."""
    heights = np.linspace(-size, size, 30) * rng.uniform(0.2, 0.8)
    knots = rng.integers(1, 8)
    radii = np.interp(np.linspace(0, 1, 30), np.sort(rng.random(knots)), rng.uniform(0.08, 0.45, knots)) * size
    inner = rng.choice([1e-3, 0.9]) * radii[0]
    return mesh_primitives.make_lathe([inner, *radii, 1e-3], [heights[0], *heights, heights[-1]], 32)


def make_blob(rng: Generator, size: float) -> Mesh:
    grid = mesh_primitives.make_sphere(1, 26).points.reshape(26, -1, 3)
    grid = np.sign(grid) * np.abs(grid) ** rng.uniform(0.3, 1.1)
    waves = rng.normal(0, 1, (3, 8)) * np.geomspace(1, 9, 8)
    bumps = np.sin(grid @ waves + rng.uniform(0, 7, 8)) @ np.geomspace(0.25, 0.04, 8) * rng.random()
    return mesh_primitives.make_grid_mesh(grid * (1 + bumps[..., None]) * size * rng.uniform(0.15, 0.55, 3))


def make_rod(rng: Generator, size: float) -> Mesh:
    return mesh_primitives.make_tube(
        np.linspace((0, -1.5 * size, 0), (0, 1.5 * size, 0), 24), sample_log_uniform(rng, 0.6, 14), 12
    )


def make_curve(rng: Generator, size: float, steps: int, bend: float) -> Array:
    t = np.linspace(0, 1, steps)[:, None]
    return np.asarray(
        size * (t * rng.normal(0, 0.8, 3) + bend * np.sin(t * rng.uniform(1, 8, 3)) * rng.normal(0, 1, 3))
    )


def make_cable(rng: Generator, size: float) -> Mesh:
    return mesh_primitives.make_tube(
        make_curve(rng, 1.3 * size, 48, 0.3), sample_log_uniform(rng, 0.7, 9), flatness=float(rng.choice([1, 1, 0.15]))
    )


def make_ring(rng: Generator, size: float) -> Mesh:
    """A hoop, or a wheel with spokes."""
    angle = np.linspace(0, 2 * np.pi, 48)
    circle = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle]) * size / 2
    thin = sample_log_uniform(rng, 0.5, 2.5)
    spokes = [
        mesh_primitives.make_tube(np.linspace(0 * end, end, 8), thin, 6) for end in circle[:: rng.integers(3, 12)]
    ]
    return mesh_primitives.join_meshes(
        [mesh_primitives.make_tube(circle, size * sample_log_uniform(rng, 0.015, 0.2)), *spokes * (rng.random() < 0.4)]
    )


def make_slats(rng: Generator, size: float) -> Mesh:
    """A railing, a shelf or a lattice."""
    pitch = max(size / rng.integers(2, 9), 5)
    bar = mesh_primitives.make_box(
        (pitch * rng.uniform(0.1, 0.75), 1.3 * size, pitch * sample_log_uniform(rng, 0.1, 3))
    )
    row = mesh_primitives.join_meshes(
        [bar.transform(make_transform((x, 0, 0))) for x in np.arange(-size / 2, size / 2, pitch)]
    )
    return (
        mesh_primitives.join_meshes([row, row.transform(make_transform(rotation_vector=(0, 0, np.pi / 2)))])
        if rng.random() < 0.4
        else row
    )


def make_plant(rng: Generator, size: float) -> Mesh:
    width = np.sin(np.linspace(0.05, 3.1, 12)) * size * sample_log_uniform(rng, 0.02, 0.14)
    flatness = rng.uniform(0.1, 1)
    return mesh_primitives.join_meshes(
        [
            mesh_primitives.make_tube(make_curve(rng, size / 2, 12, 0.15), width, 8, flatness)
            for _ in range(rng.integers(3, 10))
        ]
    )


def make_cloth(rng: Generator, size: float) -> Mesh:
    grid = mesh_primitives.make_plane(2, 2, 36).points.reshape(36, 36, 3)
    for wave in np.geomspace(1.5, 14, 5):
        phase = grid @ rng.normal(0, (wave, wave / 2, 0)) + rng.uniform(0, 7)
        grid = grid + np.sin(phase)[..., None] * rng.normal(0, (0.12, 0.12, 0.4)) / wave
    return mesh_primitives.make_grid_mesh(grid * size * rng.uniform(0.3, 0.7, 3))


def make_texture(rng: Generator, palette: tuple[Array, float], photos: Sequence[Array]) -> Array:
    """The palette's second part sets how far colours stray from its first, and so the scene's contrast."""
    base_color, spread = palette
    first, second = (base_color + spread * (rng.normal(0, 60) + rng.normal(0, 35 * rng.random(), 3)) for _ in range(2))
    first, second = (np.abs(255 - np.abs(255 - np.abs(color))) for color in (first, second))
    selector = rng.random()
    if selector < 0.35 and photos:
        photo = photos[int(rng.integers(len(photos)))]
        side = round(sample_log_uniform(rng, 0.1, 1) * min(photo.shape[:2]))
        top, left = rng.integers(np.array(photo.shape[:2]) - side + 1)
        cut = cv2.resize(photo[top : top + side + 1, left : left + side + 1], (textures.TEXTURE_SIZE_PX,) * 2)
        return np.ascontiguousarray(cut[..., rng.permutation(3)])
    across, down = (round(sample_log_uniform(rng, 1, 48)) for _ in range(2))
    if selector < 0.75:
        return textures.colorize_pattern(
            textures.make_smooth_noise(rng, across, down), first, first + (second - first) * rng.random() ** 3
        )
    patterns = (
        lambda: textures.make_smooth_noise(rng, across, down) > rng.uniform(0.4, 0.8),
        lambda: textures.make_checker_pattern(across // 2 + 1, int(rng.choice([1, down // 2 + 1]))),
        lambda: textures.make_dot_pattern(across // 3 + 1, rng.uniform(0.1, 0.45)),
    )
    return textures.colorize_pattern(patterns[rng.integers(3)](), first, second)
