"""The calibrations that a user has applied to a camera. The camera's own factory values are never written."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from platformdirs import user_data_path

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.io.json_file import read_json
from egp3d.io.rig_file import read_rig, read_rig_evidence, write_rig
from egp3d.utils.filesystem import add_path_to_errors, get_unique_path

logger = logging.getLogger(__name__)

# A calibration without an identity belongs to another camera if it is this far from the factory values.
_MAX_FOCAL_LENGTH_CHANGE = 0.1
_MAX_TRANSLATION_CHANGE_M = 0.03


class CameraMismatchError(InputError):
    """A calibration was made for another camera."""


class ResolvedRig(NamedTuple):
    rig: Rig
    notes: list[str]  # for the user: which calibration is in use, and why


def get_calibration_directory() -> Path:
    """Return the directory that holds every camera's calibrations. `EGP3D_HOME` overrides its parent."""
    return Path(os.environ.get("EGP3D_HOME") or user_data_path("egp3d", appauthor=False)) / "calibrations"


class CalibrationStore:
    """One camera's directory. `applied.json` is in effect, and every rig ever applied is also kept under its date."""

    def __init__(self, source: str) -> None:
        """`source` identifies the camera, as in "realsense:SERIAL"."""
        self.source = source
        self.identity = {"camera": source}  # the entry that names this camera in a calibration file
        self.file = get_calibration_directory() / quote(source.replace(":", "-"), safe="") / "applied.json"
        self.factory: Rig | None = None  # of the latest frame
        self._cache: dict[object, ResolvedRig] = {}

    @property
    def applied(self) -> bool:
        return self.file.exists()

    def resolve_rig(self, factory: Rig) -> ResolvedRig:
        """Return the rig for a frame whose factory calibration is `factory`."""
        self.factory = factory
        try:
            status = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return ResolvedRig(factory, [])
        key = factory, status.st_mtime_ns, status.st_ino
        if key not in self._cache:
            self._cache = {key: self._load_rig(factory)}
        return self._cache[key]

    def apply(self, rig: Rig, evidence: Mapping[str, Any] | None = None) -> None:
        """Use `rig` for this camera from the next frame on, in every process and mode."""
        factory = _check_image_sizes(rig, self.factory)
        archive_path = get_unique_path(self.file.with_name(time.strftime("%Y-%m-%d-%H%M%S.json")))
        extra = {**(evidence or {}), **self.identity, "factory": factory.to_dict()}
        write_rig(rig, archive_path, extra)
        write_rig(rig, self.file, extra, overwrite=True)
        logger.info("Applied a calibration to %s; archived as %s", self.source, archive_path)

    def apply_file(self, path: Path, *, force: bool = False) -> None:
        """Apply the rig in `path`, keeping its detections.

        Raises:
            CameraMismatchError: It was made for another camera, and `force` is false.
        """
        rig = read_rig(path)
        evidence = read_rig_evidence(path)
        factory = _check_image_sizes(rig, self.factory)
        if not force and (reason := self._find_mismatch(rig, evidence, factory)):
            raise CameraMismatchError(f"{path} is for another camera: {reason}.")
        self.apply(rig, evidence)

    def revert(self) -> None:
        """Return to the factory values. The dated copies stay."""
        self.file.unlink(missing_ok=True)

    def get_evidence(self, rig: Rig) -> dict[str, Any]:
        """Return what to export with `rig`: the camera's identity, and the detections if `rig` is the applied one."""
        if rig != self.factory and self.applied and read_rig(self.file) == rig:
            return {**read_rig_evidence(self.file), **self.identity}
        return dict(self.identity)

    def _find_mismatch(self, rig: Rig, evidence: Mapping[str, Any], factory: Rig) -> str:
        """Return why `rig` cannot be this camera's, or ""."""
        if isinstance(camera := evidence.get("camera"), str):
            return "" if camera == self.source else f"it was made for {camera}, and this is {self.source}"
        if isinstance(stored := evidence.get("factory"), Mapping):
            return (
                "" if _has_same_optics(Rig.from_dict(stored), factory) else "its factory values differ from this one's"
            )
        for name, actual, expected in ("depth", rig.depth, factory.depth), ("colour", rig.color, factory.color):
            if abs(actual.fx / expected.fx - 1) > _MAX_FOCAL_LENGTH_CHANGE:
                return f"its {name} focal length is {actual.fx:.0f} px, and this camera's is {expected.fx:.0f} px"
        distance_m = np.linalg.norm((rig.color_from_depth - factory.color_from_depth)[:3, 3])
        if distance_m > _MAX_TRANSLATION_CHANGE_M:
            return f"its translation differs from this camera's by {1000 * distance_m:.0f} mm"
        return ""

    def _load_rig(self, factory: Rig) -> ResolvedRig:
        try:
            with add_path_to_errors(self.file):
                data = read_json(self.file)
                rig = Rig.from_dict(data)
                stored_factory = Rig.from_dict(data.get("factory") or data)
        except InputError as error:
            return ResolvedRig(factory, [f"The factory calibration is in use: the custom one cannot be read. {error}"])
        depth = _adapt_intrinsics_to_mode(rig.depth, stored_factory.depth, factory.depth)
        color = _adapt_intrinsics_to_mode(rig.color, stored_factory.color, factory.color)
        has_same_extrinsics = np.allclose(stored_factory.color_from_depth, factory.color_from_depth, atol=1e-3)
        if depth is None or color is None or not has_same_extrinsics:
            note = "This mode has other optics than the calibrated one, so it uses the factory calibration."
            return ResolvedRig(factory, [note])
        return ResolvedRig(replace(rig, depth=depth, color=color), ["A custom calibration is in use."])


class InMemoryCalibrationStore:
    """The same interface for stored frames, whose files are never changed. It lasts until the source is closed."""

    def __init__(self) -> None:
        self.factory: Rig | None = None
        self.identity: dict[str, str] = {}
        self._applied_rig: Rig | None = None

    @property
    def applied(self) -> bool:
        return self._applied_rig is not None

    def resolve_rig(self, factory: Rig) -> ResolvedRig:
        """Return the applied rig for every frame of its image sizes, even if the stored rig varies between frames."""
        self.factory = factory
        rig = self._applied_rig
        return ResolvedRig(rig if rig and not _describe_size_mismatch(rig, factory) else factory, [])

    def apply(self, rig: Rig, evidence: Mapping[str, Any] | None = None) -> None:
        _check_image_sizes(rig, self.factory)
        self._applied_rig = rig

    def apply_file(self, path: Path, *, force: bool = False) -> None:
        self.apply(read_rig(path))

    def revert(self) -> None:
        self._applied_rig = None

    def get_evidence(self, rig: Rig) -> dict[str, Any]:
        return {}


def _describe_size_mismatch(rig: Rig, factory: Rig) -> str:
    for name, actual, expected in ("depth", rig.depth, factory.depth), ("colour", rig.color, factory.color):
        if (actual.width, actual.height) != (expected.width, expected.height):
            return (
                f"The calibration is for {actual.width}x{actual.height} {name}, but the source gives "
                f"{expected.width}x{expected.height}."
            )
    return ""


def _check_image_sizes(rig: Rig, factory: Rig | None) -> Rig:
    """Return `factory` if it is known and has the image sizes of `rig`."""
    if factory is None:
        raise InputError("The camera has not given a frame yet. Read one, and then apply the calibration.")
    if mismatch := _describe_size_mismatch(rig, factory):
        raise InputError(f"{mismatch} Apply it in the mode that it was made in; other modes then adapt it.")
    return factory


def _has_same_optics(first: Rig, second: Rig) -> bool:
    """Compare two factory rigs, allowing for rounding. Units of one model differ by far more."""
    return bool(
        np.allclose(first.depth.lens_parameters[:4], second.depth.lens_parameters[:4], rtol=0, atol=0.01)
        and np.allclose(first.color.lens_parameters[:4], second.color.lens_parameters[:4], rtol=0, atol=0.01)
        and np.allclose(first.color_from_depth, second.color_from_depth, rtol=0, atol=1e-5)
    )


def _adapt_intrinsics_to_mode(calibrated: Intrinsics, stored: Intrinsics, current: Intrinsics) -> Intrinsics | None:
    """Apply to `calibrated` the crop and scale that turn the `stored` factory intrinsics into the `current` ones.

    Returns None if they differ by more than a crop and a scale.
    """
    if stored == current:
        return calibrated
    stored_distortion, current_distortion = stored.lens_parameters[4:-1], current.lens_parameters[4:-1]
    if stored.lens != current.lens or not np.allclose(stored_distortion, current_distortion, rtol=0.02, atol=1e-3):
        return None
    resized = stored.resize(current.width, current.height)
    # Vendors often scale the principal point without the half-pixel offset.
    if np.allclose(resized.lens_parameters[:4], current.lens_parameters[:4], rtol=0, atol=0.51):
        return calibrated.resize(current.width, current.height)
    scale_x, scale_y = current.fx / stored.fx, current.fy / stored.fy
    return replace(
        calibrated,
        width=current.width,
        height=current.height,
        fx=calibrated.fx * scale_x,
        fy=calibrated.fy * scale_y,
        cx=current.cx + (calibrated.cx - stored.cx) * scale_x,
        cy=current.cy + (calibrated.cy - stored.cy) * scale_y,
    )
