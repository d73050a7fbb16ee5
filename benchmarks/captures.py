"""On real sensor frames, check that the 4x output keeps the measured surfaces and adds no others."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from depth_images import compute_relative_span
from scipy.spatial import KDTree

import egp3d

PIXEL_STRIDE = 3  # only every third measured pixel is unprojected


class CaptureScore(NamedTuple):
    kept_fraction: float  # of the measured surface points that have an output point nearby
    invented_fraction: float  # of the output points that are far from every measurement
    density: float  # distinct output points for each measured surface point

    @property
    def passed(self) -> bool:
        return self.kept_fraction >= 0.99 and self.invented_fraction <= 0.005 and self.density >= 3.8


def compute_rays(pixels: np.ndarray, camera: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) rays with z = 1 for (N, 2) pixels, and whether the lens model maps each back to its pixel."""
    lens_model = cv2.fisheye if camera.get("lens") == "fisheye" else cv2
    matrix = np.array([[camera["fx"], 0, camera["cx"]], [0, camera["fy"], camera["cy"]], [0, 0, 1]])
    distortion = np.array(camera.get("distortion") or [0.0] * 4)
    normalized = lens_model.undistortPoints(np.float64(pixels).reshape(-1, 1, 2), matrix, distortion).reshape(-1, 2)
    rays = np.c_[normalized, np.ones(len(normalized))]
    reprojected = lens_model.projectPoints(rays[:, None], np.zeros(3), np.zeros(3), matrix, distortion)[0]
    return rays, np.linalg.norm(reprojected.reshape(-1, 2) - pixels, axis=1) < 0.1


def score_capture(frame_directory: Path, points: np.ndarray) -> CaptureScore:
    metadata = json.loads((frame_directory / "frame.json").read_text(encoding="utf-8"))
    depth = cv2.imread(str(frame_directory / "depth.png"), cv2.IMREAD_UNCHANGED) * np.float32(metadata["depth_unit_m"])
    rows, columns = (indices[::PIXEL_STRIDE] for indices in np.nonzero(depth))
    rays, is_invertible = compute_rays(np.c_[columns, rows], metadata["depth"])
    measured_points = rays * depth[rows, columns, None]
    # A surface pixel has all its neighbors at a similar depth, which excludes edges, outliers and mixed pixels.
    surface_mask = (depth > 0.1) & (compute_relative_span(np.maximum(depth, 1e-3)) < 0.08)
    surface_points = measured_points[surface_mask[rows, columns] & is_invertible]
    sampled_points = points[::20]
    to_output = KDTree(points).query(surface_points, workers=-1)[0]
    to_measured = KDTree(measured_points).query(sampled_points, workers=-1)[0]
    return CaptureScore(
        kept_fraction=(to_output < 0.015 * surface_points[:, 2]).mean(),
        invented_fraction=(to_measured > 0.05 * sampled_points[:, 2]).mean(),
        density=len(np.unique(points, axis=0)) / (PIXEL_STRIDE * len(surface_points)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds one frame directory for each capture")
    parser.add_argument("--model", default="live", help="a model name or a weights file")
    arguments = parser.parse_args()
    frame_directories = sorted(path.parent for path in arguments.data_directory.glob("*/frame.json"))
    if not frame_directories:
        parser.error(f"Expected subdirectories with a frame.json in {arguments.data_directory}; found none.")
    model = egp3d.load_model(arguments.model)
    failed_names = []
    for directory in frame_directories:
        with egp3d.open_camera(directory) as camera:
            score = score_capture(directory, model.upsample(camera.read(), rate=4).points)
        print(
            f"{directory.name:22} kept {score.kept_fraction:7.2%}  invented {score.invented_fraction:.2%}  "
            f"density {score.density:.1f}x"
        )
        if not score.passed:
            failed_names.append(directory.name)
    if failed_names:
        raise SystemExit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
