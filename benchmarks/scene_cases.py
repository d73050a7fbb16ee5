"""Sensor input simulated from scenes with structured-light depth, and the classical baselines that run on it."""

import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from depth_images import Pinhole, fill_holes
from scipy import ndimage

import egp3d

TRACKS = ("clean", "tof", "rig")


@dataclass(frozen=True)
class SensorInput:
    """Everything that a method may see."""

    depth: np.ndarray  # (H, W) float32 meters, NaN in holes
    color: np.ndarray  # uint8 RGB
    depth_camera: Pinhole
    color_camera: Pinhole
    color_from_depth: np.ndarray  # (4, 4), meters

    def to_frame(self) -> egp3d.Frame:
        rig = egp3d.Rig(
            depth=egp3d.Intrinsics(self.depth.shape[1], self.depth.shape[0], *self.depth_camera),
            color=egp3d.Intrinsics(self.color.shape[1], self.color.shape[0], *self.color_camera),
            color_from_depth=self.color_from_depth,
        )
        return egp3d.Frame(self.depth, self.color, rig)


@dataclass(frozen=True)
class SceneCase:
    sensor_input: SensorInput
    true_depth: np.ndarray  # meters, NaN where unknown
    true_camera: Pinhole


def find_scenes(data_directory: Path) -> list[Path]:
    scene_directories = sorted(path.parent for path in data_directory.glob("*/scene.json"))
    if not scene_directories:
        raise SystemExit(f"Expected subdirectories with a scene.json in {data_directory}; found none.")
    return scene_directories


def load_case(scene_directory: Path, track: str, rate: int, seed_offset: int = 0) -> SceneCase | None:
    """Simulate a sensor with `rate` times fewer pixels. Return None for "rig" if the scene has no right view."""
    metadata = json.loads((scene_directory / "scene.json").read_text(encoding="utf-8"))
    if track == "rig" and "right_k" not in metadata:
        return None
    scale = math.isqrt(rate)
    raw_depth = cv2.imread(str(scene_directory / "depth.png"), cv2.IMREAD_UNCHANGED)
    height, width = (length // 4 * 4 for length in raw_depth.shape)
    true_depth = np.where(raw_depth > 0, raw_depth * np.float32(metadata["depth_unit_m"]), np.nan)[:height, :width]

    blocks = fill_holes(true_depth).reshape(height // scale, scale, width // scale, scale)
    if track == "clean":
        depth = blocks.mean((1, 3))
    else:
        seed = zlib.crc32(f"{scene_directory.name}{rate}".encode()) + seed_offset
        depth = _simulate_time_of_flight(blocks, np.random.default_rng(seed))
    depth[np.isnan(true_depth).reshape(blocks.shape).mean((1, 3)) > 0.5] = np.nan

    color_side = "right" if track == "rig" else "left"
    color_from_depth = np.eye(4)
    if track == "rig":
        color_from_depth[0, 3] = -metadata["baseline_m"]
    true_camera = Pinhole(*metadata["left_k"])
    sensor_input = SensorInput(
        depth=depth.astype(np.float32),
        color=cv2.imread(str(scene_directory / f"{color_side}.png"))[:height, :width, ::-1].copy(),
        depth_camera=true_camera.resize(1 / scale),
        color_camera=Pinhole(*metadata[f"{color_side}_k"]),
        color_from_depth=color_from_depth,
    )
    return SceneCase(sensor_input, true_depth, true_camera)


def _simulate_time_of_flight(blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Map (H, scale, W, scale) depth to (H, W). A pixel on an edge mixes both surfaces by their returned light."""
    returned_light = np.exp(0.7 * np.sin(12 * np.log(blocks) + rng.uniform(0, 2 * np.pi))) / blocks**2
    depth = np.average(blocks, (1, 3), returned_light)
    depth = depth * (1 + 0.002 * rng.standard_normal(depth.shape))
    is_mixed = np.ptp(blocks, axis=(1, 3)) > 0.03 * depth
    depth[rng.random(depth.shape) < np.where(is_mixed, 0.5, 0.005)] = np.nan
    return depth


def upsample_bicubic(sensor_input: SensorInput, rate: int) -> np.ndarray:
    scale = math.isqrt(rate)
    depth = cv2.resize(fill_holes(sensor_input.depth), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return sensor_input.depth_camera.resize(scale).unproject(depth)


def upsample_with_filters(sensor_input: SensorInput, rate: int, slope_aware: bool = False) -> np.ndarray:
    """The usual filter chain: drop mixed pixels, fill holes, smooth within surfaces and enlarge."""
    scale = math.isqrt(rate)
    depth = fill_holes(sensor_input.depth)
    near_depth = ndimage.minimum_filter(depth, 3)
    far_depth = ndimage.maximum_filter(depth, 3)
    slope = fine_slope = 0
    if slope_aware:
        slope = sum(np.abs(cv2.medianBlur(gradient, 5)) for gradient in np.gradient(np.log(depth)))
        fine_slope = cv2.resize(slope, None, fx=scale, fy=scale)
    is_mixed = np.minimum(depth - near_depth, far_depth - depth) > (0.008 + 1.5 * slope) * depth
    log_depth = np.log(fill_holes(np.where(is_mixed, np.nan, sensor_input.depth)))
    depth = np.exp(cv2.bilateralFilter(log_depth, 5, 0.006, 1.2))
    linear = cv2.resize(depth, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    nearest = cv2.resize(depth, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    is_same_surface = np.abs(linear / nearest - 1) < 0.003 + 0.75 * fine_slope
    return sensor_input.depth_camera.resize(scale).unproject(np.where(is_same_surface, linear, nearest))
