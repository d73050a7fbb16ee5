"""Fitting the small change of extrinsics that moves depth edges onto their colour edges."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egp3d.calibration.depth_edges import DepthEdges, find_depth_edges
from egp3d.calibration.edge_matching import EdgeMatches, EdgeSearch
from egp3d.calibration.edge_voting import MIN_DEPTH_RELIEF, ImageMotion, MotionSearch
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.geometry.transforms import to_pose_matrix
from egp3d.utils.arrays import Array

logger = logging.getLogger(__name__)

_MIN_EDGE_POINTS = 100
_MIN_MATCHED_POINTS = 30
_MAX_PRECISE_ERROR_PX = 0.5
_MIN_INFORMATION = 12  # to move in a direction, in units of one edge point's constraint
_DOF_OPTIONS = (2, 3, 6)  # pan and tilt; with roll; with translation
_DILATION_INDEX = 6  # of the parameter for how far the sensor grows or shrinks objects
_MIN_SCORE_GAIN = 1.04  # in agreement on held-out edge points
_OUTLIER_LIKELIHOOD = 0.05
_GRID_SIZE = 6  # cells along the longer side, for the held-out split and for the uncertainty
_COARSE_DOWNSCALE = 3
_RESTART_OFFSET_PX = 4
_COLOR_HINT = "Add light, or use objects that stand out in colour."


class EdgeFitError(Exception):
    """The scene does not determine the alignment. The message says why."""


class EdgeFit(NamedTuple):
    """Lengths are in colour pixels. M counts the edge points that matched a colour edge."""

    rig: Rig  # with the fitted extrinsics
    displacements: Array  # (M, 2) from the original projection to the fitted one
    depths_m: Array  # (M,)
    standard_error_px: float  # of the displacements, as an RMS
    parallax_px: float  # RMS of the part of the displacements that only a translation explains
    unconstrained_direction: Array | None  # unit x and y, if the edges are nearly parallel
    support: float  # fraction of edge points on a colour edge after the fit, each held out from it
    initial_support: float  # the same before the fit
    improves: bool  # whether agreement rises on each held-out half

    @property
    def offset_px(self) -> float:
        """RMS length of the displacements."""
        return float(np.sqrt((self.displacements**2).sum(1).mean()))


def fit_edges(frames: Sequence[Frame]) -> EdgeFit:
    """Search for the colour edges of the depth edges, then fit the simplest change of extrinsics that explains them.

    `frames` must share a rig.

    Raises:
        EdgeFitError: There are too few depth edges, or no distinct match.
    """
    edges = [find_depth_edges(frame) for frame in frames]
    fit = _fit_from_rig(frames[0].rig, frames, edges)
    if fit.standard_error_px < _MAX_PRECISE_ERROR_PX or fit.offset_px < _RESTART_OFFSET_PX:
        return fit
    # A correct match is a fixed point. Whatever a restart from it moves counts as error.
    restart_px = _fit_from_rig(fit.rig, frames, edges).offset_px
    return fit._replace(standard_error_px=math.hypot(fit.standard_error_px, restart_px))


def _fit_from_rig(rig: Rig, frames: Sequence[Frame], edges: Sequence[DepthEdges]) -> EdgeFit:
    searches = _create_searches(rig, frames, edges, 1)
    point_count = sum(len(search.pixels) for search in searches)
    if point_count < _MIN_EDGE_POINTS:
        raise EdgeFitError(
            f"The scene has {point_count} foreground edge points; the check needs {_MIN_EDGE_POINTS}. "
            "Put a few objects well in front of their background."
        )
    coarse_vote = MotionSearch(_create_searches(rig, frames, edges, _COARSE_DOWNSCALE), rig.color).find_shift(
        ImageMotion()
    )
    motion_search = MotionSearch(searches, rig.color)
    vote = motion_search.find_motion(coarse_vote.motion.shift)
    logger.debug("%d edge points in %d frames: %s", point_count, len(frames), vote)
    # Ragged edges, as stereo cameras give, split the fine peak but not the coarse one.
    coarse_distance = np.abs(vote.motion.shift - coarse_vote.motion.shift).max() / searches[0].downscale
    if not (vote.is_distinct or (coarse_vote.is_distinct and coarse_distance <= _COARSE_DOWNSCALE)):
        raise EdgeFitError(f"No colour edges clearly match the depth edges. {_COLOR_HINT}")
    matches = EdgeMatches.concatenate(
        [search.find_matches(motion_search.compute_displacements(search, vote.motion)) for search in searches]
    )
    return _ExtrinsicsProblem(rig, matches, _get_match_scale_px(rig, searches[0])).solve()


def classify_edges(frame: Frame) -> tuple[DepthEdges, Array]:
    """Return the foreground edges in the colour image, and a mask of those that the rig puts on a colour edge."""
    search = EdgeSearch(frame.rig, frame.color, find_depth_edges(frame))
    if not len(search.pixels):
        return search.edges, np.zeros(0, bool)
    matches = search.find_matches(np.zeros(2))
    return search.edges, _is_on_color_edge(
        matches, np.zeros(len(search.pixels)), _get_match_scale_px(frame.rig, search)
    )


def _create_searches(
    rig: Rig, frames: Sequence[Frame], edges: Sequence[DepthEdges], extra_downscale: int
) -> list[EdgeSearch]:
    searches = [EdgeSearch(rig, frame.color, each, extra_downscale) for frame, each in zip(frames, edges, strict=True)]
    return [search for search in searches if len(search.pixels)]


def _get_match_scale_px(rig: Rig, search: EdgeSearch) -> float:
    """Return the expected scatter of a depth edge about its colour edge: half a depth pixel, or a search pixel."""
    return max(search.downscale, rig.color.fx / rig.depth.fx / 2)


def _is_on_color_edge(matches: EdgeMatches, distances: Array, scale_px: float) -> Array:
    """Return whether each point, moved by `distances` along its normal, is close to a dominant colour edge."""
    is_close = np.abs(matches.distances - distances[:, None]) <= 2.5 * scale_px
    return np.asarray((matches.strengths * is_close).sum(1) > 0.3)


class _ExtrinsicsProblem:
    """A robust linear fit of seven parameters: a whitened pose change, and the dilation of objects in the depth image.

    The pose change is orthonormalized in the order rotation, translation. Each parameter moves the edge points by
    one pixel RMS, in a way that the earlier ones cannot.
    """

    def __init__(self, rig: Rig, matches: EdgeMatches, scale_px: float) -> None:
        self._rig = rig
        self._matches = matches
        self._scale_px = scale_px
        point_count = len(matches.points)
        step = 1e-5
        projections = [self._update_rig(change).project_to_color(matches.points) for change in np.eye(6) * step]
        flow = np.nan_to_num(np.stack(projections, -1) - matches.pixels[..., None]) / step
        gram = flow.reshape(-1, 6).T @ flow.reshape(-1, 6) / point_count
        self._pose_from_parameters = np.linalg.inv(np.linalg.cholesky(gram + np.diag([1, 1, 1, 400, 400, 400]))).T
        self._flow = flow @ self._pose_from_parameters  # (N, 2, 6)
        self._jacobian = np.column_stack([np.einsum("ni,nij->nj", matches.normals, self._flow), np.ones(point_count)])
        cell_size = np.ptp(matches.pixels, axis=0).max() / _GRID_SIZE + 1
        self._cells = (matches.pixels // cell_size).astype(int)
        is_even_cell = self._cells.sum(1) % 2 == 0
        self._folds = is_even_cell, ~is_even_cell

    def solve(self) -> EdgeFit:
        dof, held_out_distances = self._select_dof()
        parameters, weights = self._fit_parameters(dof, np.ones(len(self._jacobian), bool))
        matched = weights > 0.5
        if matched.sum() < _MIN_MATCHED_POINTS:
            raise EdgeFitError(f"Only {matched.sum()} depth edge points have a colour edge. {_COLOR_HINT}")
        initial_distances = np.full(len(weights), parameters[_DILATION_INDEX])
        initial_scores = self._score_folds(initial_distances)
        scores = self._score_folds(held_out_distances)
        return EdgeFit(
            rig=self._update_rig(self._pose_from_parameters @ parameters[:6]),
            displacements=self._flow[matched] @ parameters[:6],
            depths_m=self._matches.points[matched, 2],
            standard_error_px=self._estimate_standard_error(dof, parameters, matched),
            parallax_px=float(np.linalg.norm(parameters[3:6])),
            unconstrained_direction=self._find_unconstrained_direction(matched),
            support=float(_is_on_color_edge(self._matches, held_out_distances, self._scale_px).mean()),
            initial_support=float(_is_on_color_edge(self._matches, initial_distances, self._scale_px).mean()),
            improves=_is_clear_gain(scores, initial_scores),
        )

    def _update_rig(self, pose_change: Array) -> Rig:
        return replace(self._rig, color_from_depth=to_pose_matrix(pose_change) @ self._rig.color_from_depth)

    def _select_dof(self) -> tuple[int, Array]:
        """Cross-validate `_DOF_OPTIONS`. Return the best, and each point's predicted distance when held out."""
        inverse_depths = 1 / self._matches.points[:, 2]
        has_relief = inverse_depths.std() > MIN_DEPTH_RELIEF * inverse_depths.mean()
        best_dof, *other_options = _DOF_OPTIONS if has_relief else _DOF_OPTIONS[:-1]
        best_distances = self._predict_held_out(best_dof)
        for dof in other_options:
            distances = self._predict_held_out(dof)
            if _is_clear_gain(self._score_folds(distances), self._score_folds(best_distances)):
                best_dof, best_distances = dof, distances
        return best_dof, best_distances

    def _predict_held_out(self, dof: int) -> Array:
        distances = np.zeros(len(self._jacobian))
        for fold in self._folds:
            distances[fold] = self._jacobian[fold] @ self._fit_parameters(dof, ~fold)[0]
        return distances

    def _score_folds(self, distances: Array) -> Array:
        agreement = self._compute_likelihoods(distances, self._scale_px).sum(1)
        return np.array([agreement[fold].sum() for fold in self._folds])

    def _compute_likelihoods(self, distances: Array, scale_px: float) -> Array:
        """Return the (N, 3) likelihood of each candidate edge, given each point's predicted distance."""
        residuals = (self._matches.distances - distances[:, None]) / scale_px
        return np.asarray(self._matches.strengths * np.exp(-0.5 * residuals**2))

    def _compute_responsibilities(self, distances: Array, scale_px: float) -> Array:
        likelihoods = self._compute_likelihoods(distances, scale_px)
        return np.asarray(likelihoods / (likelihoods.sum(1, keepdims=True) + _OUTLIER_LIKELIHOOD))

    def _fit_parameters(self, dof: int, mask: Array) -> tuple[Array, Array]:
        """Fit to the points in `mask` by annealed EM. Return the parameters, and each point's inlier probability."""
        free = [*range(dof), _DILATION_INDEX]
        jacobian = self._jacobian[:, free]
        distances = self._matches.initial_distances
        parameters = np.zeros(7)
        for scale_px in np.geomspace(3, 0.7, 10) * self._scale_px:
            responsibilities = self._compute_responsibilities(distances, scale_px) * mask[:, None]
            weights = responsibilities.sum(1)
            gradient = jacobian.T @ (responsibilities * self._matches.distances).sum(1)
            parameters[free] = _invert_normal_matrix(jacobian, weights) @ gradient
            distances = self._jacobian @ parameters
        return parameters, weights

    def _estimate_standard_error(self, dof: int, parameters: Array, matched: Array) -> float:
        """Return the RMS standard error of the displacements, by a jackknife over grid cells.

        Errors along one edge are correlated, so whole cells are left out rather than single points.
        """
        cell_indices = np.unique(self._cells, axis=0, return_inverse=True)[1]
        cells = np.unique(cell_indices[matched])
        deviations = np.array([self._fit_parameters(dof, cell_indices != cell)[0] for cell in cells])
        deviations = (deviations - deviations.mean(0))[:, :6]
        displacements = self._flow[matched] @ deviations.T
        return float(np.sqrt((len(cells) - 1) * (displacements**2).sum(1).mean()))

    def _find_unconstrained_direction(self, matched: Array) -> Array | None:
        normals = self._matches.normals[matched]
        information, directions = np.linalg.eigh(normals.T @ normals)
        return None if information[0] > max(_MIN_INFORMATION, 0.04 * len(normals)) else directions[:, 0]


def _invert_normal_matrix(jacobian: Array, weights: Array) -> Array:
    """Return a truncated pseudo-inverse, so that directions without enough information stay unchanged."""
    normal_matrix = jacobian.T @ (jacobian * weights[:, None])
    # A prior on the dilation, which edges that all face one way cannot tell from a shift.
    normal_matrix[-1, -1] += 0.1 * weights.sum() + _MIN_INFORMATION
    information, directions = np.linalg.eigh(normal_matrix)
    constrained = information > max(_MIN_INFORMATION / 2, 0.03 * weights.sum())
    return np.asarray(directions[:, constrained] / information[constrained] @ directions[:, constrained].T)


def _is_clear_gain(scores: Array, baseline_scores: Array) -> bool:
    return bool((scores > baseline_scores).all() and scores.sum() > _MIN_SCORE_GAIN * baseline_scores.sum())
