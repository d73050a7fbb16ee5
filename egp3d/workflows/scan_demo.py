"""Switching the demo camera to its scanning scenes."""

from typing import TYPE_CHECKING

from egp3d.drivers.camera import Camera

if TYPE_CHECKING:
    from egp3d.drivers.demo import DemoCamera


def set_demo_scan(camera: Camera, motion: str | None) -> None:
    """Have a demo camera show a scan with that `motion`, or its usual scene for None. Other cameras are unchanged."""
    if demo := _as_demo_camera(camera):
        if motion is not None:
            demo.show_scan(motion)
        elif demo.scan_motion:
            demo.show_table()


def start_demo_scan(camera: Camera) -> int | None:
    """Have a demo camera circle its object, unless it shows a scan already, and return the frame count of one turn."""
    if not (demo := _as_demo_camera(camera)):
        return None
    from egp3d.drivers.demo import FRAMES_PER_TURN

    if not demo.scan_motion:
        demo.show_scan()
    return FRAMES_PER_TURN


def _as_demo_camera(camera: Camera) -> "DemoCamera | None":
    if not camera.simulated:
        return None
    from egp3d.drivers.demo import DemoCamera  # imports the renderer

    return camera if isinstance(camera, DemoCamera) else None
