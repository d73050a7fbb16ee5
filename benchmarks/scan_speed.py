"""Time a scan of the demo, and measure the peak memory of one ten times as long. Run it on an idle machine.

python benchmarks/scan_speed.py
"""

import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import egp3d
from egp3d.drivers.demo import FRAMES_PER_TURN, DemoCamera
from egp3d.workflows.scan import record_keyframes

FRAME_COUNT = 60


def read_frames(frame_count: int, frames_per_turn: int) -> Iterator[egp3d.Frame]:
    camera = DemoCamera()
    camera.show_scan()
    for _ in range(frame_count):
        yield camera.read()
        camera.skip(FRAMES_PER_TURN // frames_per_turn - 1)


def measure_peak_memory_mb(frame_count: int) -> float:
    egp3d.scan(read_frames(frame_count, FRAME_COUNT))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    # A child inherits its parent's peak, so this comes first.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for frame_count in (FRAME_COUNT, 10 * FRAME_COUNT):
            print(
                f"Peak memory, {frame_count} frames: {pool.submit(measure_peak_memory_mb, frame_count).result():.0f} MB"
            )
    frames = list(read_frames(FRAME_COUNT, FRAME_COUNT))
    start = time.perf_counter()
    result = egp3d.scan(frames)
    print(f"Scan of {FRAME_COUNT} frames: {time.perf_counter() - start:.1f} s. {result.describe()}")
    frames = list(read_frames(FRAME_COUNT, FRAMES_PER_TURN))
    start = time.perf_counter()
    record_keyframes(frames, None, scene=False)
    print(f"Tracking, with writing keyframes: {FRAME_COUNT / (time.perf_counter() - start):.1f} frames per second")


if __name__ == "__main__":
    main()
