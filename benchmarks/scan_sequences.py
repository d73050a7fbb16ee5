"""Simulated time-of-flight sequences that circle a mesh on a table. The object frame has y up, in meters."""

import json
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import open3d as o3d

FRAME_COUNT = 60
OBJECT_SIZE_M = 0.16
DEPTH_UNIT_M = 0.0001
DEPTH_CAMERA = {"width": 320, "height": 288, "fx": 252.0, "fy": 252.0, "cx": 159.5, "cy": 143.5}
COLOR_CAMERA = {"width": 960, "height": 720, "fx": 720.0, "fy": 720.0, "cx": 479.5, "cy": 359.5}
COLOR_FROM_DEPTH = np.array([[1, 0, 0, -0.03], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
_RAYS_PER_SIDE = 3  # of each depth pixel
_OBJECT_ID = 0
_TABLE_ID = 1

type Mesh = o3d.geometry.TriangleMesh


class RayHits(NamedTuple):
    depth: np.ndarray  # (H, W) z in meters
    points: np.ndarray  # (H, W, 3) in the object frame
    normals: np.ndarray
    geometry_ids: np.ndarray


class GroundTruth(NamedTuple):
    mesh: Mesh
    object_from_depth: list[np.ndarray]  # (4, 4) for each frame
    visible_points: np.ndarray  # (N, 3) on the part of the mesh that some frame shows


def make_raycasting_scene(*meshes: Mesh) -> o3d.t.geometry.RaycastingScene:
    scene = o3d.t.geometry.RaycastingScene()
    for mesh in meshes:
        scene.add_triangles(o3d.t.geometry.TriangleMesh.from_legacy(mesh))
    return scene


def place_on_table(mesh: Mesh) -> Mesh:
    """Scale `mesh` in place to `OBJECT_SIZE_M`, and put it on the plane y = 0."""
    mesh.scale(OBJECT_SIZE_M / np.ptp(np.asarray(mesh.vertices), axis=0).max(), np.zeros(3))
    min_bound = mesh.get_min_bound()
    center = (min_bound + mesh.get_max_bound()) / 2
    return mesh.translate([-center[0], -min_bound[1], -center[2]])


def write_sequence(mesh: Mesh, motion: str, output_directory: Path, seed: int) -> GroundTruth:
    """Write one frame directory for each pose. `motion` is "handheld" or "turntable"."""
    rng = np.random.default_rng(seed)
    table = o3d.geometry.TriangleMesh.create_cylinder(0.9, 0.02, 96)
    table.rotate(cv2.Rodrigues(np.array([np.pi / 2, 0, 0]))[0]).translate([0, -0.01, 0])
    scene = make_raycasting_scene(mesh, table)
    texture_frequencies = rng.normal(0, 1, (3, 6)) * np.geomspace(25, 130, 6)
    texture_amplitudes = rng.normal(0, 11, (6, 3))
    poses = []
    visible_points = []
    for index in range(FRAME_COUNT):
        azimuth = 2 * np.pi * index / FRAME_COUNT
        object_from_depth = _compute_pose(azimuth, shake=1 if motion == "handheld" else 0)
        depth_hits = _cast_rays(scene, DEPTH_CAMERA, object_from_depth, _RAYS_PER_SIDE)
        color_hits = _cast_rays(scene, COLOR_CAMERA, object_from_depth @ np.linalg.inv(COLOR_FROM_DEPTH))
        turntable_angle = azimuth if motion == "turntable" else 0.0
        depth = _simulate_depth(depth_hits.depth, rng)
        color = _shade(color_hits, turntable_angle, texture_frequencies, texture_amplitudes)
        _write_frame(output_directory / f"{index:04}", depth, color + rng.normal(0, 2, color.shape))
        poses.append(object_from_depth)
        visible_points.append(depth_hits.points[depth_hits.geometry_ids == _OBJECT_ID][::7])
    points = np.vstack(visible_points)
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points[points[:, 1] > 0.004]))
    return GroundTruth(mesh, poses, np.array(cloud.voxel_down_sample(0.0007).points))


def _compute_pose(azimuth: float, shake: float) -> np.ndarray:
    """Return object_from_depth for a camera that looks at the object from `azimuth`."""
    elevation = 0.5 + shake * 0.2 * np.sin(3 * azimuth)
    backward = np.array([np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)])
    target = np.array([0, 0.05, 0]) + shake * 0.02 * np.sin(np.array([5, 7, 4]) * azimuth)
    distance_m = 0.45 + shake * 0.05 * np.sin(2 * azimuth)
    right = np.cross(-backward, [0, 1, 0]) / np.cos(elevation)
    object_from_depth = np.eye(4)
    object_from_depth[:3] = np.c_[right, np.cross(-backward, right), -backward, target + distance_m * backward]
    return object_from_depth


def _cast_rays(
    scene: o3d.t.geometry.RaycastingScene,
    camera: dict[str, float],
    object_from_camera: np.ndarray,
    rays_per_side: int = 1,
) -> RayHits:
    columns, rows = np.meshgrid(
        *((np.arange(camera[side] * rays_per_side) + 0.5) / rays_per_side - 0.5 for side in ("width", "height"))
    )
    x = (columns - camera["cx"]) / camera["fx"]
    y = (rows - camera["cy"]) / camera["fy"]
    directions = np.dstack([x, y, np.ones_like(x)]) @ object_from_camera[:3, :3].T
    origin = object_from_camera[:3, 3]
    rays = np.dstack([np.broadcast_to(origin, directions.shape), directions]).astype(np.float32)
    hits = scene.cast_rays(o3d.core.Tensor(rays))
    depth = np.minimum(hits["t_hit"].numpy(), 50)
    points = origin + directions * depth[..., None]
    return RayHits(depth, points, hits["primitive_normals"].numpy(), hits["geometry_ids"].numpy())


def _simulate_depth(true_depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return sensor depth with mixed pixels, white and correlated noise, and zeros in holes."""
    blocks = true_depth.reshape(DEPTH_CAMERA["height"], _RAYS_PER_SIDE, DEPTH_CAMERA["width"], _RAYS_PER_SIDE)
    depth = np.average(blocks, (1, 3), 1 / blocks**2)
    correlated_noise = cv2.GaussianBlur(rng.standard_normal(depth.shape), (0, 0), 1.0) * 3.5
    depth *= 1 + 0.002 * rng.standard_normal(depth.shape) + 0.001 * correlated_noise
    is_mixed = np.ptp(blocks, axis=(1, 3)) > 0.03 * depth
    is_dropped = rng.random(depth.shape) < np.where(is_mixed, 0.5, 0.005)
    depth[is_dropped | (blocks.max((1, 3)) > 5)] = 0
    return depth


def _shade(hits: RayHits, turntable_angle: float, frequencies: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return float RGB. Only the object and a plate rotate; the table's texture and the light stay with the room."""
    room_from_object = cv2.Rodrigues(np.array([0, -turntable_angle, 0]))[0]
    is_static = np.hypot(hits.points[..., 0], hits.points[..., 2]) > 0.13
    texture_points = np.where(is_static[..., None], hits.points @ room_from_object.T, hits.points)
    base_color = np.where((hits.geometry_ids == _OBJECT_ID)[..., None], (200, 140, 90), (110, 125, 140))
    albedo = base_color + np.sin(texture_points @ frequencies) @ amplitudes
    shading = 0.55 + 0.45 * np.abs(hits.normals @ room_from_object.T @ np.array([0.35, 0.85, 0.4]))
    return np.where((hits.geometry_ids <= _TABLE_ID)[..., None], albedo * shading[..., None], 200)


def _write_frame(directory: Path, depth: np.ndarray, color: np.ndarray) -> None:
    directory.mkdir(parents=True)
    cv2.imwrite(str(directory / "depth.png"), np.round(depth / DEPTH_UNIT_M).astype(np.uint16))
    bgr = color[..., ::-1].clip(0, 255).astype(np.uint8)
    cv2.imwrite(str(directory / "color.jpg"), cv2.GaussianBlur(bgr, (0, 0), 0.6))
    metadata = {
        "depth_unit_m": DEPTH_UNIT_M,
        "depth": DEPTH_CAMERA,
        "color": COLOR_CAMERA,
        "color_from_depth": COLOR_FROM_DEPTH.tolist(),
    }
    (directory / "frame.json").write_text(json.dumps(metadata), encoding="utf-8")
