"""Benchmark jobs that drive the real window."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QWidget

import egp3d
from egp3d.app.calibration.wizard import Wizard
from egp3d.app.dataset.tab import DatasetPage
from egp3d.app.main_window import MainWindow
from egp3d.app.theme import get_application
from egp3d.benchmark.workloads import BOARD_NAME, BenchmarkJob, Workload
from egp3d.errors import Egp3dError
from egp3d.pipeline.recorder import Recorder
from egp3d.pipeline.result import PipelineResult

_JOB_TIMEOUT_S = 300


class _Step(NamedTuple):
    action: Callable[[], object] = lambda: None
    is_done: Callable[[], object] = lambda: True


def _create_job(*steps: _Step) -> BenchmarkJob:
    def run_steps() -> float:
        longest_stall_s = 0.0
        for step in steps:
            last_poll_s = time.monotonic()
            deadline_s = last_poll_s + _JOB_TIMEOUT_S
            step.action()
            while not step.is_done():
                get_application().processEvents()
                longest_stall_s = max(longest_stall_s, time.monotonic() - last_poll_s)
                time.sleep(0.003)
                last_poll_s = time.monotonic()
                if last_poll_s > deadline_s:
                    raise Egp3dError("The window did not finish a timed job. Run it again on an idle machine.")
        return longest_stall_s

    return run_steps


@contextmanager
def create_window_jobs(workload: Workload) -> Iterator[dict[str, BenchmarkJob]]:
    """Yield jobs that must run in order. Each returns the longest stall of the event loop, in seconds."""
    get_application()
    directory = workload.directory
    settings = QSettings(str(directory / "settings.ini"), QSettings.Format.IniFormat)
    settings.setValue("board", BOARD_NAME)
    window = MainWindow(egp3d.load_model, settings)
    live = window.live
    calibration = window.calibration
    alignment_page = calibration.alignment_page
    dataset = window.dataset
    capture_page = dataset.capture_page
    capture_page.burst.setValue(workload.burst)
    recorders: list[Recorder] = []

    def open_source(source: str) -> _Step:
        return _Step(lambda: live.open(source), lambda: live.comparison.result)

    def switch_tab(tab: QWidget) -> _Step:
        return _Step(lambda: window.tabs.setCurrentWidget(tab))

    def is_dataset_ready() -> bool:
        return dataset.controller.ready

    try:
        yield {
            "start-up": _create_job(_Step(window.show, window.isVisible), open_source("demo")),
            "recording": _create_job(
                _Step(
                    lambda: recorders.append(live.pipeline.record(workload.make_output_path(".mcap"))),
                    lambda: recorders[0].get_stats().written >= workload.frames,
                ),
                _Step(lambda: recorders[0].stop(), lambda: recorders[0].get_stats().finished),
            ),
            "replay": _create_job(
                open_source(str(directory / "take.mcap")),
                _Step(
                    is_done=lambda: (last := live.pipeline.get_latest_result()) and last.index >= workload.frames - 2
                ),
            ),
            "upsampling": _create_job(open_source(str(directory / "frame"))),
            "drawing": _create_job(_Step(lambda: [view.grabFramebuffer() for view in live.comparison.views])),
            "saving": _create_job(
                _Step(
                    lambda: live.saver.save(
                        cast(PipelineResult, live.comparison.result), workload.make_output_path(".ply")
                    ),
                    lambda: not live.saver.busy,
                )
            ),
            "eva": _create_job(
                _Step(lambda: window.open_paths([str(directory / "cloud.ply")]), lambda: window.windows[0].pair),
                _Step(lambda: window.windows[0].close()),
            ),
            "alignment": _create_job(switch_tab(calibration), _Step(is_done=lambda: alignment_page.frame)),
            "calibration": _create_job(
                _Step(
                    lambda: live.open("demo"),
                    lambda: alignment_page.frame and alignment_page.frame.infrared is not None,
                ),
                _Step(alignment_page.wizard_button.click, lambda: alignment_page.wizard),
                _Step(
                    lambda: cast(Wizard, alignment_page.wizard).next_button.click(),
                    lambda: alignment_page.wizard and alignment_page.wizard.calibration,
                ),
                _Step(lambda: alignment_page.wizard and alignment_page.wizard.close()),
            ),
            "gallery": _create_job(
                switch_tab(dataset),
                _Step(lambda: dataset.page.set_value(DatasetPage.REVIEW)),
                _Step(lambda: dataset.open(directory / "gallery"), is_dataset_ready),
            ),
            "capture": _create_job(
                _Step(lambda: dataset.page.set_value(DatasetPage.CAPTURE)),
                _Step(lambda: capture_page.name.setText("a")),
                _Step(capture_page.capture_button.click, is_dataset_ready),
            ),
            "export": _create_job(
                _Step(lambda: dataset.open(directory / "set"), is_dataset_ready),
                _Step(lambda: dataset.gallery_page.export_to("pugan", workload.make_output_path()), is_dataset_ready),
            ),
        }
    finally:
        window.close()
