"""The result of a board calibration, with the detections that support it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from egp3d.calibration.board import Board
from egp3d.calibration.bundle_adjustment import BundleResult
from egp3d.calibration.depth_bias import DepthBias
from egp3d.calibration.views import BoardView
from egp3d.core.rig import Rig
from egp3d.geometry.transforms import to_pose_vector
from egp3d.io.rig_file import write_rig
from egp3d.utils.arrays import Array

_DISTORTION_TERM_NAMES = {"brown": ("k1", "k2", "p1", "p2", "k3"), "fisheye": ("k1", "k2", "k3", "k4")}
PARAMETER_COLUMNS = ("Parameter", "Value", "Uncertainty", "Factory")


class ParameterEstimate(NamedTuple):
    name: str
    value: float
    standard_deviation: float  # assumes independent corner errors, so it is a lower bound
    unit: str  # "" for a distortion term
    factory_value: float | None

    def format_cells(self) -> tuple[str, str, str, str]:
        """Return the text under each of `PARAMETER_COLUMNS`."""
        decimals = 3 if self.unit else 5
        return (
            self.name,
            f"{self.value:.{decimals}f} {self.unit}".rstrip(),
            f"\N{PLUS-MINUS SIGN}{self.standard_deviation:.{decimals}f}",
            "-" if self.factory_value is None else f"{self.factory_value:.{decimals}f} {self.unit}".rstrip(),
        )


def list_parameters(fit: BundleResult, factory: Rig | None) -> list[ParameterEstimate]:
    """Return the fitted intrinsics, distortion terms and extrinsics of a stereo fit, beside their factory values."""
    parameters = []
    deviations = iter(fit.standard_deviations.tolist())

    def add_parameter(name: str, value: float, factory_value: float | None, unit: str = "", scale: float = 1) -> None:
        factory_value = None if factory_value is None else float(factory_value * scale)
        parameters.append(ParameterEstimate(name, float(value * scale), next(deviations) * scale, unit, factory_value))

    factory_cameras = (factory.depth, factory.color) if factory else (None, None)
    for title, camera, reference in zip(("Depth", "Colour"), fit.estimate.cameras, factory_cameras, strict=True):
        for name in ("fx", "fy", "cx", "cy"):
            add_parameter(f"{title} {name}", getattr(camera, name), getattr(reference, name, None), "px")
        # Terms of different lens models are not comparable.
        factory_terms = [*reference.distortion, *[0.0] * 5] if reference and reference.lens == camera.lens else None
        for index, name in enumerate(_DISTORTION_TERM_NAMES[camera.lens]):
            add_parameter(f"{title} {name}", camera.distortion[index], factory_terms[index] if factory_terms else None)
    factory_pose = to_pose_vector(factory.color_from_depth).tolist() if factory else [None] * 6
    for index, value in enumerate(fit.estimate.extrinsics):
        title, unit, scale = ("Rotation", "deg", 180 / np.pi) if index < 3 else ("Translation", "mm", 1000)
        add_parameter(f"{title} {'xyz'[index % 3]}", value, factory_pose[index], unit, scale)
    return parameters


@dataclass(frozen=True, eq=False)
class Calibration:
    """A calibrated rig and its statistics.

    `held_out_px` and `factory_px` are medians over views of the RMS reprojection error in colour pixels, with the
    board's pose estimated from the infrared image alone.
    """

    rig: Rig
    board: Board
    views: Sequence[BoardView]  # every view with the board detected in both images
    rejected: Mapping[str, str]  # view name to reason
    held_out_px: float  # each view is scored by a calibration fitted without it
    factory: Rig | None
    factory_px: float | None
    infrared_residuals: Array  # (N, 2) in pixels, of the inlier corners
    color_residuals: Array
    outlier_corner_count: int
    parameters: Sequence[ParameterEstimate]
    covered_fraction: float  # of the infrared image
    bias: DepthBias | None

    @property
    def used_view_count(self) -> int:
        return sum(view.name not in self.rejected for view in self.views)

    def summary(self) -> list[str]:
        """Return the report as lines of text, the reprojection error first."""
        error = f"Reprojection error (held-out): {self.held_out_px:.2f} colour px."
        if self.factory_px is not None:
            error += f" The factory calibration gives {self.factory_px:.2f} px."
        fit = (
            f"Fitted to {self.used_view_count} views, without {self.outlier_corner_count} outlier corners: "
            f"RMS {_compute_rms(self.infrared_residuals):.2f} px in infrared, "
            f"{_compute_rms(self.color_residuals):.2f} px in colour."
        )
        coverage = f"The board covered {self.covered_fraction:.0%} of the infrared image."
        if self.covered_fraction < 0.5:
            coverage += " The intrinsics are uncertain outside that region."
        return [error, fit, coverage, *self._describe_depth_bias()]

    def _describe_depth_bias(self) -> list[str]:
        bias = self.bias
        if bias is None:
            return ["Too few views have depth on the board, so depth is not corrected."]
        lines = [
            f"Depth bias: {1000 * bias.bias_m:+.1f} mm at {bias.distance_m:.2f} m, corrected by a scale of "
            f"{bias.scale:.4f} and an offset of {1000 * bias.offset_m:+.1f} mm. "
            f"Views then scatter by {1000 * bias.scatter_m:.1f} mm."
        ]
        if bias.dark_offset_m is not None:
            direction = "farther" if bias.dark_offset_m >= 0 else "nearer"
            lines.append(
                f"Black squares read {1000 * abs(bias.dark_offset_m):.1f} mm {direction} than white ones. "
                "The correction is fitted to the white ones."
            )
        return lines

    def evidence(self) -> dict[str, Any]:
        """Return the entries stored beside the rig in rig.json, from which `calibrate` can solve again."""
        entries = {
            "board": str(self.board),
            "summary": self.summary(),
            "rejected": [{"name": name, "reason": reason} for name, reason in self.rejected.items()],
            "views": [view.to_dict() for view in self.views],
        }
        return {**entries, "factory": self.factory.to_dict()} if self.factory else entries

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rig in the format that `path` selects. Only .json also holds the detections."""
        write_rig(self.rig, path, self.evidence(), overwrite=overwrite)


def _compute_rms(residuals: Array) -> float:
    return float(np.sqrt((residuals**2).sum(1).mean()))
