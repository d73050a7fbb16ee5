"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

import egp3d
from egp3d.cli import bench, calibration, cameras, dataset, evaluate, quality, scan, train, upsample, view
from egp3d.cli.log_config import log_to_stderr
from egp3d.errors import format_error

logger = logging.getLogger(__name__)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("view")(view.view)
app.command("upsample")(upsample.upsample)
app.command("scan")(scan.scan)
app.command("devices")(cameras.devices)
app.command("record")(cameras.record)
app.command("check-alignment")(calibration.check_alignment)
app.command("quality")(quality.quality)
app.command("board")(calibration.board)
app.command("calibrate")(calibration.calibrate)
app.command("rig")(calibration.rig)
app.command("train")(train.train)
app.command("render")(train.render)
app.command("evaluate")(evaluate.evaluate)
app.command("bench")(bench.bench)
app.add_typer(dataset.app, name="dataset")


@app.callback(invoke_without_command=True)
def _run_root_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log details. Valid with every command.")] = False,
) -> None:
    """Super-resolve the point clouds of RGB-D cameras. Without a command, open the window."""
    if version:
        print(f"egp3d {egp3d.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        view.view()


def main(arguments: list[str] | None = None) -> int:
    """Run a command. Any failure is one line on standard error; EGP3D_DEBUG=1 shows its traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)  # skips the final garbage collection, which is a tenth of a short command's time
    # Handled here, so that the option may come before or after the command's name.
    with log_to_stderr(verbose="--verbose" in arguments):
        logger.info("egp3d %s on Python %s, arguments %s", egp3d.__version__, sys.version.split()[0], arguments)
        return _run_command([argument for argument in arguments if argument != "--verbose"])


def _run_command(arguments: list[str]) -> int:
    try:
        return int(app(arguments, prog_name="egp3d", standalone_mode=False) or 0)
    except typer.TyperException as error:
        message = f"{' '.join(error.format_message().split())} See `egp3d --help`."
        exit_code = 2
    except typer.Abort:
        message = "Interrupted."
        exit_code = 130
    except Exception as error:
        if os.environ.get("EGP3D_DEBUG"):
            raise
        logger.debug("The command failed", exc_info=error)
        message = format_error(error)
        exit_code = 1
    print(f"egp3d: {message}", file=sys.stderr)
    return exit_code
