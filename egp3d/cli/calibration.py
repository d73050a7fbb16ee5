"""Commands that check and correct a calibration: `check-alignment`, `board`, `calibrate` and `rig`."""

import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from egp3d.cli.options import JsonOption, ModeOption
from egp3d.cli.output import catch_interrupts, print_notes, print_table, show_progress
from egp3d.errors import InputError

if TYPE_CHECKING:
    from egp3d.calibration.alignment import Alignment
    from egp3d.calibration.result import Calibration
    from egp3d.calibration.view_collector import CollectorStep, ViewCollector
    from egp3d.core.frame import Frame
    from egp3d.core.rig import Rig
    from egp3d.drivers.camera import Camera
    from egp3d.workflows.board_capture import DetectionBackup

_BOARD_HELP = "chessboard:5x7:30mm (inner corners), or charuco:14x9:40mm:30mm:DICT_5X5_250 (squares)."
_RIG_PATH_HELP = "End it in .json, in .yml for OpenCV, or in nothing for a directory of ROS camera_info."
_MAX_CHECKED_FRAMES = 12
_MIN_MESSAGE_INTERVAL_S = 2
_EXIT_CODES = {"aligned": 0, "misaligned": 3, "unknown": 4}
ApplyOption = Annotated[bool, Option("--apply", help="Keep the result for this camera, and use it from now on.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]


def check_alignment(
    source: Annotated[str, Argument(help="A camera, 'demo', a recording, or a directory of frames.")],
    refined_path: Annotated[
        Path | None, Option("--refine", metavar="OUT", help=f"Write a rig with refined extrinsics. {_RIG_PATH_HELP}")
    ] = None,
    apply: ApplyOption = False,
    overlay_path: Annotated[
        Path | None, Option("--picture", metavar="FILE.png", help="Save the depth edges over the colour image.")
    ] = None,
    mode: ModeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the depth-to-colour offset from edges. Exits with 3 if misaligned, and 4 if unknown."""
    from egp3d.calibration import alignment
    from egp3d.drivers.source import open_camera
    from egp3d.io.rig_file import check_rig_path, write_rig

    if apply:
        _check_is_camera(source)
    if refined_path:
        check_rig_path(refined_path, overwrite=False)
    with open_camera(source, mode, isolated=True) as camera:
        frames = dict(camera.sample_frames(_MAX_CHECKED_FRAMES))
        first_frame = next(iter(frames.values()))
        results = {name: alignment.check_alignment(frame) for name, frame in frames.items()}
        _print_alignments(results, as_json)
        if overlay_path:
            _write_overlay(first_frame, overlay_path)
        if refined_path or apply:
            refinement = alignment.propose_refinement(
                frame for frame in frames.values() if frame.rig == first_frame.rig
            )
            print(refinement.message, file=sys.stderr)
            if refinement.rig:
                if refined_path:
                    write_rig(refinement.rig, refined_path, camera.calibration.get_evidence(refinement.rig))
                if apply:
                    camera.calibration.apply(refinement.rig)
                raise Exit
    verdicts: list[str] = [result.verdict for result in results.values() if result.verdict != "unknown"]
    majority_verdict = max(("misaligned", "aligned"), key=verdicts.count) if verdicts else "unknown"
    raise Exit(_EXIT_CODES[majority_verdict])


def board(
    name: Annotated[str, Argument(metavar="BOARD", help=_BOARD_HELP)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.pdf")] = Path("board.pdf"),
    overwrite: OverwriteOption = False,
) -> None:
    """Write a true-to-scale PDF of a calibration board."""
    from egp3d.calibration.board import Board

    paper = Board.parse(name).save_pdf(output, overwrite=overwrite)
    print(f"Wrote {output}. Print it at 100% on {paper}, with a laser printer.")


def calibrate(
    source: Annotated[
        str,
        Argument(metavar="SOURCE", help="A directory of board images, a camera, a recording, or stored detections."),
    ],
    board_name: Annotated[str | None, Option("--board", metavar="NAME", help=_BOARD_HELP)] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help=_RIG_PATH_HELP)] = Path("rig.json"),
    lens: Annotated[str, Option("--lens", metavar="auto|brown|fisheye")] = "auto",
    factory_path: Annotated[
        Path | None, Option("--factory", metavar="FILE", help="A rig to start from, and to compare with.")
    ] = None,
    depth_unit_m: Annotated[
        float, Option("--depth-unit", min=1e-7, max=0.1, metavar="METRES", help="Of the depth images.")
    ] = 0.001,
    mode: ModeOption = None,
    apply: ApplyOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Calibrate both cameras' intrinsics, the extrinsics and the depth bias from views of a board."""
    from egp3d.calibration import offline, solver
    from egp3d.calibration.view_collector import ViewCollector
    from egp3d.drivers.source import SourceKind, open_camera, parse_source
    from egp3d.io.rig_file import check_rig_path, read_rig, read_rig_evidence, write_rig
    from egp3d.workflows.board_capture import DetectionBackup

    lens = lens.strip().lower()
    solver.check_lens_option(lens)
    holds_detections = check_rig_path(output, overwrite) == ".json"
    factory = read_rig(factory_path) if factory_path else None
    if apply:
        _check_is_camera(source)
    if parse_source(source) in (SourceKind.DEMO, SourceKind.DEVICE, SourceKind.RECORDING):
        if board_name is None:
            raise InputError(f"Which board will you show? Add --board {_BOARD_HELP}")
        collector = ViewCollector(board_name)
        backup = DetectionBackup(output)
        try:
            with open_camera(source, mode, isolated=True) as camera:
                _collect_views(camera, collector, factory, backup)
                result = collector.solve(factory or camera.calibration.factory, lens)
                write_rig(result.rig, output, {**result.evidence(), **camera.calibration.identity}, overwrite=overwrite)
                if holds_detections:
                    backup.remove()
                if apply:
                    camera.calibration.apply(result.rig, result.evidence())
        finally:
            if backup.path:
                print(f"The detections are in {backup.path}. `egp3d calibrate` solves from that file.", file=sys.stderr)
    else:
        with show_progress("Calibrating", None) as progress:
            result = offline.calibrate(
                source, board_name, lens=lens, factory=factory, depth_unit_m=depth_unit_m, progress=progress
            )
        stored_evidence = read_rig_evidence(source) if Path(source).is_file() else {}
        write_rig(result.rig, output, {**stored_evidence, **result.evidence()}, overwrite=overwrite)
    _print_calibration(result)
    print(f"Wrote {output}, and applied it" if apply else f"Wrote {output}")


def rig(
    source: Annotated[str, Argument(help="A camera, stored frames, or a calibration's file or directory.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=f"Export. {_RIG_PATH_HELP}")] = None,
    apply_path: Annotated[
        Path | None, Option("--apply", metavar="FILE", help="Use this calibration for the camera from now on.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Apply it even if it was made for another camera.")] = False,
    revert: Annotated[bool, Option("--revert", help="Return to the camera's factory calibration.")] = False,
    mode: ModeOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Show, convert, apply or revert a calibration."""
    from egp3d.drivers.source import SourceKind, open_camera, parse_source
    from egp3d.io.calibration_store import CameraMismatchError
    from egp3d.io.rig_file import check_rig_path, is_rig_path, read_rig, read_rig_evidence, write_rig

    if apply_path and revert:
        raise InputError("Give either --apply or --revert.")
    if apply_path or revert:
        _check_is_camera(source)
    if output:
        check_rig_path(output, overwrite)
    if parse_source(source) is not SourceKind.RECORDING and is_rig_path(Path(source)):
        current = read_rig(source)
        evidence = read_rig_evidence(source)
    else:
        with open_camera(source, mode, isolated=True) as camera:
            current = camera.grab().rig
            if apply_path:
                try:
                    camera.calibration.apply_file(apply_path, force=force)
                except CameraMismatchError as error:
                    raise InputError(f"{error} Add --force to apply it anyway.") from error
            elif revert:
                camera.calibration.revert()
            if apply_path or revert:
                current = camera.grab().rig
            evidence = camera.calibration.get_evidence(current)
            print_notes(camera.notes)
    if output:
        write_rig(current, output, evidence, overwrite=overwrite)
    print(f"Wrote {output}" if output else json.dumps(current.to_dict(), indent=1))


def _check_is_camera(source: str) -> None:
    from egp3d.drivers.source import parse_source

    if not parse_source(source).is_live:
        raise InputError(
            f"{source} is not a camera, so nothing can be applied to it. Write a file, and give it as --rig."
        )


def _print_alignments(results: Mapping[str, "Alignment"], as_json: bool) -> None:
    if as_json:
        rows = [{"frame": name, **result.to_dict()} for name, result in results.items()]
        print(json.dumps({"rows": rows}, indent=1))
        return
    for name, result in results.items():
        print(f"{name}: {result.verdict}. {result.message}")


def _write_overlay(frame: "Frame", path: Path) -> None:
    from PIL import Image

    from egp3d.utils.filesystem import write_atomically
    from egp3d.visualization.alignment_overlay import render_alignment_overlay

    with write_atomically(path) as temporary_path:
        Image.fromarray(render_alignment_overlay(frame, "outlines")).save(temporary_path, "PNG")


def _collect_views(
    camera: "Camera", collector: "ViewCollector", factory: "Rig | None", backup: "DetectionBackup"
) -> None:
    """Run `collector` until its coverage is complete or Ctrl+C is pressed, saving each accepted view in `backup`."""
    from egp3d.calibration.coverage import TARGET_VIEWS
    from egp3d.calibration.solver import get_image_sizes
    from egp3d.workflows.board_capture import run_collector

    last_message = ""
    last_message_time = 0.0

    def handle_step(step: "CollectorStep") -> bool:
        nonlocal last_message, last_message_time
        initial = factory or camera.calibration.factory or step.frame.rig
        sizes = get_image_sizes(step.frame.rig)
        if get_image_sizes(initial) != sizes:
            raise InputError(f"--factory is for {get_image_sizes(initial)}, but the camera gives {sizes}.")
        if step.accepted:
            backup.save(collector, {"factory": initial.to_dict(), **camera.calibration.identity})
        is_due = time.monotonic() > last_message_time + _MIN_MESSAGE_INTERVAL_S
        if step.accepted or (is_due and step.message != last_message):
            last_message = step.message
            last_message_time = time.monotonic()
            print(f"{step.coverage.view_count}/{TARGET_VIEWS} views. {step.message}", file=sys.stderr)
        return interrupted.is_set()

    print("Collecting views. Ctrl+C solves with those so far.", file=sys.stderr)
    with catch_interrupts() as interrupted:
        run_collector(collector, camera, handle_step)


def _print_calibration(result: "Calibration") -> None:
    from egp3d.calibration.result import PARAMETER_COLUMNS

    columns = [name.lower() for name in PARAMETER_COLUMNS]
    rows = [dict[str, object](zip(columns, each.format_cells(), strict=True)) for each in result.parameters]
    caption = f"{result.rig.depth.lens.title()} depth lens, {result.rig.color.lens.title()} colour lens."
    print_table(caption, rows, as_json=False)
    for name, reason in result.rejected.items():
        print(f"Rejected {name}: {reason}")
    print(*result.summary(), sep="\n")
