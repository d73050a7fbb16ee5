"""Starting the application."""

import ctypes
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from egp3d.app.numba_warmup import start_numba_warmup
from egp3d.drivers.camera import Camera
from egp3d.errors import Egp3dError
from egp3d.models.registry import load_grid_model, select_default_model

LINUX_PACKAGES = Path(__file__).with_name("debian-packages.txt")
STILL_FRAME_MODEL = "large"


def run_application(
    source: str | Camera | None,
    model: str | None = None,
    device: str | None = None,
    rate: int | None = None,
    mode: str | None = None,
) -> int:
    """Show the window until it is closed, and return the exit code.

    Without `source`, it opens the one last used. Without `model`, the device decides the default model.
    """
    check_desktop()
    load_model = start_numba_warmup(lambda: load_grid_model(model or select_default_model(device), device))
    from PySide6.QtCore import QTimer

    from egp3d.app.main_window import MainWindow
    from egp3d.app.theme import get_application

    app = get_application()
    window = MainWindow(load_model, rate=rate, device=device, still_model=None if model else STILL_FRAME_MODEL)
    if model:
        window.live.select_model(None)  # the option overrides the remembered choice
    window.show()
    signal.signal(signal.SIGINT, lambda *_: window.close())
    QTimer.singleShot(0, lambda: window.start(source, mode))
    exit_code = app.exec()
    if not window.stopped_cleanly:
        os._exit(exit_code)  # a thread is stuck in native code, which a normal exit would crash
    return exit_code


def check_desktop() -> None:
    """Raise `Egp3dError` if there is no display or Qt misses a system library. Qt itself would abort."""
    if sys.platform != "linux" or os.environ.get("QT_QPA_PLATFORM", "xcb") != "xcb":
        return
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise Egp3dError("There is no display for the window. Run it on a desktop, or use `egp3d upsample`.")
    qt_spec = find_spec("PySide6")
    for plugin in (
        Path(qt_spec.origin).parent.glob("Qt/plugins/platforms/libqxcb.so") if qt_spec and qt_spec.origin else ()
    ):
        try:
            ctypes.CDLL(str(plugin))
        except OSError as error:
            packages = " ".join(LINUX_PACKAGES.read_text().split())
            missing_library = str(error).partition(":")[0]
            raise Egp3dError(
                f"Qt needs {missing_library}. On Debian or Ubuntu, run: sudo apt-get install {packages}"
            ) from error
