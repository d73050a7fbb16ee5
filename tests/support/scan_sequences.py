"""Small simulated sequences for scanning, whose poses and surfaces are known."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from egp3d import Frame, Intrinsics, Rig
from egp3d.fusion.surface import Surface
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.simulation import mesh_primitives, scan_scene, tabletop
from egp3d.simulation.rasterizer import SceneObject, render_scene
from egp3d.simulation.sensor import TimeOfFlightSensor

needs_open3d = pytest.mark.skipif(not find_spec("open3d"), reason="Open3D has no build for this Python")
RIG = Rig(
    Intrinsics(160, 144, 200.0, 200.0, 80.2, 71.1, distortion=(-0.11, 0.04, 0.0006, -0.0004)),
    Intrinsics(320, 288, 370.0, 370.0, 160.5, 143.0),
    make_transform((-0.02, 0, 0)),
)
STEP = np.radians(10)


def render_frame(objects, camera_from_scene, index=0):
    rng = np.random.default_rng(index)
    sensor = TimeOfFlightSensor(rng)
    depth, _, reflected = render_scene(objects, tabletop.LIGHT, RIG.depth.upscale(2), camera_from_scene)
    raw, _ = sensor.measure(sensor.compute_returns(depth, reflected, 2))
    color = render_scene(objects, tabletop.LIGHT, RIG.color, RIG.color_from_depth @ camera_from_scene).color
    color = (color + rng.normal(0, 1.5, color.shape)).clip(0, 255).astype(np.uint8)
    return Frame.from_raw(raw, sensor.UNIT_M, color, RIG, depth_time_s=100 + index / 10)


def make_floor():
    mesh = mesh_primitives.make_plane(1.8, 1.8, 30).transform(make_transform(rotation_vector=(np.pi / 2, 0, 0)))
    return SceneObject(mesh, scan_scene.make_floor_texture())


@cache
def make_orbit_frames(count=36):
    objects = [make_floor(), *scan_scene.make_figure()]
    return [render_frame(objects, scan_scene.get_orbit_pose(index * STEP), index) for index in range(count)]


def make_turntable_frames(objects, count=36):
    return [
        render_frame(
            [*tabletop.make_room(), *scan_scene.place_on_turntable(objects, index * STEP)],
            tabletop.CAMERA_FROM_SCENE,
            index,
        )
        for index in range(count)
    ]


def make_plain_object(mesh):
    return SceneObject(mesh, np.full((2, 2, 3), 170, np.uint8))


def cover_lens(frame, depth_m=np.nan):
    """Return a dark frame whose depth is `depth_m` everywhere."""
    return replace(frame, depth=np.full_like(frame.depth, depth_m), color=np.full_like(frame.color, 12))


def measure_figure_distances(result, camera_from_figure):
    """Return the distance in meters from each of the result's vertices to the true figure."""
    figure = mesh_primitives.join_meshes([part.mesh for part in scan_scene.make_figure()])
    raycaster = Surface(apply_transform(camera_from_figure, figure.points), figure.faces).create_raycaster()
    return raycaster.compute_distance(result.vertices).numpy()
