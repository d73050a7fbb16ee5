"""Collecting board views from a camera, whose settings are changed for that and restored afterwards."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from egp3d.calibration.board import Board
from egp3d.calibration.view_collector import MAX_COLLECTED_VIEWS, CollectorStep, ViewCollector
from egp3d.core.frame import Frame
from egp3d.drivers.demo import DemoCamera
from egp3d.drivers.device_camera import DeviceCamera
from egp3d.errors import WriteError
from egp3d.io.calibration_store import get_calibration_directory
from egp3d.io.rig_file import format_rig_json
from egp3d.utils.filesystem import get_unique_path, write_atomically

logger = logging.getLogger(__name__)

_DEMO_SQUARE_PX = 64

type StepCallback = Callable[[CollectorStep], object]  # a true result stops the collection


class DetectionBackup:
    """A file of the views collected so far, from which `calibrate` can solve if the run fails or is killed."""

    def __init__(self, output_path: Path) -> None:
        """The file is beside `output_path`, or in the user's calibration directory if that cannot be written."""
        self.path: Path | None = None
        name = f"{output_path.stem}-detections.json"
        self._candidates = [
            get_unique_path(parent / name) for parent in (output_path.parent, get_calibration_directory())
        ]

    def save(self, collector: ViewCollector, extra: Mapping[str, Any]) -> None:
        """Write the collector's views with `extra`, which must have the "factory" rig. A failure is only logged."""
        entries = {"board": str(collector.board), "views": [view.to_dict() for view in collector.views], **extra}
        for path in self._candidates:
            try:
                with write_atomically(path, overwrite=path == self.path) as temporary_path:
                    temporary_path.write_text(format_rig_json(entries), encoding="utf-8")
            except WriteError as error:
                logger.warning("Cannot back up the detections: %s", error)
            else:
                self.path = path
                return

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
            self.path = None


def collect_views(
    frames: Iterable[Frame], board: str | Board, progress: StepCallback = lambda step: None
) -> ViewCollector:
    """Collect views from a camera or other frames until coverage is complete, they end, or `progress` returns True."""
    collector = ViewCollector(board)
    run_collector(collector, frames, progress)
    return collector


def run_collector(collector: ViewCollector, frames: Iterable[Frame], progress: StepCallback) -> None:
    """Like `collect_views`, but the caller owns `collector` and so keeps its views if the camera fails."""
    restore_camera = prepare_camera_for_board(frames, collector.board)
    try:
        for frame in frames:
            stop_requested = progress(collector.process_frame(frame))
            if stop_requested or collector.coverage.complete or len(collector.views) == MAX_COLLECTED_VIEWS:
                break
    finally:
        restore_camera()


def prepare_camera_for_board(camera: object, board: Board) -> Callable[[], None]:
    """Switch off a pattern projector, or make the demo camera show `board`. Return a function that undoes it."""
    if isinstance(camera, DeviceCamera):
        emitter = camera.controls().get("emitter")
        if emitter and emitter.projects_pattern and emitter.value:
            camera.set_control("emitter", 0)
            return lambda: camera.set_control("emitter", emitter.value)
    if isinstance(camera, DemoCamera):
        camera.show_board(board.render_pattern(_DEMO_SQUARE_PX), board.square_m / _DEMO_SQUARE_PX)
        return camera.show_table
    return lambda: None
