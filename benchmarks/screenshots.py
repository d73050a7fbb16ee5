"""Regenerate docs/images/, and save the window's untouched first view of each real capture.

xvfb-run -a -s "-screen 0 1600x1000x24" python benchmarks/screenshots.py DATA_DIRECTORY --output first-views

DATA_DIRECTORY/captures holds one frame directory per capture. The documentation's images show azure-kinect-mug, an
Azure Kinect frame from the test data of pyk4a (github.com/etiennedub/pyk4a, MIT licence).
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PySide6.QtCore import QSettings

import egp3d
from egp3d.app.launch import STILL_FRAME_MODEL
from egp3d.app.live.drawing import ViewMode
from egp3d.app.main_window import MainWindow
from egp3d.app.theme import get_application

DOCUMENTED_CAPTURE = "azure-kinect-mug"
IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs/images"
TIMEOUT_S = 600


def wait_until(condition: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"The window did not finish drawing in {TIMEOUT_S} s.")
        get_application().processEvents()
        time.sleep(0.01)


def wait_for_drawing(window: MainWindow, model_name: str) -> None:
    """Wait until `model_name` is drawn in full, and the alignment check and status line have had time to update."""
    comparison = window.live.comparison

    def is_drawn() -> bool:
        if window.live.banner.isVisible():
            raise RuntimeError(window.live.banner.message.text())
        result = comparison.result
        return result is not None and result.outputs[1].name == model_name and comparison.is_fully_drawn

    wait_until(is_drawn)
    settled_at_s = time.monotonic() + 1
    wait_until(lambda: time.monotonic() > settled_at_s and is_drawn())


@contextmanager
def open_window(model_name: str) -> Iterator[MainWindow]:
    """Yield a window with the default settings and models of a machine without a GPU."""
    get_application()
    with tempfile.TemporaryDirectory() as directory:
        settings = QSettings(str(Path(directory) / "egp3d.ini"), QSettings.Format.IniFormat)
        window = MainWindow(lambda: egp3d.load_model("live", "cpu"), settings, device="cpu", still_model=model_name)
        window.show()
        try:
            yield window
        finally:
            window.close()


def save_documentation_images(window: MainWindow, model_name: str) -> None:
    live = window.live
    live.view_mode.set_value(ViewMode.WIPE)
    wait_for_drawing(window, model_name)
    window.grab().save(str(IMAGE_DIRECTORY / "window.png"))
    live.view_mode.set_value(ViewMode.SIDE_BY_SIDE)

    switches = live.sidebar.isolate_object, live.sidebar.fill_holes
    for switch in switches:
        switch.setChecked(True)
    wait_until(lambda: live.comparison.result and live.comparison.result.options == live.sidebar.options)
    wait_for_drawing(window, model_name)
    live.comparison.grab().save(str(IMAGE_DIRECTORY / "before-after.png"))
    for switch in switches:
        switch.setChecked(False)


def exit_on_error(error_type: type[BaseException], error: BaseException, _: object) -> None:
    """Qt reports an exception in a slot and carries on, which would leave this script waiting."""
    traceback.print_exception(error)
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--output", type=Path, default=Path("first-views"), help="the directory for the first views")
    parser.add_argument("--model", default=STILL_FRAME_MODEL, help="the shipped model to wait for")
    parser.add_argument("--only", default="*", metavar="GLOB", help="the captures to open")
    arguments = parser.parse_args()
    sys.excepthook = exit_on_error
    arguments.output.mkdir(parents=True, exist_ok=True)
    with open_window(arguments.model) as window:
        for capture in sorted((arguments.data_directory / "captures").glob(arguments.only)):
            window.live.open(str(capture))
            wait_until(lambda: window.live.comparison.result)
            window.live.playback.set_paused(True)  # a sequence would play on
            wait_for_drawing(window, arguments.model)
            path = arguments.output / f"{capture.name}.png"
            window.grab().save(str(path))
            print(path, flush=True)
            if capture.name == DOCUMENTED_CAPTURE:
                save_documentation_images(window, arguments.model)


if __name__ == "__main__":
    main()
