"""Checking the depth-to-colour alignment from scene edges, and refining the extrinsics. Neither needs a board."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from egp3d.calibration.edge_fit import EdgeFit, EdgeFitError, fit_edges
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.geometry.transforms import get_rotation_vector
from egp3d.utils.arrays import Array

MAX_FRAMES = 200
_STANDARD_ERRORS_IN_TOLERANCE = 2.5
_MIN_SUPPORT = 0.45  # an arbitrary position scores about 0.25
# In units of the sensor's resolution limit:
_MAX_STANDARD_ERROR = 2.0  # for any figure
_MAX_ALIGNED_TOLERANCE = 2.5  # for the verdict "aligned"
_DIRECTIONS = ("right", "down and right", "down", "down and left", "left", "up and left", "up", "up and right")
_SCENE_HINT = "Show several matte objects with sharp edges, in front of a background of another colour."

type Cause = Literal["rotation", "translation", "rotation and translation", "rotation or translation", ""]


@dataclass(frozen=True)
class Alignment:
    """The offset from the projected depth edges to their colour edges. Numbers are NaN if the verdict is unknown."""

    verdict: Literal["aligned", "misaligned", "unknown"]
    message: str
    offset_px: float = math.nan  # RMS, in colour pixels
    offset_mm: float = math.nan  # RMS, at the edges' own depth
    shift_px: tuple[float, float] = (math.nan, math.nan)  # mean, to the right and down
    direction: str = ""
    tolerance_px: float = math.nan  # the offset that this measurement cannot tell from zero
    support: float = math.nan  # fraction of depth edge points on a colour edge, once the offset is removed
    cause: Cause = ""  # which part of the extrinsics is wrong, if misaligned

    def to_dict(self) -> dict[str, object]:
        """Return a row of `check-alignment --json`, with None for NaN."""
        is_measured = self.verdict != "unknown"
        return {
            "verdict": self.verdict,
            "message": self.message,
            "offset_px": self.offset_px if is_measured else None,
            "offset_mm": self.offset_mm if is_measured else None,
            "shift_px": list(self.shift_px) if is_measured else [None, None],
            "direction": self.direction,
            "tolerance_px": self.tolerance_px if is_measured else None,
            "support": self.support if is_measured else None,
            "cause": self.cause,
        }


@dataclass(frozen=True)
class Refinement:
    rig: Rig | None  # None unless it improves the agreement of held-out edges
    message: str


def check_alignment(frame: Frame) -> Alignment:
    """Measure how far the colour image's edges lie from the depth edges that the frame's rig projects onto it."""
    try:
        fit = _fit_reliably([frame])
    except EdgeFitError as error:
        return Alignment("unknown", f"Cannot tell. {error}")
    resolution_px = _get_resolution_px(frame.rig)
    tolerance_px = math.hypot(resolution_px, _STANDARD_ERRORS_IN_TOLERANCE * fit.standard_error_px)
    is_misaligned = fit.offset_px > tolerance_px
    if is_misaligned and not fit.improves:
        return Alignment("unknown", f"Cannot tell. The edges disagree on the offset. {_SCENE_HINT}")
    if not is_misaligned and fit.unconstrained_direction is not None:
        return Alignment("unknown", f"Cannot tell. {_describe_unconstrained(fit.unconstrained_direction)}")
    if not is_misaligned and tolerance_px > _MAX_ALIGNED_TOLERANCE * resolution_px:
        return Alignment(
            "unknown",
            f"Cannot tell. These edges would hide an offset of up to {tolerance_px:.1f} px, and {fit.support:.0%} "
            f"of their points agree. {_SCENE_HINT}",
        )

    dx, dy = fit.displacements.mean(0).tolist()
    offsets_m = np.hypot(*fit.displacements.T) * fit.depths_m / frame.rig.color.fx
    offset_mm = 1000 * float(np.sqrt(np.mean(offsets_m**2)))
    sentences = [
        f"Depth-to-colour offset: dx {dx:+z.1f}, dy {dy:+z.1f} px; RMS {fit.offset_px:.1f} px ({offset_mm:.1f} mm), "
        f"{'over' if is_misaligned else 'within'} the tolerance of {tolerance_px:.1f} px."
    ]
    cause: Cause = ""
    if is_misaligned:
        cause = _identify_cause(fit, frame.rig, tolerance_px)
        sentences.append(_describe_cause(cause, fit.rig, frame.rig))
    else:
        sentences.append(f"{fit.support:.0%} of edge points agree.")
    if fit.unconstrained_direction is not None:
        sentences.append(_describe_unconstrained(fit.unconstrained_direction))
    return Alignment(
        verdict="misaligned" if is_misaligned else "aligned",
        message=" ".join(sentences),
        offset_px=fit.offset_px,
        offset_mm=offset_mm,
        shift_px=(dx, dy),
        direction=_name_direction(dx, dy, fit.offset_px),
        tolerance_px=tolerance_px,
        support=fit.support,
        cause=cause,
    )


def propose_refinement(frames: Frame | Iterable[Frame]) -> Refinement:
    """Like `refine_extrinsics`, with a message that explains the result."""
    frames = _collect_frames(frames)
    try:
        fit = _fit_reliably(frames)
    except EdgeFitError as error:
        return Refinement(None, str(error))
    rig = None
    message = "No other extrinsics fit held-out edges better. Nothing to change."
    if fit.improves and fit.offset_px > fit.standard_error_px:
        rig = fit.rig
        message = (
            f"The new extrinsics move colour by {fit.offset_px:.1f} \N{PLUS-MINUS SIGN} {fit.standard_error_px:.1f} "
            f"px. Held-out edge points on a colour edge go from {fit.initial_support:.0%} to {fit.support:.0%}."
        )
    if fit.unconstrained_direction is not None:
        message += f" {_describe_unconstrained(fit.unconstrained_direction)}"
    return Refinement(rig, message)


def refine_extrinsics(frames: Frame | Iterable[Frame]) -> Rig:
    """Return the frames' rig with extrinsics fitted to their edges, or unchanged if held-out edges do not improve."""
    frames = _collect_frames(frames)
    return propose_refinement(frames).rig or frames[0].rig


def _get_resolution_px(rig: Rig) -> float:
    """Return how precisely a sensor locates an edge, in colour pixels. This error does not average out."""
    return max(2.0, 0.8 * rig.color.fx / rig.depth.fx)


def _fit_reliably(frames: list[Frame]) -> EdgeFit:
    """Like `fit_edges`, but also raise `EdgeFitError` for a fit with little support or a large standard error."""
    fit = fit_edges(frames)
    if fit.support < _MIN_SUPPORT:
        raise EdgeFitError(
            f"Only {fit.support:.0%} of the depth edge points match a colour edge; the check needs "
            f"{_MIN_SUPPORT:.0%}. {_SCENE_HINT}"
        )
    if fit.standard_error_px > _MAX_STANDARD_ERROR * _get_resolution_px(frames[0].rig):
        raise EdgeFitError(f"The edges disagree on the offset by {fit.standard_error_px:.1f} px. {_SCENE_HINT}")
    return fit


def _identify_cause(fit: EdgeFit, rig: Rig, tolerance_px: float) -> Cause:
    """A wrong rotation displaces all depths equally, and a wrong translation displaces near points more."""
    min_parallax_px = max(0.5 * _get_resolution_px(rig), 1.5 * fit.standard_error_px)
    if fit.parallax_px > min_parallax_px:
        rotation_px = np.linalg.norm(get_rotation_vector(_compute_pose_change(fit.rig, rig))) * rig.color.fx
        is_rotated = rotation_px > max(tolerance_px, 0.35 * fit.offset_px)
        return "rotation and translation" if is_rotated else "translation"
    inverse_depths = 1 / fit.depths_m
    parallax_if_translated_px = fit.offset_px * inverse_depths.std() / inverse_depths.mean()
    return "rotation" if parallax_if_translated_px > 1.5 * min_parallax_px else "rotation or translation"


def _compute_pose_change(refined: Rig, original: Rig) -> Array:
    return np.asarray(refined.color_from_depth @ np.linalg.inv(original.color_from_depth))


def _describe_cause(cause: Cause, refined: Rig, original: Rig) -> str:
    if cause == "rotation or translation":
        return "To tell a wrong rotation from a wrong translation, show objects both near and far."
    change = _compute_pose_change(refined, original)
    degrees = np.degrees(np.linalg.norm(get_rotation_vector(change)))
    millimeters = 1000 * np.linalg.norm(change[:3, 3])
    if cause == "rotation":
        return f"The rotation is wrong, by about {degrees:.2f} degrees."
    if cause == "translation":
        return f"The offset varies with distance: the translation is wrong, by about {millimeters:.0f} mm."
    return f"The rotation is wrong by about {degrees:.2f} degrees, and the translation by about {millimeters:.0f} mm."


def _describe_unconstrained(direction: Array) -> str:
    """`direction` is a unit vector along the edges, in colour image coordinates."""
    x, y = np.abs(direction)
    name, other = ("vertical", "horizontal") if y > x else ("horizontal", "vertical")
    if min(x, y) > math.sin(math.radians(25)):
        return "The edges all follow one diagonal, so an offset along it is unconstrained. Add edges that cross it."
    return f"The edges are all {name}, so a {name} offset is unconstrained. Add an object with {other} edges."


def _name_direction(dx: float, dy: float, offset_px: float) -> str:
    if math.hypot(dx, dy) < 0.5 * offset_px:
        return "turned or scaled"
    return _DIRECTIONS[round(math.atan2(dy, dx) / (math.pi / 4)) % 8]


def _collect_frames(frames: Frame | Iterable[Frame]) -> list[Frame]:
    """Return from 1 to `MAX_FRAMES` frames as a list, checking that they share a rig."""
    collected: list[Frame] = []
    for frame in [frames] if isinstance(frames, Frame) else frames:
        collected.append(frame)
        if len(collected) > MAX_FRAMES:
            raise InputError(f"There are over {MAX_FRAMES} frames. Give a few that show different scenes.")
        if frame.rig != collected[0].rig:
            raise InputError(
                f"Frame {len(collected)} has another rig than the first. Give frames from one camera and mode."
            )
    if not collected:
        raise InputError("There are no frames. Give at least one.")
    return collected
