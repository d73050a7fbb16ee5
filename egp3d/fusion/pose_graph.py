"""Loop closure and the joint refinement of all keyframe poses."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from egp3d.fusion.dependency import import_open3d
from egp3d.fusion.features import estimate_pose
from egp3d.fusion.keyframe_cache import KeyframeCache
from egp3d.fusion.registration import Registration, register, register_from_features
from egp3d.fusion.tracker import compute_view_distances
from egp3d.utils.arrays import Array

_MAX_OBJECT_VIEW_DISTANCE, _MAX_SCENE_VIEW_DISTANCE = 0.65, 1.0
_NEIGHBOR_STEPS = (1, 2, 3, 4, 6, 8)  # how many keyframes earlier
_LOOP_COUNT = 3  # of older keyframes, for each keyframe
# For an edge's last iterations. Shading biases an object's color; a scene's is steady, and its depth is noisier.
_OBJECT_INTENSITY_WEIGHT, _SCENE_INTENSITY_WEIGHT = 0.01, 5.0
# Error of any edge, in radians and relative to depth, that more samples do not reduce.
_OBJECT_ERROR_FLOOR, _SCENE_ERROR_FLOOR = 1e-4, 1e-3
_LOOP_TOLERANCE = 0.03  # relative to depth; a loop closure with a larger residual loses its weight

Edges = dict[tuple[int, int], Registration]  # by source and target index


def refine_poses(cache: KeyframeCache, step: Callable[[], None]) -> tuple[Array, float]:
    """Return the keyframes' (N, 4, 4) world_from_camera, and the typical disagreement of two, relative to depth.

    Calls `step` once for each keyframe.
    """
    store = cache.store
    poses = store.get_poses()
    edges: Edges = {}
    for target in range(len(store)):
        for source in _select_sources(cache, poses, target):
            if registration := _register_pair(cache, poses, source, target):
                edges[source, target] = registration
        step()
    sigmas = [edge.plane_sigma for edge in edges.values() if edge.overlap > 0]
    return (_optimize(cache, poses, edges), float(np.median(sigmas))) if sigmas else (poses, 0.0)


def _select_sources(cache: KeyframeCache, poses: Array, target: int) -> list[int]:
    """Return the earlier keyframes to register with `target`: its parent, its predecessors and loop candidates."""
    parent_index = cache.store.keyframes[target].parent_index
    if parent_index is None:
        return []
    distances = compute_view_distances(poses[target], cache.store, poses)[:target]
    sources = {target - step for step in _NEIGHBOR_STEPS if step <= target}
    sources |= set(np.argsort(distances[: max(target - max(_NEIGHBOR_STEPS), 0)])[:_LOOP_COUNT].tolist())
    max_distance = _MAX_SCENE_VIEW_DISTANCE if cache.store.is_scene else _MAX_OBJECT_VIEW_DISTANCE
    return sorted({parent_index} | {source for source in sources if distances[source] < max_distance})


def _register_pair(cache: KeyframeCache, poses: Array, source: int, target: int) -> Registration | None:
    source_view, target_view = cache.get_view(source), cache.get_view(target)
    keyframe = target_view.keyframe
    used_surroundings = keyframe.used_surroundings or source_view.keyframe.used_surroundings
    samples = source_view.samples_with_surroundings if used_surroundings else source_view.samples
    initial = np.linalg.inv(poses[target]) @ poses[source]
    if source == keyframe.parent_index:  # tracking has verified this edge, which keeps the graph connected
        registration = register(samples, target_view.view, initial, coarse=False)
    else:
        registration = register(samples, target_view.view, initial)
        # Drift may exceed the basin of convergence.
        if not registration.is_reliable and (
            feature_pose := estimate_pose(cache.get_features(source), cache.get_features(target))
        ):
            registration = register_from_features(samples, target_view.view, feature_pose[0])
        if not registration.is_reliable:
            return None
    if used_surroundings:
        return registration
    weight = _SCENE_INTENSITY_WEIGHT if cache.store.is_scene else _OBJECT_INTENSITY_WEIGHT
    samples = samples._replace(intensity_weight=weight)
    refined = register(samples, target_view.view, registration.target_from_source, coarse=False)
    return refined if replace(refined, features_agree=cache.store.is_scene).is_reliable else registration


def _optimize(cache: KeyframeCache, poses: Array, edges: Edges) -> Array:
    library = import_open3d().pipelines.registration
    depth_m = np.median([keyframe.depth_m for keyframe in cache.store.keyframes])
    floor = (
        np.diag([1, 1, 1, *[depth_m**2] * 3])
        * (_SCENE_ERROR_FLOOR if cache.store.is_scene else _OBJECT_ERROR_FLOOR) ** 2
    )
    graph = library.PoseGraph()
    for world_from_camera in poses:
        graph.nodes.append(library.PoseGraphNode(world_from_camera))
    for (source, target), registration in edges.items():
        is_uncertain = source != cache.store.keyframes[target].parent_index
        information = np.linalg.solve(np.eye(6) + registration.information @ floor, registration.information)
        edge = library.PoseGraphEdge(source, target, registration.target_from_source, information, is_uncertain)
        graph.edges.append(edge)
    options = library.GlobalOptimizationOption(_LOOP_TOLERANCE * depth_m, reference_node=0)
    library.global_optimization(
        graph, library.GlobalOptimizationLevenbergMarquardt(), library.GlobalOptimizationConvergenceCriteria(), options
    )
    return np.array([node.pose for node in graph.nodes])
