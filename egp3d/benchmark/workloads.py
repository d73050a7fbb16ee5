"""Simulated input files for `egp3d bench --all`."""

import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import egp3d
from egp3d.calibration.board import Board
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.demo import DemoCamera
from egp3d.io.mcap_recording import RecordingWriter
from egp3d.simulation import mesh_primitives, mesh_sampling
from egp3d.simulation.calibration_target import FRAMES_PER_POSE
from egp3d.workflows.board_capture import prepare_camera_for_board
from egp3d.workflows.sample_capture import DEFAULT_BURST_FRAMES

BOARD_NAME = "chessboard:8x5:28mm"
BOARD_POSE_COUNT = 16
_DISTINCT_FRAME_COUNT = 10  # a recording cycles through these

BenchmarkJob = Callable[[], object]


class WorkloadSize(NamedTuple):
    """The defaults are the usual size of each feature's input."""

    point_count: int = 30_000
    frame_count: int = 30
    export_sample_count: int = 20
    gallery_sample_count: int = 1000


class Workload:
    """Writes inputs of `scale` times `size` to `directory`: frame, cloud.ply, take.mcap, views, set and gallery."""

    def __init__(self, directory: Path, scale: int = 1, size: WorkloadSize | None = None) -> None:
        self.directory = directory
        self.size = WorkloadSize(*(count * scale for count in size or WorkloadSize()))
        self.frames = self.size.frame_count
        self.burst = DEFAULT_BURST_FRAMES * scale
        self.view_count = BOARD_POSE_COUNT * scale
        self.camera = DemoCamera()
        self._output_numbers = itertools.count(1)

        self.frame = _resize_depth(self.camera.read(), scale**0.5)
        egp3d.write_frame(self.frame, directory / "frame")
        sphere = mesh_primitives.make_sphere(1)
        points, _ = mesh_sampling.sample_surface(sphere, self.size.point_count, np.random.default_rng(0))
        PointCloud(points).save(directory / "cloud.ply")
        self._raw_frames = [self.camera.grab() for _ in range(_DISTINCT_FRAME_COUNT)]
        self.write_recording(directory / "take.mcap")
        self._write_board_views(directory / "views", copy_count=scale)
        self._write_datasets()

    def make_output_path(self, suffix: str = "") -> Path:
        return self.directory / f"out-{next(self._output_numbers)}{suffix}"

    def write_recording(self, path: Path) -> None:
        with RecordingWriter(path, "Demo", simulated=True) as writer:
            for raw_frame in itertools.islice(itertools.cycle(self._raw_frames), self.size.frame_count):
                writer.write(raw_frame)
            writer.finish()

    def _write_board_views(self, directory: Path, copy_count: int) -> None:
        directory.mkdir()
        prepare_camera_for_board(self.camera, Board.parse(BOARD_NAME))
        for pose_index in range(BOARD_POSE_COUNT):
            raw_frame = self.camera.grab()
            self.camera.skip(FRAMES_PER_POSE - 1)
            assert isinstance(raw_frame.color, np.ndarray) and raw_frame.infrared is not None
            images = {"color.jpg": raw_frame.color, "ir.png": raw_frame.infrared, "depth.png": raw_frame.depth // 10}
            for name, image in images.items():
                content = cv2.imencode(Path(name).suffix, image)[1].tobytes()
                for copy_index in range(copy_count):
                    (directory / f"{pose_index}.{copy_index}_{name}").write_bytes(content)

    def _write_datasets(self) -> None:
        """Capture one sample, and fill both datasets with hard links to it."""
        self.camera.show_object("sample", 1)
        sample = egp3d.capture_sample(self.camera)
        for name, count in {"set": self.size.export_sample_count, "gallery": self.size.gallery_sample_count}.items():
            sample_directory = egp3d.Dataset(self.directory / name, create=True).add(sample, "sample").directory
            for copy_index in range(1, count):
                copy_directory = sample_directory.with_name(f"{sample_directory.name}-{copy_index}")
                shutil.copytree(sample_directory, copy_directory, copy_function=os.link)


def _resize_depth(frame: Frame, zoom: float) -> Frame:
    height, width = (round(length * zoom) for length in frame.depth.shape)
    raw_depth = cv2.resize(RawFrame.from_frame(frame).depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    rig = replace(frame.rig, depth=frame.rig.depth.resize(width, height))
    return Frame.from_raw(raw_depth, frame.depth_unit_m or 0, frame.color, rig)
