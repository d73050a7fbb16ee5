"""Measure surface roughness and silhouette raggedness on real sensor frames, as ratios to interpolated sensor depth."""

import argparse
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from depth_images import compute_relative_span, fill_holes, repeat_pixels
from scipy import ndimage

import egp3d

CAPTURES = ("azure-kinect-mug", "iphone-lidar-blocks/0000", "kinect2-chair", "realsense-f200-shelf", "xtion-table-1")
EDGE_STEP = 0.04  # relative depth change across one sensor pixel


class Silhouette(NamedTuple):
    log_depth: float  # the threshold between foreground and background
    mask: np.ndarray  # on the enlarged grid, the pixels near a step across that threshold


def compute_roughness(log_depth: np.ndarray, smooth_mask: np.ndarray, scale: int) -> float:
    """Return the median absolute second difference within `smooth_mask`, across one and three sensor pixels."""
    medians = []
    for step in (scale, 3 * scale):
        for image, mask in ((log_depth, smooth_mask), (log_depth.T, smooth_mask.T)):
            second_difference = image[2 * step :] + image[: -2 * step] - 2 * image[step:-step]
            medians.append(np.nanmedian(np.abs(second_difference)[mask[step:-step]]))
    return float(np.exp(np.log(np.maximum(medians, 1e-6)).mean()))


def compute_raggedness(log_depth: np.ndarray, silhouettes: list[Silhouette], scale: int) -> float:
    """Return the mean distance, in sensor pixels, between the silhouettes and their smoothed versions."""
    area = length = 0
    for silhouette in silhouettes:
        foreground = (log_depth < silhouette.log_depth).astype(np.float32)
        smoothed = cv2.GaussianBlur(foreground, (0, 0), 2.0 * scale)
        area += ((smoothed > 0.5) != (foreground > 0.5))[silhouette.mask].sum()
        length += np.hypot(*np.gradient(smoothed))[silhouette.mask].sum()
    return float(area / length / scale)


def find_silhouettes(sensor_depth: np.ndarray, scale: int) -> list[Silhouette]:
    filled_depth = fill_holes(sensor_depth)
    log_depth = np.log(filled_depth)
    near_log_depth = ndimage.minimum_filter(log_depth, 5)
    far_log_depth = ndimage.maximum_filter(log_depth, 5)
    near_measurement = ndimage.binary_dilation(np.isfinite(sensor_depth), iterations=2)
    edge_mask = (compute_relative_span(filled_depth) > EDGE_STEP) & near_measurement
    silhouettes = []
    for threshold in np.arange(*np.percentile(log_depth, [1, 99]), 0.03):
        crossing_mask = edge_mask & (near_log_depth < threshold - 0.02) & (far_log_depth > threshold + 0.02)
        if crossing_mask.sum() > 50:
            mask = ndimage.binary_dilation(crossing_mask, iterations=4)
            silhouettes.append(Silhouette(threshold, repeat_pixels(mask, scale)))
    return silhouettes


def score_depth(sensor_depth: np.ndarray, enlarged_depth: np.ndarray) -> dict[str, float]:
    """Return roughness relative to bilinear, and raggedness relative to nearest-neighbor interpolation."""
    scale = enlarged_depth.shape[0] // sensor_depth.shape[0]
    is_smooth = np.isfinite(sensor_depth) & (compute_relative_span(fill_holes(sensor_depth)) < EDGE_STEP)
    smooth_mask = repeat_pixels(ndimage.binary_erosion(is_smooth, iterations=5), scale)
    log_depth = np.log(enlarged_depth)
    bilinear = cv2.resize(np.log(sensor_depth), None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    roughness = compute_roughness(log_depth, smooth_mask, scale)
    ratios = {"roughness": roughness / compute_roughness(bilinear, smooth_mask, scale)}
    if silhouettes := find_silhouettes(sensor_depth, scale):
        nearest = repeat_pixels(np.log(sensor_depth), scale)
        raggedness = compute_raggedness(log_depth, silhouettes, scale)
        ratios["raggedness"] = raggedness / compute_raggedness(nearest, silhouettes, scale)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds one frame directory for each capture")
    parser.add_argument("captures", nargs="*", default=CAPTURES, help="their names (default: those in README.md)")
    parser.add_argument("--model", default="live", help="a model name or a weights file")
    arguments = parser.parse_args()
    model = egp3d.load_model(arguments.model)
    ratios_by_metric: dict[str, list[float]] = {}
    for name in arguments.captures:
        with egp3d.open_camera(arguments.data_directory / name) as camera:
            frame = camera.read()
        for rate in (4, 16):
            ratios = score_depth(frame.depth, model.upsample(frame, rate).to_depth_image())
            print(f"{name:26} x{rate:<3}", *(f"{metric} {ratio:.2f}x " for metric, ratio in ratios.items()), flush=True)
            for metric, ratio in ratios.items():
                ratios_by_metric.setdefault(metric, []).append(ratio)
    means = {metric: round(statistics.geometric_mean(ratios), 3) for metric, ratios in ratios_by_metric.items()}
    print(json.dumps(means))


if __name__ == "__main__":
    main()
