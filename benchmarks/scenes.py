"""Score RGB-D super-resolution on real scenes with structured-light depth. README.md defines the tracks and metrics."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from depth_images import compute_relative_span, fill_holes
from scene_cases import TRACKS, SceneCase, SensorInput, find_scenes, load_case, upsample_bicubic, upsample_with_filters
from scipy import ndimage
from scipy.spatial import KDTree

import egp3d

type Method = Callable[[SensorInput, int], np.ndarray]  # (input, rate) to (N, 3) points
type Table = dict[str, dict[str, float]]  # row, such as "tof x16", to metric to value

METRICS = ("cd", "hd", "flying", "outline")
PEERS_FILE = Path(__file__).parent / "peers/scenes.json"
BASELINES: dict[str, Method] = {
    "bicubic": upsample_bicubic,
    "filters": upsample_with_filters,
    "filters-slope-aware": partial(upsample_with_filters, slope_aware=True),
}


def score_points(points: np.ndarray, case: SceneCase) -> dict[str, float]:
    """Score (N, 3) points in the depth camera's frame. Points over a hole in the true depth are ignored."""
    points = np.asarray(points, np.float64)
    if not (np.isfinite(points).all() and (points[:, 2] > 0).all()):
        raise ValueError("Expected finite points with z > 0.")
    true_depth = case.true_depth
    height, width = true_depth.shape
    valid_mask = np.isfinite(true_depth)
    edge_mask = ndimage.binary_dilation(compute_relative_span(fill_holes(true_depth)) > 0.03, iterations=3)

    pixels = case.true_camera.project(points)
    columns, rows = np.clip(np.round(pixels), 0, (width - 1, height - 1)).astype(int).T
    is_scored = valid_mask[rows, columns]
    _, pixel_indices, point_counts = np.unique(rows * width + columns, return_inverse=True, return_counts=True)
    weights = 1 / point_counts[pixel_indices][is_scored]  # each pixel counts once, however many points it holds
    is_near_edge = edge_mask[rows, columns][is_scored]
    scored_points = points[is_scored]
    true_points = case.true_camera.unproject(true_depth)
    to_truth = KDTree(true_points).query(scored_points, workers=-1)[0] / scored_points[:, 2]
    to_cloud = KDTree(scored_points).query(true_points, workers=-1)[0] / true_points[:, 2]

    edge_rows, edge_columns = np.nonzero(edge_mask & valid_mask)
    pixel_distances, nearest_indices = KDTree(pixels).query(np.c_[edge_columns, edge_rows])
    depth_errors = np.abs(points[nearest_indices, 2] / true_depth[edge_rows, edge_columns] - 1)
    return {
        "cd": 1000 * (np.average(to_truth, weights=weights) + to_cloud.mean()) / 2,
        "hd": 1000 * max(np.quantile(to_truth, 0.999), np.quantile(to_cloud, 0.999)),
        "flying": 100 * np.average(to_truth[is_near_edge] > 0.005, weights=weights[is_near_edge]),
        "outline": 100 * ((pixel_distances > 0.9) | (depth_errors > 0.01)).mean(),
    }


def check_density(points: np.ndarray, sensor_input: SensorInput, rate: int) -> None:
    """Reject a cloud that would score well by omitting or duplicating points."""
    min_ray_count = 0.9 * rate * np.isfinite(sensor_input.depth).sum()
    max_point_count = rate * sensor_input.depth.size
    pixels = np.round(sensor_input.depth_camera.resize(rate**0.5).project(points)).astype(int)
    ray_count = len(np.unique(pixels @ (1, 1 << 20)))
    if ray_count < min_ray_count or len(points) > max_point_count:
        raise ValueError(
            f"Expected at most {max_point_count} points on at least {min_ray_count:.0f} rays; "
            f"got {len(points)} on {ray_count}."
        )


def score_method(method: Method, data_directory: Path) -> Table:
    """Return the mean of each metric over the scenes, for each track and rate."""
    table = {}
    for rate in (4, 16):
        for track in TRACKS:
            scores = []
            for scene_directory in find_scenes(data_directory):
                if case := load_case(scene_directory, track, rate):
                    points = method(case.sensor_input, rate)
                    check_density(points, case.sensor_input, rate)
                    scores.append(score_points(points, case))
            if scores:
                table[f"{track} x{rate}"] = {
                    metric: round(float(np.mean([score[metric] for score in scores])), 3) for metric in METRICS
                }
    return table


def print_report(table: Table, peers: dict[str, Table]) -> None:
    """Print each value with its ratio to the lowest that any peer reaches, and the ratios' geometric mean."""
    print(f"{'':10}" + "".join(f"{metric:>18}" for metric in METRICS))
    ratio_rows = []
    for row_name, values in table.items():
        peer_rows = [peer[row_name] for peer in peers.values() if row_name in peer]
        ratios = {metric: values[metric] / min(row[metric] for row in peer_rows) for metric in METRICS}
        print(f"{row_name:10}" + "".join(f"{values[metric]:10.2f} ({ratios[metric]:4.2f}x)" for metric in METRICS))
        ratio_rows.append(list(ratios.values()))
    log_ratios = np.log(np.maximum(ratio_rows, 0.1))  # so that one near-zero ratio cannot dominate
    overall_ratio = np.exp(log_ratios.mean())
    worst_ratio = np.exp(log_ratios.mean(0).max())
    print(f"error against the best peer: overall {overall_ratio:.2f}x, worst metric {worst_ratio:.2f}x")


def load_method(name: str) -> Method:
    if name in BASELINES:
        return BASELINES[name]
    model = egp3d.load_model(name)
    return lambda sensor_input, rate: model.upsample(sensor_input.to_frame(), rate).points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds one subdirectory for each scene")
    parser.add_argument("--method", default="live", help=f"{', '.join(BASELINES)}, a model name or a weights file")
    arguments = parser.parse_args()
    table = score_method(load_method(arguments.method), arguments.data_directory)
    print_report(table, json.loads(PEERS_FILE.read_text(encoding="utf-8")))


if __name__ == "__main__":
    main()
