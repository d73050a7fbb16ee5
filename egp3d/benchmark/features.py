"""Each feature's job on a `Workload`, through the library and through the command line."""

import subprocess
import sys
from functools import partial
from typing import NamedTuple

import egp3d
from egp3d.benchmark.workloads import BOARD_NAME, BenchmarkJob, Workload


class Feature(NamedTuple):
    """A job is None if that interface lacks the feature."""

    size: str  # describes the input
    library: BenchmarkJob | None = None
    command: BenchmarkJob | None = None


def build_features(workload: Workload) -> dict[str, Feature]:
    """Load the models and inputs, and return the jobs by feature name."""
    directory = workload.directory
    frame = workload.frame
    live_model = egp3d.load_model("live")
    eva_model = egp3d.load_model("eva")
    upsampled_cloud = live_model.upsample(frame, 4)
    input_cloud = egp3d.read_cloud(directory / "cloud.ply")
    frame_size = f"{frame.rig.depth.width}x{frame.rig.depth.height}"
    recording_size = f"{workload.size.frame_count} frames"

    def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True, check=True)

    def make_command(command_line: str, output_suffix: str | None = None) -> BenchmarkJob:
        """With `output_suffix`, a new output path is appended to `command_line`."""
        arguments = command_line.split()
        if output_suffix is not None:
            arguments.append(str(workload.make_output_path(output_suffix)))
        return partial(run_python, "-m", "egp3d", *arguments)

    def replay_recording() -> int:
        with egp3d.open_camera(directory / "take.mcap") as camera:
            return sum(len(live_model.upsample(recorded_frame, 4)) for recorded_frame in camera)

    def capture_sample() -> object:
        dataset = egp3d.Dataset(workload.make_output_path(), create=True)
        return dataset.add(egp3d.capture_sample(workload.camera, None, workload.burst), "a")

    return {
        "start-up": Feature(
            size="",
            library=partial(run_python, "-c", "import egp3d; egp3d.load_model()"),
            command=make_command("--help"),
        ),
        "upsampling": Feature(
            size=frame_size,
            library=lambda: live_model.upsample(frame, 4),
            command=make_command("upsample frame -o", ".ply"),
        ),
        "drawing": Feature(size=frame_size),
        "saving": Feature(
            size=f"{len(upsampled_cloud):,} points",
            library=lambda: upsampled_cloud.save(workload.make_output_path(".ply")),
        ),
        "eva": Feature(
            size=f"{len(input_cloud):,} points",
            library=lambda: eva_model.upsample(input_cloud, 4),
            command=make_command("upsample cloud.ply -o", ".ply"),
        ),
        "recording": Feature(
            size=recording_size,
            library=lambda: workload.write_recording(workload.make_output_path(".mcap")),
            command=make_command("record take.mcap -o", ".mcap"),
        ),
        "replay": Feature(
            size=recording_size,
            library=replay_recording,
            command=make_command("upsample take.mcap -o", ""),
        ),
        "alignment": Feature(
            size=frame_size,
            library=lambda: egp3d.check_alignment(frame),
            command=make_command("check-alignment frame"),
        ),
        "calibration": Feature(
            size=f"{workload.view_count} views",
            library=lambda: egp3d.calibrate(directory / "views", BOARD_NAME),
            command=make_command(f"calibrate views --board {BOARD_NAME} -o", ".json"),
        ),
        "capture": Feature(
            size=f"burst of {workload.burst}",
            library=capture_sample,
            command=make_command(f"dataset capture --source demo --object a --burst {workload.burst}", ""),
        ),
        "export": Feature(
            size=f"{workload.size.export_sample_count} samples",
            library=lambda: egp3d.export(egp3d.Dataset(directory / "set"), "pugan", workload.make_output_path()),
            command=make_command("dataset export set -o", ""),
        ),
        "gallery": Feature(
            size=f"{workload.size.gallery_sample_count:,} samples",
            library=lambda: egp3d.Dataset(directory / "gallery").entries(),
            command=make_command("dataset list gallery"),
        ),
    }
