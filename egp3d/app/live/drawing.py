"""Preparing what the comparison view draws for a result. No Qt is used, so this runs on a worker thread."""

from enum import Enum, auto
from typing import NamedTuple

from egp3d.pipeline.methods import SENSOR, MethodOutput
from egp3d.pipeline.result import PipelineResult
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import (
    DEPTH_COLORMAP,
    ColorScale,
    apply_colormap,
    compute_percentile_range,
)
from egp3d.visualization.depth_map import (
    DepthMap,
    PixelCorrespondence,
    choose_difference_scale,
    make_depth_map,
    render_depth_map,
    render_infrared,
    subtract_depth_maps,
)
from egp3d.visualization.framing import Subject, find_subject
from egp3d.visualization.point_sprites import PointSprites, SpriteStyle, Viewport, build_frame_sprites

_RANGE_SAMPLE_COUNT = 5000


class ViewMode(Enum):
    SIDE_BY_SIDE = auto()
    WIPE = auto()
    IMAGES = auto()
    DIFFERENCE = auto()

    @property
    def is_3d(self) -> bool:
        return self in (ViewMode.SIDE_BY_SIDE, ViewMode.WIPE)


class Detail(Enum):
    OVERVIEW = auto()  # the whole cloud within the point budget, for a moving camera
    IN_VIEW = auto()  # the points in the frustum within the budget, for a stream of frames
    FULL = auto()  # every visible point


class DrawingRequest(NamedTuple):
    result: PipelineResult
    mode: ViewMode
    style: SpriteStyle
    detail: Detail
    camera_revision: int | None  # None if the drawing does not depend on the camera
    needs_subject: bool
    needs_depth_maps: bool


class DepthImages(NamedTuple):
    """uint8 RGB images with the extent of the depth maps. Those that the view mode does not show are left out."""

    panes: list[Array]
    infrared: Array | None  # uint8 grey, at the frame's size
    difference: Array | None
    difference_scale: ColorScale | None
    correspondence: PixelCorrespondence


class Drawing(NamedTuple):
    request: DrawingRequest
    depth_scale: ColorScale
    sprites: list[PointSprites]  # one per pane in the 3D modes
    subject: Subject | None
    depth_maps: list[DepthMap]  # one per pane, if requested
    images: DepthImages | None  # in the 2D modes


def format_caption(output: MethodOutput, rate: int) -> str:
    return "Sensor" if output.method == SENSOR else f"{output.name} {rate}\N{MULTIPLICATION SIGN}"


def prepare_drawing(request: DrawingRequest, viewport: Viewport, point_budget: int) -> Drawing:
    result = request.result
    grid = result.prepared.frame.rig.depth
    clouds = [output.cloud for output in result.outputs]
    depth_range_m = compute_percentile_range(result.sensor.points[:: 1 + len(result.sensor) // _RANGE_SAMPLE_COUNT, 2])
    depth_scale = ColorScale(DEPTH_COLORMAP, *depth_range_m, "m")
    depth_maps = []
    if request.needs_depth_maps:
        depth_maps = [make_depth_map(cloud, grid, result.frame.rig.depth) for cloud in clouds]
    if not request.mode.is_3d:
        return Drawing(request, depth_scale, [], None, depth_maps, _render_images(request, depth_maps, depth_range_m))
    culling_viewport = None if request.detail is Detail.OVERVIEW else viewport
    max_count = None if request.detail is Detail.FULL else point_budget
    sprites = [
        build_frame_sprites(cloud, grid, request.style, depth_range_m, culling_viewport, max_count) for cloud in clouds
    ]
    subject = _find_subject(result) if request.needs_subject else None
    return Drawing(request, depth_scale, sprites, subject, depth_maps, None)


def _find_subject(result: PipelineResult) -> Subject:
    if result.options.isolate_object:
        return Subject(result.sensor.points, min_half_width=0.01)
    return find_subject(result.frame, is_live=result.source.length is None)


def _render_images(
    request: DrawingRequest, depth_maps: list[DepthMap], depth_range_m: tuple[float, float]
) -> DepthImages:
    frame = request.result.frame
    correspondence = PixelCorrespondence(frame)
    if request.mode is ViewMode.IMAGES:
        focal_px = frame.rig.depth.fx if request.style.lighting else None
        panes = [render_depth_map(depth_map, depth_range_m, focal_px) for depth_map in depth_maps]
        return DepthImages(panes, render_infrared(frame), None, None, correspondence)
    difference = subtract_depth_maps(depth_maps[1], depth_maps[0])
    scale = choose_difference_scale(difference)
    image = apply_colormap(1000 * difference.values_m, scale.colormap, scale.low, scale.high)
    return DepthImages([], None, image, scale, correspondence)
