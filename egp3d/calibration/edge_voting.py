"""A coarse global search for the image motion that moves depth edges onto colour edges."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egp3d.calibration.edge_matching import SEARCH_RADIUS_PX, EdgeSearch
from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array, set_readonly

logger = logging.getLogger(__name__)

MIN_DEPTH_RELIEF = 0.08  # relative standard deviation of inverse depth, below which translation mimics rotation
_MAX_VOTERS = 800
_MAX_PARALLAX_VOTERS = 150
_ROLL_STEP_RADIANS = 0.008
_MAX_ROLL_STEPS = 5
_PARALLAX_STEPS = (-14, -11, -8.5, -6, -4.5, -3, -1.5, 1.5, 3, 4.5, 6, 8.5, 11, 14)  # downscaled pixels
_MIN_ROLL_GAIN = 1.03
_MIN_PARALLAX_GAIN = 1.2
_MIN_PEAK_SEPARATION_PX = 4
_MAX_SECOND_PEAK_RATIO = 0.85
_OFFSETS = np.arange(-SEARCH_RADIUS_PX, SEARCH_RADIUS_PX + 1)
_SHIFTS = np.stack(np.meshgrid(_OFFSETS, _OFFSETS), -1).reshape(-1, 2)  # x and y of each entry of a vote array
_ZERO = set_readonly(np.zeros(2))


class ImageMotion(NamedTuple):
    """A first-order model of how wrong extrinsics displace points in the colour image."""

    shift: Array = _ZERO  # x and y in colour pixels
    roll: float = 0.0  # radians about the principal point
    parallax: Array = _ZERO  # x and y in colour pixels, per standard deviation of inverse depth from its mean


class Vote(NamedTuple):
    motion: ImageMotion
    score: float  # mean agreement of the edge points, from -1 to 1
    is_distinct: bool  # well above chance, and above every other peak that puts the edges elsewhere


class MotionSearch:
    """Votes on the motion of the edges of several frames that share a rig."""

    def __init__(self, searches: Sequence[EdgeSearch], color_camera: Intrinsics) -> None:
        self._searches = searches
        self._downscale = searches[0].downscale
        self._principal_point = np.array([color_camera.cx, color_camera.cy])
        self._normals = np.vstack([search.normals for search in searches])
        inverse_depths = np.concatenate([1 / search.edges.points[:, 2] for search in searches])
        self._inverse_depth_mean = inverse_depths.mean()
        self._inverse_depth_std = max(inverse_depths.std(), 1e-9)

    def compute_displacements(self, search: EdgeSearch, motion: ImageMotion) -> Array:
        """Return the (N, 2) displacement of each edge point of `search`, in colour pixels."""
        roll_directions = (search.pixels - self._principal_point)[:, ::-1] * (-1, 1)
        relative_depths = (1 / search.edges.points[:, 2:] - self._inverse_depth_mean) / self._inverse_depth_std
        return np.asarray(motion.shift + motion.roll * roll_directions + relative_depths * motion.parallax)

    def find_motion(self, coarse_shift: Array) -> Vote:
        """Return the best motion near a shift of zero or, if that is out of range, near `coarse_shift`."""
        best = self.find_shift(ImageMotion())
        if np.abs(coarse_shift).max() > (SEARCH_RADIUS_PX - 3) * self._downscale:
            best = max(best, self.find_shift(ImageMotion(coarse_shift)), key=lambda vote: vote.score)
        # Centring the search on its peak makes the rest independent of the initial extrinsics.
        start = best.motion
        best = self.find_shift(start)
        if self._inverse_depth_std > MIN_DEPTH_RELIEF * self._inverse_depth_mean:
            with_parallax = self.find_shift(self._find_parallax(start))
            if with_parallax.is_distinct and with_parallax.score > _MIN_PARALLAX_GAIN * best.score:
                best = with_parallax
        for direction in (1, -1):
            for _ in range(_MAX_ROLL_STEPS):
                roll = best.motion.roll + direction * _ROLL_STEP_RADIANS
                rolled = self.find_shift(best.motion._replace(shift=start.shift, roll=roll))
                if rolled.score < _MIN_ROLL_GAIN * best.score:
                    break
                best = rolled
        return best

    def find_shift(self, start: ImageMotion) -> Vote:
        """Return `start` with the best further shift within the search radius."""
        votes = self._compute_votes(start, _MAX_VOTERS)
        scores = votes.ravel()
        # A slight preference for small shifts settles a direction that the edges leave unconstrained.
        shift = _SHIFTS[np.argmax(scores * (1 - 0.1 * np.hypot(*_SHIFTS.T) / SEARCH_RADIUS_PX))]
        normal_covariance = self._normals.T @ self._normals / len(self._normals)
        squared_separations = ((_SHIFTS - shift) @ normal_covariance * (_SHIFTS - shift)).sum(1)
        other_peaks = (votes == dilate(votes, 2)).ravel() & (squared_separations > _MIN_PEAK_SEPARATION_PX**2)
        chance = np.median(scores)
        peak = scores.max() - chance
        second_peak = scores[other_peaks].max(initial=-1) - chance
        is_distinct = (
            peak > 0.04 + 0.8 / np.sqrt(len(self._normals))
            and second_peak < _MAX_SECOND_PEAK_RATIO * peak
            and np.abs(shift).max() < SEARCH_RADIUS_PX
        )
        logger.debug("Vote from %s: shift %s, peak %.3f, second peak %.3f", start, shift, peak, second_peak)
        motion = start._replace(shift=start.shift + shift * self._downscale)
        return Vote(motion, float(scores.max()), bool(is_distinct))

    def _find_parallax(self, start: ImageMotion) -> ImageMotion:
        """Search x and then y. They are nearly independent, because each moves other edges."""
        best = start
        for axis in np.eye(2):
            candidates = [
                best._replace(parallax=best.parallax + axis * step * self._downscale) for step in _PARALLAX_STEPS
            ]
            best = max([best, *candidates], key=lambda motion: self._compute_votes(motion, _MAX_PARALLAX_VOTERS).max())
        return best

    def _compute_votes(self, motion: ImageMotion, max_voters: int) -> Array:
        votes = [
            search.compute_votes(self.compute_displacements(search, motion), max_voters) for search in self._searches
        ]
        return np.asarray(np.sum(votes, 0) / len(self._normals))
