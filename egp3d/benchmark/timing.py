"""Timing the jobs of the live view: the sensor cloud, upsampling and saving."""

import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.models.base import Upsampler

CloudJob = Callable[[], PointCloud]  # returns the cloud that it processed


class JobTiming(NamedTuple):
    first_s: float  # includes compilation and allocation
    median_s: float  # of the later runs
    point_count: int


@contextmanager
def create_timing_jobs(model: Upsampler, frame: Frame, rates: Sequence[int]) -> Iterator[dict[str, CloudJob]]:
    """Yield named jobs. Run them in order, because a save job writes the result of the job before it."""
    latest_cloud: PointCloud

    def upsample(rate: int) -> PointCloud:
        nonlocal latest_cloud
        latest_cloud = model.upsample(frame, rate)
        return latest_cloud

    def save(path: Path) -> PointCloud:
        latest_cloud.save(path)
        return latest_cloud

    with tempfile.TemporaryDirectory() as directory:
        jobs: dict[str, CloudJob] = {"sensor cloud": partial(PointCloud.from_frame, frame)}
        for rate in rates:
            jobs[f"upsample x{rate}"] = partial(upsample, rate)
            jobs[f"save x{rate} PLY"] = partial(save, Path(directory, "cloud.ply"))
        yield jobs


def time_job(job: CloudJob, repeat_count: int) -> JobTiming:
    """Run `job` once, and then `repeat_count` more times."""
    durations_s = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        point_count = len(job())
        durations_s.append(time.perf_counter() - start_time)
    return JobTiming(durations_s[0], statistics.median(durations_s[1:]), point_count)


def describe_hardware(device: str) -> str:
    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_name(device)
    return f"{device} ({platform.machine()}, {os.cpu_count()} cores)"
