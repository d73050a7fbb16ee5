"""Score point upsampling by PU-GAN's protocol: 2,048 points in, 8,192 out, no color. Needs Open3D."""

import argparse
import json
import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import open3d as o3d
from scipy.spatial import KDTree

import egp3d

NOISE_BY_TRACK = {"clean": 0.0, "noisy": 0.01}  # standard deviation, as a fraction of the radius
PEERS_FILE = Path(__file__).parent / "peers/shapes.json"


def normalize_to_unit_sphere(points: np.ndarray) -> np.ndarray:
    centered = points - points.mean(0)
    return centered / np.linalg.norm(centered, axis=1).max()


def score_points(points: np.ndarray, shape: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return squared Chamfer and Hausdorff distances, summed over both directions, and the distance to the mesh."""
    points = np.asarray(points, np.float32)
    if points.shape != shape["truth"].shape:
        raise ValueError(f"Expected points of shape {shape['truth'].shape}; got {points.shape}.")
    actual = normalize_to_unit_sphere(points)
    expected = normalize_to_unit_sphere(shape["truth"])
    to_truth = KDTree(expected).query(actual)[0] ** 2
    to_output = KDTree(actual).query(expected)[0] ** 2
    surface = o3d.t.geometry.RaycastingScene()
    surface.add_triangles(o3d.core.Tensor(shape["vertices"]), o3d.core.Tensor(shape["faces"]))
    return {
        "cd": 1000 * (to_truth.mean() + to_output.mean()),
        "hd": 1000 * (to_truth.max() + to_output.max()),
        "p2f": 1000 * surface.compute_distance(o3d.core.Tensor(points)).numpy().mean(),
    }


def make_input(shape: Mapping[str, np.ndarray], track: str) -> egp3d.PointCloud:
    noise = np.random.default_rng(0).standard_normal(shape["sparse"].shape)
    return egp3d.PointCloud((shape["sparse"] + NOISE_BY_TRACK[track] * noise).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds one .npz file for each shape")
    parser.add_argument("--model", default="eva", help="a model name or a weights file")
    arguments = parser.parse_args()
    shapes = [dict(np.load(path)) for path in sorted(arguments.data_directory.glob("*.npz"))]
    if not shapes:
        parser.error(f"Expected .npz files in {arguments.data_directory}; found none.")
    model = egp3d.load_model(arguments.model)
    peers = json.loads(PEERS_FILE.read_text(encoding="utf-8"))
    ratios = []
    for track in NOISE_BY_TRACK:
        scores = [score_points(model.upsample(make_input(shape, track), rate=4).points, shape) for shape in shapes]
        cells = []
        for metric in scores[0]:
            mean = round(float(np.mean([score[metric] for score in scores])), 3)
            ratios.append(mean / min(peer[track][metric] for peer in peers.values()))
            cells.append(f"{metric:>5} {mean:.3f} ({ratios[-1]:.2f}x)")
        print(f"{track:8}", *cells, flush=True)
    print(f"error against the best peer: overall {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")


if __name__ == "__main__":
    main()
