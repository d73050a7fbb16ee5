"""Time `upsample` on the CPU, from frame to colored cloud, relative to the `filters` baseline in the same run."""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from scene_cases import SensorInput, find_scenes, load_case, upsample_with_filters

import egp3d

WARMUP_COUNT = 2
# Without these, glibc's allocator alone changes the baseline's time by a factor of two.
BASELINE_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "1000000000"}


def measure_duration_s(method: Callable[[SensorInput, int], object], sensor_input: SensorInput, rate: int) -> float:
    start_time = time.perf_counter()
    method(sensor_input, rate)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the scenes that scenes.py takes, each with a right view")
    parser.add_argument("--model", default="live", help="a model name or a weights file")
    parser.add_argument("--repeats", type=int, default=6, help="timed frames for each scene and rate")
    arguments = parser.parse_args()
    scene_directories = find_scenes(arguments.data_directory)
    model = egp3d.load_model(arguments.model, "cpu")

    def upsample(sensor_input: SensorInput, rate: int) -> None:
        cloud = model.upsample(sensor_input.to_frame(), rate)
        if cloud.colors is None:
            raise ValueError("Expected a cloud with colors.")

    with mock.patch.dict(os.environ, BASELINE_ENVIRONMENT):
        baseline_pool = multiprocessing.get_context("spawn").Pool(1)
    with baseline_pool:
        for rate in (4, 16):
            model_durations_s = []
            baseline_durations_s = []
            for directory in scene_directories:
                # Each frame has new noise and holes, so that nothing can be reused between calls.
                seed_offsets = range(WARMUP_COUNT + arguments.repeats)
                inputs = [load_case(directory, "rig", rate, offset).sensor_input for offset in seed_offsets]
                model_durations_s += [measure_duration_s(upsample, each, rate) for each in inputs][WARMUP_COUNT:]
                baseline_durations_s += [
                    baseline_pool.apply(measure_duration_s, (upsample_with_filters, each, rate)) for each in inputs
                ][WARMUP_COUNT:]
            ratio = np.median(np.divide(model_durations_s, baseline_durations_s))
            print(f"x{rate}: {1000 * np.median(model_durations_s):.1f} ms, {ratio:.2f} times the baseline", flush=True)


if __name__ == "__main__":
    main()
