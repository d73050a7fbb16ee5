"""Measure what a grid model does to printed texture, shallow relief and a phone's blurred edges. All are simulated."""

import argparse

import numpy as np

import egp3d
from egp3d.evaluation.baselines import interpolate_depth
from egp3d.evaluation.depth_metrics import find_edge_band
from egp3d.evaluation.scenes import generate_simulated_cases
from egp3d.models.base import Upsampler
from egp3d.models.live.config import SCALES
from egp3d.utils.arrays import Array

SIZE_PX = 96
NOISE_M = 0.001
PHONE_SCENE_COUNT = 8


def upsample_depth(model: Upsampler, depth: Array, brightness: Array, rate: int) -> Array:
    """Return the enlarged depth for a registered gray image with four times the resolution of `depth`."""
    intrinsics = egp3d.Intrinsics(SIZE_PX, SIZE_PX, 400, 400, SIZE_PX / 2 - 0.5, SIZE_PX / 2 - 0.5)
    color = np.repeat(brightness.astype(np.uint8)[..., None], 3, 2)
    frame = egp3d.Frame(depth, color, egp3d.Rig(intrinsics, intrinsics.upscale(4)))
    return model.upsample(frame, rate).to_depth_image()


def measure_printed_relief_mm(model: Upsampler, rate: int) -> float:
    """Return the RMS change that a printed chessboard causes on a noisy wall at 1 m, less any constant shift."""
    depth = 1 + NOISE_M * np.random.default_rng(0).standard_normal((SIZE_PX, SIZE_PX))
    squares = (np.indices((4 * SIZE_PX,) * 2) // 32).sum(0) % 2
    plain, printed = (upsample_depth(model, depth, image, rate) for image in (squares * 0 + 128, 20 + 215 * squares))
    return 1000 * float(np.nanstd(printed - plain))


def measure_ridge_retention(model: Upsampler, rate: int, slope: float) -> float:
    """Return the fraction of its height that a 2 mm ridge, five pixels wide at 0.5 m, keeps along its middle."""

    def get_distance(scale: int) -> Array:
        y, x = (np.indices((SIZE_PX * scale,) * 2) + 0.5) / scale - SIZE_PX / 2 - 0.5
        return np.abs(x - slope * y) / np.hypot(1, slope)

    noise = NOISE_M * np.random.default_rng(1).standard_normal((SIZE_PX, SIZE_PX))
    depth = 0.5 - 0.002 * (get_distance(1) < 2.5) + noise
    enlarged = upsample_depth(model, depth, np.full((4 * SIZE_PX,) * 2, 128), rate)
    distance = get_distance(SCALES[rate])
    return float(np.nanmean(enlarged[distance > 10]) - np.nanmean(enlarged[distance < 1.5])) / 0.002


def measure_phone_edge_ratio(model: Upsampler, rate: int) -> float:
    """Return the mean error near edges as a ratio to bilinear's. An omitted point counts with bilinear's error."""
    errors = []
    for case in generate_simulated_cases(PHONE_SCENE_COUNT, [rate], ["phone"]):
        bilinear = interpolate_depth(case.frame.depth, SCALES[rate])
        depth = model.upsample(case.frame, rate).to_depth_image()
        estimates = np.stack([np.where(np.isfinite(depth), depth, bilinear), bilinear])
        errors.append(np.abs(estimates - case.truth)[:, find_edge_band(case.truth)])
    model_error, bilinear_error = np.nanmean(np.hstack(errors), 1)
    return float(model_error / bilinear_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="live", help="a name or a weights file")
    model = egp3d.load_model(parser.parse_args().model)
    for rate in SCALES:
        print(
            f"x{rate:<3} printed relief {measure_printed_relief_mm(model, rate):.3f} mm",
            f"ridge {measure_ridge_retention(model, rate, 0):.0%} upright",
            f"{measure_ridge_retention(model, rate, 1):.0%} diagonal",
            f"phone edges {measure_phone_edge_ratio(model, rate):.2f}x",
            sep=", ",
            flush=True,
        )


if __name__ == "__main__":
    main()
