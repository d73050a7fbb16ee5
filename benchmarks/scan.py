"""Score `egp3d scan` on simulated time-of-flight sequences of known meshes. Needs Open3D."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import open3d as o3d
from scan_sequences import (
    DEPTH_CAMERA,
    DEPTH_UNIT_M,
    GroundTruth,
    Mesh,
    make_raycasting_scene,
    place_on_table,
    write_sequence,
)
from scipy.spatial import KDTree

MOTION_BY_MESH = {"spot": "handheld", "demosthenes": "turntable", "boot": "handheld", "cat": "turntable"}


def scan_with_egp3d(sequence_directory: Path, truth: GroundTruth) -> Mesh:
    """Run the command. `truth` only moves its result from the first camera's frame to the object frame."""
    output_path = sequence_directory.with_suffix(".ply")
    command = [sys.executable, "-m", "egp3d", "scan", sequence_directory, "-o", output_path]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return o3d.io.read_triangle_mesh(str(output_path)).transform(truth.object_from_depth[0])


def scan_with_open3d(sequence_directory: Path, truth: GroundTruth) -> Mesh:
    """The peer: TSDF fusion at 1 mm, given the true poses and the true bounding box."""
    volume = o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), (o3d.core.float32,) * 2, (1, 1), 0.001, 16, 20_000)
    fx, fy, cx, cy = (DEPTH_CAMERA[name] for name in ("fx", "fy", "cx", "cy"))
    # Open3D truncates a projection to a pixel index, so the principal point moves by half a pixel.
    matrix = o3d.core.Tensor([[fx, 0, cx + 0.5], [0, fy, cy + 0.5], [0, 0, 1]])
    options = {"depth_scale": 1.0, "depth_max": 0.65, "trunc_voxel_multiplier": 4.0}
    for path, object_from_depth in zip(
        sorted(sequence_directory.glob("*/depth.png")), truth.object_from_depth, strict=True
    ):
        depth = o3d.t.geometry.Image(cv2.imread(str(path), cv2.IMREAD_UNCHANGED) * np.float32(DEPTH_UNIT_M))
        depth_from_object = o3d.core.Tensor(np.linalg.inv(object_from_depth))
        blocks = volume.compute_unique_block_coordinates(depth, matrix, depth_from_object, **options)
        volume.integrate(blocks, depth, matrix, depth_from_object, **options)
    min_bound = truth.mesh.get_min_bound() + np.array([-0.005, 0.003, -0.005])
    box = o3d.geometry.AxisAlignedBoundingBox(min_bound, truth.mesh.get_max_bound() + 0.005)
    mesh = volume.extract_triangle_mesh(2).to_legacy().crop(box)
    cluster_labels, cluster_sizes, _ = map(np.asarray, mesh.cluster_connected_triangles())
    mesh.remove_triangles_by_mask(cluster_sizes[cluster_labels] < 0.02 * cluster_sizes.max())
    return mesh


def compute_distances_mm(points: np.ndarray, mesh: Mesh) -> np.ndarray:
    return 1000 * make_raycasting_scene(mesh).compute_distance(o3d.core.Tensor(np.float32(points))).numpy()


def score_mesh(mesh: Mesh, truth: GroundTruth) -> dict[str, float]:
    """Return the mean and the 99th percentile of point-to-mesh distances in mm, after a rigid alignment."""
    o3d.utility.random.seed(0)
    cloud = mesh.sample_points_uniformly(60_000)
    true_cloud = truth.mesh.sample_points_uniformly(120_000, use_triangle_normal=True)
    registration = o3d.pipelines.registration
    estimation = registration.TransformationEstimationPointToPlane()
    true_from_scanned = registration.registration_icp(cloud, true_cloud, 0.003, np.eye(4), estimation).transformation
    points = np.asarray(cloud.transform(true_from_scanned).points)
    # A base that closes the mesh on the table is ignored; the table itself counts as error.
    is_in_footprint = KDTree(np.asarray(true_cloud.points)[:, ::2]).query(points[:, ::2])[0] < 0.005
    is_base = is_in_footprint & (points[:, 1] < 0.004)
    to_truth = compute_distances_mm(points[~is_base], truth.mesh)
    to_scan = compute_distances_mm(truth.visible_points, mesh.transform(true_from_scanned))
    return {
        "cd": (to_truth.mean() + to_scan.mean()) / 2,
        "p99": max(np.quantile(to_truth, 0.99), np.quantile(to_scan, 0.99)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help=f"holds NAME.ply for {', '.join(MOTION_BY_MESH)}")
    parser.add_argument("--peer", action="store_true", help="score Open3D's TSDF fusion with the true poses instead")
    parser.add_argument("--mesh", action="append", choices=MOTION_BY_MESH, help="repeatable (default: all)")
    arguments = parser.parse_args()
    scan = scan_with_open3d if arguments.peer else scan_with_egp3d
    scores = []
    for seed, (name, motion) in enumerate(MOTION_BY_MESH.items()):
        if arguments.mesh and name not in arguments.mesh:
            continue
        mesh_path = arguments.data_directory / f"{name}.ply"
        if not mesh_path.is_file():
            parser.error(f"{mesh_path} does not exist.")
        with tempfile.TemporaryDirectory() as temporary_directory:
            sequence_directory = Path(temporary_directory, "sequence")
            true_mesh = place_on_table(o3d.io.read_triangle_mesh(str(mesh_path)))
            truth = write_sequence(true_mesh, motion, sequence_directory, seed)
            start_time = time.perf_counter()
            mesh = scan(sequence_directory, truth)
            duration_s = time.perf_counter() - start_time
        scores.append(score_mesh(mesh, truth) | {"seconds": duration_s})
        print(f"{name:12} {motion:10}", *(f"{key} {value:.3f} " for key, value in scores[-1].items()), flush=True)
    print(json.dumps({key: round(float(np.mean([score[key] for score in scores])), 3) for key in scores[0]}))


if __name__ == "__main__":
    main()
