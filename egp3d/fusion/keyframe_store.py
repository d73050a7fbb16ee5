"""A scan's directory: its keyframes and poses, each written as it is taken."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.rig import MAX_DEPTH_PIXELS
from egp3d.errors import InputError, WriteError
from egp3d.fusion.segmentation import Subject
from egp3d.io.frame_directory import encode_frame_files, read_frame
from egp3d.io.images import read_image
from egp3d.io.json_file import read_json
from egp3d.utils.arrays import Array, validate_finite
from egp3d.utils.filesystem import add_path_to_errors, write_atomically

FORMAT_VERSION = 1
_FRAME_RECORD = np.dtype([("time_s", "<f8"), ("keyframe", "<i8"), ("keyframe_from_camera", "<f8", (4, 4))])
# Values of a frame record's `keyframe` for frames without a pose.
LOST, UNCONSTRAINED = -1, -2


@dataclass(frozen=True, eq=False)
class Keyframe:
    world_from_camera: Array  # the world is the first keyframe's depth camera
    parent_index: int | None  # the keyframe that it was tracked against
    time_s: float
    depth_m: float  # median, of the subject
    used_surroundings: bool  # the object alone did not determine the pose
    subject: Subject | None  # in the world; None in a scan of a whole scene


def is_scan_directory(path: Path) -> bool:
    return (path / "scan.json").is_file()


class KeyframeStore:
    """Holds poses in memory and images on disk. A keyframe's directory appears whole or not at all."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        with add_path_to_errors(directory / "scan.json"):
            self.metadata = read_json(directory / "scan.json")
        self.is_scene = bool(self.metadata.get("scene"))
        self.keyframes: list[Keyframe] = []
        while (keyframe_directory := self._get_directory(len(self.keyframes))).is_dir():
            with add_path_to_errors(keyframe_directory / "keyframe.json"):
                self.keyframes.append(_parse_keyframe(read_json(keyframe_directory / "keyframe.json")))

    @classmethod
    def create(cls, directory: Path, is_scene: bool, source_name: str, simulated: bool) -> "KeyframeStore":
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
        metadata = {"format": FORMAT_VERSION, "scene": is_scene, "source": source_name, "simulated": simulated}
        with write_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            (temporary_path / "scan.json").write_text(json.dumps(metadata, indent=1))
            (temporary_path / "frames.bin").touch()
        return cls(directory)

    def __len__(self) -> int:
        return len(self.keyframes)

    def add_keyframe(self, keyframe: Keyframe, frame: Frame, mask: Array) -> None:
        metadata = {"format": FORMAT_VERSION, **vars(keyframe)}
        metadata["subject"] = keyframe.subject and keyframe.subject._asdict()
        files = encode_frame_files(frame)
        files["subject.png"] = cv2.imencode(".png", mask.astype(np.uint8) * 255)[1].tobytes()
        files["keyframe.json"] = json.dumps(metadata, default=np.ndarray.tolist).encode()
        with write_atomically(self._get_directory(len(self))) as temporary_path:
            temporary_path.mkdir()
            for name, content in files.items():
                (temporary_path / name).write_bytes(content)
        self.keyframes.append(keyframe)

    def truncate(self, keyframe_count: int) -> None:
        """Delete the keyframes from index `keyframe_count` on, and the frame records from the first that uses one."""
        records = self.read_frame_records()
        stale_indices = np.flatnonzero(records["keyframe"] >= keyframe_count)
        if len(stale_indices):
            with write_atomically(self.directory / "frames.bin", overwrite=True) as temporary_path:
                records[: stale_indices[0]].tofile(temporary_path)
        while len(self) > keyframe_count:
            self.keyframes.pop()
            shutil.rmtree(self._get_directory(len(self)).rename(self.directory / "keyframes" / ".deleted"))

    def get_poses(self) -> Array:
        """Return the keyframes' (N, 4, 4) world_from_camera, as tracked."""
        return np.array([keyframe.world_from_camera for keyframe in self.keyframes]).reshape(-1, 4, 4)

    def read_frame(self, index: int) -> Frame:
        return read_frame(self._get_directory(index))

    def read_mask(self, index: int) -> Array:
        """Return the subject's pixels, on the grid of the keyframe's `BoardView`."""
        return read_image(self._get_directory(index) / "subject.png", MAX_DEPTH_PIXELS) > 0

    def append_frame_record(self, time_s: float, keyframe_index: int, keyframe_from_camera: Array) -> None:
        path = self.directory / "frames.bin"
        try:
            with path.open("ab") as stream:
                stream.write(np.array((time_s, keyframe_index, keyframe_from_camera), _FRAME_RECORD).tobytes())
        except OSError as error:
            raise WriteError(f"Cannot write {path}: {error.strerror}. Free some disk space.") from error

    def read_frame_records(self) -> Array:
        """Return one record for each frame. A last record that a killed process left incomplete is skipped."""
        with add_path_to_errors(self.directory / "frames.bin"):
            return np.fromfile(self.directory / "frames.bin", _FRAME_RECORD)

    def _get_directory(self, index: int) -> Path:
        return self.directory / "keyframes" / f"{index:06}"


def _parse_keyframe(metadata: dict[str, Any]) -> Keyframe:
    try:
        subject = metadata["subject"]
        if subject is not None:
            plane = subject["support_plane"] and validate_finite("support_plane", subject["support_plane"], 1).reshape(
                4
            )
            subject = Subject(
                validate_finite("center", subject["center"], 1).reshape(3), float(subject["radius_m"]), plane
            )
        return Keyframe(
            validate_finite("world_from_camera", metadata["world_from_camera"], 2).reshape(4, 4),
            metadata["parent_index"] and int(metadata["parent_index"]),
            float(metadata["time_s"]),
            float(metadata["depth_m"]),
            bool(metadata["used_surroundings"]),
            subject,
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"A field is missing or invalid ({error}). Restore the file from a copy.") from error
