"""A simulated time-of-flight camera, for trying everything without hardware."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.raw_frame import RawFrame
from egp3d.core.rig import Rig
from egp3d.drivers.camera import Camera
from egp3d.drivers.source import DEMOS
from egp3d.errors import InputError
from egp3d.geometry.transforms import make_transform
from egp3d.io.calibration_store import CalibrationStore
from egp3d.simulation import scan_scene, tabletop
from egp3d.simulation.calibration_target import SimulatedBoard, render_wall
from egp3d.simulation.rasterizer import RenderBuffers, SceneObject, render_scene
from egp3d.simulation.sensor import TimeOfFlightSensor, average_pool
from egp3d.utils.arrays import Array, set_readonly

FPS = 30
RIG = Rig(
    depth=Intrinsics(320, 288, 330.0, 330.0, 160.8, 142.1, distortion=(-0.11, 0.04, 0.0006, -0.0004)),
    color=Intrinsics(1280, 720, 740.0, 740.0, 642.3, 357.6, distortion=(0.07, -0.03, -0.0003, 0.0005)),
    color_from_depth=make_transform((-0.032, -0.002, 0.003), (0.008, 0.03, 0.002)),
)
# The factory calibration of the miscalibrated camera. Its depth also reads too far, by WRONG_DEPTH_M.
WRONG_RIG = Rig(
    replace(RIG.depth, fx=331.0, fy=331.0),
    RIG.color,
    make_transform(rotation_vector=(0.004, -0.008, 0)) @ RIG.color_from_depth,
)
WRONG_DEPTH_M = 0.008
_POSE_COUNT = 72  # the objects move through these poses and back, so each is rendered only once
FRAMES_PER_TURN = 180  # of a scan
_SUPERSAMPLING = 2  # rays along each side of a depth pixel

# (scene time, intrinsics, camera_from_depth, background) -> the background with the scene drawn over it
type DrawFunction = Callable[[float, Intrinsics, Array, RenderBuffers], RenderBuffers]


class _Scene(NamedTuple):
    get_time: Callable[[int], float]  # the scene time, from the number of frames since `first_frame_index`
    draw: DrawFunction
    first_frame_index: int
    scan_motion: str | None


class _View(NamedTuple):
    """One camera of the rig, with its image of the empty room."""

    intrinsics: Intrinsics
    camera_from_depth: Array
    background: RenderBuffers


class _Patch(NamedTuple):
    """The part of an image that differs from the static background."""

    region: tuple[slice, slice]
    pixels: Array

    def paste_over(self, background: Array) -> Array:
        image = background.copy()
        image[self.region] = self.pixels
        return set_readonly(image)


class DemoCamera(Camera):
    """Objects moving on a table. Every frame has new noise and dropouts, and `truth` gives its exact depth."""

    simulated = True

    def __init__(self, seed: int = 0, miscalibrated: bool = False, wall: bool = False) -> None:
        """With `wall`, the default scene is a flat wall instead of the table."""
        source = "demo:miscalibrated" if miscalibrated else "demo"
        self.name = DEMOS["demo:wall" if wall else source]
        self._has_wall_scene = wall
        self.calibration = CalibrationStore(source)
        self.sensor = TimeOfFlightSensor(np.random.default_rng(seed))
        self._factory_rig = WRONG_RIG if miscalibrated else RIG
        self._depth_bias_m = WRONG_DEPTH_M if miscalibrated else 0.0
        self._depth_view = _create_view(RIG.depth.upscale(_SUPERSAMPLING), np.eye(4))
        self._color_view = _create_view(RIG.color, RIG.color_from_depth)
        background = self._depth_view.background
        self._background_returns = self.sensor.compute_returns(background.depth, background.reflected, _SUPERSAMPLING)
        self._frame_index = 0
        self._next_frame_at = 0.0  # in `time.monotonic` seconds
        self.show_table()

    def show_table(self) -> None:
        """Show the default scene."""
        if self._has_wall_scene:
            self.show_wall()
            return
        self._set_scene(
            lambda frame_count: _POSE_COUNT - abs(frame_count % (2 * _POSE_COUNT) - _POSE_COUNT),
            _make_draw_function(lambda pose_index: tabletop.make_objects(pose_index / _POSE_COUNT)),
        )

    def show_wall(self) -> None:
        """Show a flat wall that fills the view."""
        self._set_scene(lambda _: 0, lambda _, intrinsics, pose, __: render_wall(intrinsics, pose))

    def show_object(self, name: str, view: int) -> None:
        """Show one static object on the table. `name` selects its shape, and `view` its rotation."""
        from egp3d.simulation.demo_objects import make_demo_object

        self._set_scene(lambda _: 0, _make_draw_function(lambda _: make_demo_object(name, view)))

    def show_board(self, pattern: Array, pixel_m: float) -> None:
        """Show an (H, W) printed pattern, whose pixels are `pixel_m` wide, in a sequence of poses."""
        board = SimulatedBoard(pattern, pixel_m)

        def draw_board(
            scene_time: float, intrinsics: Intrinsics, camera_from_depth: Array, background: RenderBuffers
        ) -> RenderBuffers:
            return board.draw(intrinsics, camera_from_depth @ board.get_pose(scene_time, RIG.depth), background)

        self._set_scene(board.get_trajectory_time, draw_board)

    def show_scan(self, motion: str = "circle", name: str | None = None) -> None:
        """Show an object to scan. `motion` is "circle" to move the camera around it, or "turntable" to turn it.

        `name` selects a random object instead of the default figure.
        """
        if motion not in ("circle", "turntable"):
            raise InputError(f"Unknown demo motion {motion!r}; expected circle or turntable.")
        objects = scan_scene.make_figure() if name is None else scan_scene.make_named_object(name)

        def draw_orbit(angle: float, intrinsics: Intrinsics, camera_from_depth: Array, _: object) -> RenderBuffers:
            camera_from_scene = camera_from_depth @ scan_scene.get_orbit_pose(angle)
            return scan_scene.render_orbit(objects, intrinsics, camera_from_scene, 4 if intrinsics == RIG.color else 1)

        draw_turntable = _make_draw_function(lambda angle: scan_scene.place_on_turntable(objects, angle))
        self._set_scene(
            lambda frame_count: 2 * np.pi * frame_count / FRAMES_PER_TURN,
            draw_orbit if motion == "circle" else draw_turntable,
            motion,
        )

    @property
    def scan_motion(self) -> str | None:
        """The argument of `show_scan`, or None in any other scene."""
        return self._scene.scan_motion

    def skip(self, frames: int) -> None:
        """Advance the scene by `frames` frames without waiting."""
        self._frame_index += frames

    def grab(self) -> RawFrame:
        scene_time = self._get_scene_time(self._frame_index)
        if scene_time not in self._patch_cache:
            if len(self._patch_cache) > _POSE_COUNT or self.scan_motion:  # a scan's times never repeat
                self._patch_cache.clear()
            self._patch_cache[scene_time] = self._render_returns(scene_time), self._render_color(scene_time)
        returns_patch, color_patch = self._patch_cache[scene_time]
        depth, infrared = self.sensor.measure(returns_patch.paste_over(self._background_returns), self._depth_bias_m)
        color = color_patch.paste_over(self._color_view.background.color)
        rig, self.notes = self.calibration.resolve_rig(self._factory_rig)
        time_s = self._frame_index / FPS
        self._frame_index += 1
        self._wait_for_frame_time()
        return RawFrame(depth, TimeOfFlightSensor.UNIT_M, color, rig, infrared, time_s, time_s)

    def truth(self, frame: Frame, scale: int = 1, empty: bool = False) -> Array:
        """Return the exact depth in metres of a frame of the current scene, as (scale * H, scale * W).

        `empty` leaves the objects out.
        """
        view = _create_view(RIG.depth.upscale(scale), np.eye(4))
        if empty:
            return view.background.depth
        scene_time = self._get_scene_time(round((frame.depth_time_s or 0) * FPS))
        return self._scene.draw(scene_time, *view).depth

    def _set_scene(self, get_time: Callable[[int], float], draw: DrawFunction, scan_motion: str | None = None) -> None:
        self._scene = _Scene(get_time, draw, self._frame_index, scan_motion)
        self._patch_cache: dict[float, tuple[_Patch, _Patch]] = {}

    def _get_scene_time(self, frame_index: int) -> float:
        return self._scene.get_time(frame_index - self._scene.first_frame_index)

    def _wait_for_frame_time(self) -> None:
        self._next_frame_at = max(self._next_frame_at + 1 / FPS, time.monotonic() - 1 / FPS)
        time.sleep(max(self._next_frame_at - time.monotonic(), 0))

    def _render_returns(self, scene_time: float) -> _Patch:
        """Return the sensor's noise-free returns where they differ from the background's."""
        buffers = self._scene.draw(scene_time, *self._depth_view)
        region = _find_extent(average_pool(buffers.depth - self._depth_view.background.depth, _SUPERSAMPLING) != 0)
        fine_region = tuple(slice(_SUPERSAMPLING * span.start, _SUPERSAMPLING * span.stop) for span in region)
        returns = self.sensor.compute_returns(
            buffers.depth[fine_region], buffers.reflected[fine_region], _SUPERSAMPLING
        )
        return _Patch(region, returns)

    def _render_color(self, scene_time: float) -> _Patch:
        buffers = self._scene.draw(scene_time, *self._color_view)
        region = _find_extent(buffers.depth != self._color_view.background.depth)
        return _Patch(region, buffers.color[region].copy())


def _create_view(intrinsics: Intrinsics, camera_from_depth: Array) -> _View:
    camera_from_scene = camera_from_depth @ tabletop.CAMERA_FROM_SCENE
    background = render_scene(tabletop.make_room(), tabletop.LIGHT, intrinsics, camera_from_scene)
    return _View(intrinsics, camera_from_depth, background)


def _make_draw_function(make_objects: Callable[[float], list[SceneObject]]) -> DrawFunction:
    def draw_objects(
        scene_time: float, intrinsics: Intrinsics, camera_from_depth: Array, background: RenderBuffers
    ) -> RenderBuffers:
        camera_from_scene = camera_from_depth @ tabletop.CAMERA_FROM_SCENE
        return render_scene(make_objects(scene_time), tabletop.LIGHT, intrinsics, camera_from_scene, background)

    return draw_objects


def _find_extent(mask: Array) -> tuple[slice, slice]:
    """Return the rows and columns of the bounding box of a non-empty (H, W) mask."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
