"""Commands for real cameras: `devices` and `record`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from egp3d.cli.options import ModeOption
from egp3d.cli.output import catch_interrupts, print_notes, show_progress
from egp3d.errors import InputError

if TYPE_CHECKING:
    from egp3d.drivers.camera import Camera


def devices(
    modes: Annotated[bool, Option("--modes", help="Open each camera, and list its modes and controls.")] = False,
    install: Annotated[
        Literal["orbbec", "okulo"] | None,
        Option("--install", help="Prepare the Python environment of a vendor's SDK. This downloads packages."),
    ] = None,
) -> None:
    """List the cameras, and say which SDKs are installed."""
    from egp3d.drivers.vendors import DRIVERS

    if install:
        _install_sdk(install)
        return
    print("demo  Simulated time-of-flight camera")
    for vendor in DRIVERS:
        _print_vendor(vendor, modes)


def _print_vendor(vendor: str, print_modes: bool) -> None:
    from egp3d.drivers.discovery import find_devices
    from egp3d.drivers.subprocess_driver import DriverProcess
    from egp3d.drivers.vendors import DRIVERS

    sdk = DRIVERS[vendor].sdk
    with closing(DriverProcess(sdk)) as process:
        devices_or_error = find_devices(process, vendor)
        if not isinstance(devices_or_error, list):
            print(f"\n{sdk.vendor}: {devices_or_error}")
            return
        version = process.call("call_function", sdk.get_version)
    if not devices_or_error:
        print(f"\n{sdk.vendor}: {version} is installed, but finds no camera.")
        if sys.platform == "linux":
            print(f"  If one is plugged in, it may need udev rules. {sdk.udev_hint}")
        return
    print(f"\n{sdk.vendor}: {version} is installed.")
    for device in devices_or_error:
        print(f"  {device.source}  {device.name}  {device.link}".rstrip())
        if print_modes:
            _print_modes(device.source)


def _install_sdk(vendor: str) -> None:
    from egp3d.drivers.errors import SdkMissing
    from egp3d.drivers.sdk_environment import PYTHON_VERSION, find_environment_python, install_environment
    from egp3d.drivers.subprocess_driver import DriverProcess
    from egp3d.drivers.vendors import DRIVERS

    sdk = DRIVERS[vendor].sdk
    if find_environment_python(sdk) is None:
        print(f"Installing a Python {PYTHON_VERSION} environment for the {sdk.vendor} SDK...", flush=True)
    print(f"The {sdk.vendor} SDK's environment is ready in {install_environment(sdk)}")
    if vendor == "okulo":  # pyvidu is in no package index, so the user supplies it
        with closing(DriverProcess(sdk)) as process:
            try:
                process.call("call_function", sdk.check_import)
            except SdkMissing as error:
                print(error)


def _print_modes(source: str) -> None:
    from egp3d.drivers.device_camera import DeviceCamera
    from egp3d.drivers.source import open_camera

    with open_camera(source, isolated=True) as camera:
        assert isinstance(camera, DeviceCamera)
        for mode in camera.modes:
            print(f"    {mode} (default)" if mode == camera.mode else f"    {mode}")
        for name, control in camera.controls().items():
            print(f"    {name}={control.value:g}, from {control.low:g} to {control.high:g}")


def record(
    source: Annotated[str, Argument(help="'realsense', 'orbbec', 'okulo', one with :SERIAL, or 'demo'.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new .mcap file.")],
    seconds: Annotated[float | None, Option(min=0.001, metavar="S", help="[default: until Ctrl+C]")] = None,
    frames: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many frames.")] = None,
    mode: ModeOption = None,
    controls: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A control, such as emitter=0.")
    ] = None,
) -> None:
    """Record depth, infrared, colour, timestamps and rig, without loss."""
    from egp3d.drivers.source import open_camera
    from egp3d.pipeline.recorder import record_camera

    with open_camera(source, mode, isolated=True) as camera:
        _set_controls(camera, controls or [])
        first_frame = camera.grab()  # a camera that gives nothing leaves no file
        print_notes(camera.notes)
        with catch_interrupts() as cancel, show_progress("Recording", frames) as update_progress:
            stats = record_camera(
                camera,
                first_frame,
                output,
                max_frame_count=frames,
                duration_s=seconds,
                cancel=cancel,
                report_progress=lambda count, stats: update_progress(count, note=f"{stats.dropped} dropped"),
                report_error=lambda message: print(f"egp3d: {message}", file=sys.stderr),
            )
    noun = "simulated frames" if camera.simulated else "frames"
    print(f"Wrote {stats.written:,} {noun} to {output}; {stats.dropped:,} dropped")


def _set_controls(camera: "Camera", settings: list[str]) -> None:
    from egp3d.drivers.device_camera import DeviceCamera
    from egp3d.utils.arrays import validate_finite

    for setting in settings:
        if not isinstance(camera, DeviceCamera):
            raise InputError(f"{camera.name} has no controls. Leave --set out.")
        name, _, value = setting.partition("=")
        camera.set_control(name.strip().lower(), float(validate_finite(name, value)))
