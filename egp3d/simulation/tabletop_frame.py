"""One simulated frame, rendered without the drivers package, which a bare GPU server cannot import."""

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.geometry.transforms import make_transform
from egp3d.simulation import tabletop
from egp3d.simulation.rasterizer import render_scene
from egp3d.simulation.sensor import TimeOfFlightSensor

_RAYS_PER_SIDE = 2  # of each depth pixel
_RIG = Rig(
    depth=Intrinsics(320, 288, 330.0, 330.0, 159.5, 143.5, distortion=(-0.1, 0.04, 0.0005, -0.0005)),
    color=Intrinsics(1280, 720, 740.0, 740.0, 639.5, 359.5, distortion=(0.07, -0.03, -0.0005, 0.0005)),
    color_from_depth=make_transform((-0.032, -0.002, 0.003), (0.008, 0.03, 0.002)),
)


def render_tabletop_frame(seed: int = 0) -> Frame:
    """Return the demo scene as 320x288 time-of-flight depth with 1280x720 color. `seed` selects the sensor noise."""
    scene = [*tabletop.make_room(), *tabletop.make_objects(0.5)]
    depth_from_scene = tabletop.CAMERA_FROM_SCENE
    depth_buffers = render_scene(scene, tabletop.LIGHT, _RIG.depth.upscale(_RAYS_PER_SIDE), depth_from_scene)
    color_buffers = render_scene(scene, tabletop.LIGHT, _RIG.color, _RIG.color_from_depth @ depth_from_scene)
    sensor = TimeOfFlightSensor(np.random.default_rng(seed))
    raw_depth, _ = sensor.measure(sensor.compute_returns(depth_buffers.depth, depth_buffers.reflected, _RAYS_PER_SIDE))
    return Frame.from_raw(raw_depth, TimeOfFlightSensor.UNIT_M, color_buffers.color, _RIG)
