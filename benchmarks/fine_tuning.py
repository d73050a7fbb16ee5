"""Fine-tune on a simulated camera with unfamiliar noise, and score unseen objects against the exact truth."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import egp3d
from egp3d.drivers.demo import FRAMES_PER_TURN, DemoCamera
from egp3d.evaluation.baselines import InterpolationBaseline
from egp3d.evaluation.depth_metrics import compute_depth_metrics
from egp3d.evaluation.objects import ObjectCase, generate_simulated_objects, score_objects, summarize_rows
from egp3d.models.base import Upsampler
from egp3d.processing.segmentation import get_bounding_box
from egp3d.simulation.sensor import TimeOfFlightSensor
from egp3d.utils.arrays import Array

SAMPLE_COUNT = 30
VIEWS_PER_OBJECT = 3
TEST_OBJECT_COUNT = 20
SCAN_FRAME_COUNT = 60


class UnfamiliarSensor(TimeOfFlightSensor):
    """Adds "striped" noise, which each row and column shares, or "blotchy" noise, which is heavy-tailed and 3x3."""

    def __init__(self, noise_type: str, seed: int) -> None:
        super().__init__(np.random.default_rng(seed))
        self._noise_type = noise_type

    def measure(self, returns: Array, bias_m: float = 0) -> tuple[Array, Array]:
        height, width = returns.shape[:2]
        if self._noise_type == "striped":
            relative_noise = self._rng.normal(0, 0.003, (height, 1)) + self._rng.normal(0, 0.002, width)
        else:
            relative_noise = cv2.GaussianBlur(self._rng.standard_t(4, (height, width)), (3, 3), 0.7) * 0.006
        returns = returns.copy()
        returns[..., 0] *= 1 + relative_noise
        return super().measure(returns, bias_m)


def capture_missing_samples(camera: DemoCamera, dataset: egp3d.Dataset) -> None:
    durations_s = []
    for index in range(len(dataset.entries()), SAMPLE_COUNT):
        object_index, view_index = divmod(index, VIEWS_PER_OBJECT)
        object_name = f"captured {object_index}"
        camera.show_object(object_name, view_index + 1)
        start_time = time.monotonic()
        dataset.add(egp3d.capture_sample(camera), object_name)
        durations_s.append(time.monotonic() - start_time)
    if durations_s:
        print(f"Capture: median {np.median(durations_s):.2f} s, longest {max(durations_s):.2f} s")


def scan_missing_objects(camera: DemoCamera, dataset: egp3d.Dataset) -> None:
    """Add as many views of the same objects as `capture_missing_samples`, with references from 60-frame scans."""

    def read_frames() -> Iterator[egp3d.Frame]:
        for _ in range(SCAN_FRAME_COUNT):
            yield camera.read()
            camera.skip(FRAMES_PER_TURN // SCAN_FRAME_COUNT - 1)

    for object_index in range(len({entry.object for entry in dataset.entries()}), SAMPLE_COUNT // VIEWS_PER_OBJECT):
        object_name = f"captured {object_index}"
        camera.show_scan("circle", object_name)
        scan = egp3d.scan(read_frames(), model="sensor")
        print(f"{object_name}: {scan.describe()}", flush=True)
        egp3d.add_scan_to_dataset(scan, dataset, object_name, view_count=VIEWS_PER_OBJECT)


def compute_flying_percentage(model: Upsampler, case: ObjectCase, true_depth: Array) -> float:
    """Score the 4x output only around the object. `true_depth` is on the 4x grid."""
    box = get_bounding_box(case.mask.repeat(2, 0).repeat(2, 1), 16)
    cropped_truth = np.full(true_depth.shape, np.nan, np.float32)
    cropped_truth[box] = true_depth[box]
    depth = model.upsample(case.frame, 4).to_depth_image()
    return compute_depth_metrics(depth, cropped_truth, case.frame.rig.depth.upscale(2)).flying


def print_scores(models: dict[str, Upsampler], camera: DemoCamera) -> None:
    rows = []
    flying_percentages = {name: [] for name in models}
    for case in generate_simulated_objects([f"unseen {index}" for index in range(TEST_OBJECT_COUNT)], [4], camera):
        rows += score_objects(models, [case])
        true_depth = camera.truth(case.frame, 2)
        for name, model in models.items():
            flying_percentages[name].append(compute_flying_percentage(model, case, true_depth))
    for row in summarize_rows(rows):
        flying = np.mean(flying_percentages[row["method"]])
        print(f"{row['method']:14} CD {row['cd']:.3f} mm  HD {row['hd']:.1f} mm  flying {flying:.2f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", type=Path, help="created if it does not exist")
    parser.add_argument("--noise", default="striped", choices=("striped", "blotchy"))
    parser.add_argument("--reference", default="burst", choices=("burst", "scan"))
    arguments = parser.parse_args()
    dataset = egp3d.Dataset(arguments.dataset_directory, create=True)
    camera = DemoCamera()
    camera.sensor = UnfamiliarSensor(arguments.noise, seed=0)
    (scan_missing_objects if arguments.reference == "scan" else capture_missing_samples)(camera, dataset)

    start_time = time.monotonic()
    result = egp3d.fine_tune(dataset)
    print(f"Fine-tuning: {time.monotonic() - start_time:.0f} s. By the dataset's own reference: {result.verdict}")

    camera.sensor = UnfamiliarSensor(arguments.noise, seed=1)
    models = {
        "interpolation": InterpolationBaseline(),
        "before": egp3d.load_model("live"),
        "after": egp3d.load_model(result.weights),
    }
    print_scores(models, camera)


if __name__ == "__main__":
    main()
