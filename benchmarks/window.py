"""Time the real window on Linux: start-up, responsiveness, memory and, with --record, recording under load.

xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python benchmarks/window.py --seconds 60
"""

# Imports are deferred, so that they run in the order of `egp3d.app.launch`.

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from egp3d.app.main_window import MainWindow
    from egp3d.pipeline.recorder import Recorder

MAX_WARMUP_S = 15
RECORDED_FPS = 30


def get_process_age_s() -> float:
    """Return the time since this process was created, which includes Python's own start."""
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def read_memory_mb(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) // 1024


def run_event_loop_until(condition: Callable[[], bool]) -> list[float]:
    """Return the intervals, in seconds, between the ticks of a 10 ms timer."""
    from PySide6.QtCore import QEventLoop, QTimer

    event_loop = QEventLoop()
    intervals_s = []
    previous_time = time.monotonic()

    def record_tick() -> None:
        nonlocal previous_time
        intervals_s.append(time.monotonic() - previous_time)
        previous_time = time.monotonic()
        if condition():
            event_loop.quit()

    timer = QTimer(interval=10, timeout=record_tick)
    timer.start()
    event_loop.exec()
    timer.stop()
    return intervals_s


def run_event_loop_for(duration_s: float) -> list[float]:
    deadline = time.monotonic() + duration_s
    return run_event_loop_until(lambda: time.monotonic() > deadline)


def create_window(settings_path: Path, rate: int) -> "MainWindow":
    import egp3d
    from egp3d.app.numba_warmup import start_numba_warmup

    load_model = start_numba_warmup(egp3d.load_model)
    from PySide6.QtCore import QSettings

    from egp3d.app.main_window import MainWindow
    from egp3d.app.theme import get_application

    get_application()
    return MainWindow(load_model, QSettings(str(settings_path), QSettings.Format.IniFormat), rate)


def open_source(window: "MainWindow", source: str) -> None:
    if source != "full-size":
        window.live.open(source)
        return
    from full_size_camera import FullSizeDriver

    from egp3d.drivers.device_camera import DeviceCamera
    from egp3d.drivers.subprocess_driver import open_isolated

    window.live.open(partial(DeviceCamera, FullSizeDriver.sdk, partial(open_isolated, FullSizeDriver)))


def finish_recording(recorder: "Recorder") -> None:
    """Read the recording back, and print how many frames its timestamps show to be missing."""
    import egp3d

    stats = recorder.finish()
    with egp3d.open_camera(recorder.path) as camera:
        times_s = [camera.grab().depth_time_s for _ in range(len(camera))]
    missing_count = round((times_s[-1] - times_s[0]) * RECORDED_FPS) + 1 - len(times_s)
    print(f"recorded {stats.written} frames, {recorder.path.stat().st_size / 1e9:.1f} GB; {stats.dropped} dropped;")
    print(f"read back {len(times_s)}, with {missing_count} missing by their timestamps")


def measure_window(arguments: argparse.Namespace, directory: Path) -> None:
    window = create_window(directory / "settings.ini", arguments.rate)
    draw_times = []
    window.live.comparison.result_shown.connect(lambda _: draw_times.append(time.monotonic()))
    window.show()
    run_event_loop_until(window.windowHandle().isExposed)
    print(f"window shown after {get_process_age_s():.1f} s")
    open_source(window, arguments.source)
    run_event_loop_until(lambda: bool(draw_times))
    run_event_loop_for(0)  # lets the views paint
    print(f"first super-resolved frame after {get_process_age_s():.1f} s")

    run_event_loop_for(min(arguments.seconds, MAX_WARMUP_S))
    draw_times.clear()
    initial_memory_mb = read_memory_mb("VmRSS")
    recorder = window.live.pipeline.record(directory / "take.mcap") if arguments.record else None
    intervals_ms = sorted(1000 * interval_s for interval_s in run_event_loop_for(arguments.seconds))
    drawn_fps = len(draw_times) / arguments.seconds
    percentile_99_ms = intervals_ms[len(intervals_ms) * 99 // 100]
    print(f"over {arguments.seconds:g} s: {drawn_fps:.1f} frames drawn a second; {window.status.text()}")
    print(f"event loop waits: 99% under {percentile_99_ms:.0f} ms, worst {intervals_ms[-1]:.0f} ms")
    print(
        f"memory: {initial_memory_mb} MB after warm-up, {read_memory_mb('VmRSS')} MB at the end, "
        f"peak {read_memory_mb('VmHWM')} MB"
    )
    if recorder:
        finish_recording(recorder)
    window.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="demo", help="what `egp3d view` takes, or 'full-size'")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rate", type=int, default=4)
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measure_window(arguments, Path(directory))


if __name__ == "__main__":
    main()
