import numpy as np
import pytest

from egp3d import Frame, Rig, isolate, open_camera
from egp3d.geometry.transforms import make_transform
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.simulation import mesh_primitives, tabletop
from egp3d.simulation.rasterizer import SceneObject, render_scene
from tests.support.synthetic_scenes import make_aligned_frame, make_intrinsics

LENS, PAINT = make_intrinsics(640, 480, 525), np.zeros((2, 2, 3), np.uint8)


def make_cube_scene(shift=0.0, noise_m=0.0005):
    """A 60 mm cube and a larger box 10 cm from it, on a tilted table. Also the mask of each."""
    view = make_transform((0, 0.02, 0.5), (0.7, 0, 0.12))
    meshes = [
        mesh_primitives.make_plane(3, 0.9, 40).transform(make_transform(rotation_vector=(np.pi / 2, 0, 0))),
        mesh_primitives.make_box((0.06,) * 3).transform(make_transform((shift - 0.12, -0.03, 0), (0, 0.5, 0))),
        mesh_primitives.make_box((0.08,) * 3).transform(make_transform((0.055, -0.04, 0))),
    ]
    depths = np.array([render_scene([SceneObject(mesh, PAINT)], tabletop.LIGHT, LENS, view).depth for mesh in meshes])
    depth = depths.min(0) + np.random.default_rng(0).normal(0, noise_m, depths[0].shape)
    frame = Frame(depth, np.zeros((480, 640, 3), np.uint8), Rig(LENS, LENS))
    return frame, depths.argmin(0) == 1, depths.argmin(0) == 2


def get_center_pixel(mask):
    return np.argwhere(mask).mean(0)[::-1].tolist()


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("noise_m", [0, 0.001])
def test_one_click_gives_the_cube_without_the_table_or_its_neighbor(noise_m):
    frame, cube, other = make_cube_scene(noise_m=noise_m)
    mask = isolate(frame, get_center_pixel(cube))
    assert compute_iou(mask, cube) >= 0.95
    assert (mask & ~cube).sum() < 0.01 * mask.sum()
    assert not (mask & other).any()


def test_a_pick_carries_over_and_can_be_corrected():
    (frame, cube, other), (later, moved, _), segmenter = make_cube_scene(), make_cube_scene(0.015), ObjectSegmenter()
    assert compute_iou(segmenter(frame), other) > 0.9
    segmenter.pick(*get_center_pixel(cube))
    segmenter(frame)
    assert compute_iou(segmenter(later), moved) > 0.9
    segmenter.pick(*get_center_pixel(other), add=True)
    segmenter.erase(x := round(get_center_pixel(moved)[0]), y := round(get_center_pixel(moved)[1]))
    mask = segmenter(later)
    assert compute_iou(mask, moved | other) > 0.9
    assert not mask[y, x]
    segmenter.reset()
    assert compute_iou(segmenter(later), other) > 0.9


@pytest.mark.parametrize("depth", [np.ones((60, 80)), np.zeros((60, 80)), np.ones((1, 1))])
def test_a_bare_wall_or_nothing_has_no_object(depth):
    assert not isolate(make_aligned_frame(depth)).any()
    assert not isolate(make_aligned_frame(depth), (-50, 900)).any()


@pytest.mark.parametrize("name", ["tuning 0", "tuning 4", "teapot"])
def test_an_object_whose_overhang_hides_its_own_join_stays_whole(name):
    with open_camera("demo") as demo:
        demo.show_object(name, 1)
        frame = demo.read()
    assert compute_iou(isolate(frame), (demo.truth(frame) < demo.truth(frame, empty=True)) & (frame.depth > 0)) > 0.9


def test_an_object_before_nothing_is_not_taken_for_a_wall():
    depth = np.zeros((120, 160))
    depth[40:80, 60:100] = 0.5
    np.testing.assert_array_equal(isolate(make_aligned_frame(depth)), depth > 0)


@pytest.mark.parametrize(
    ("name", "at", "longest_m"),
    [("xtion-table-1", None, 0.21), ("xtion-table-1", (180, 410), 0.18), ("xtion-table-2", (230, 390), 0.1)],
    ids=["cracker box", "banana", "soup can"],
)
def test_real_objects_come_out_at_their_own_size(shared, name, at, longest_m):
    frame = open_camera(shared / "data/captures" / name).read()
    points = frame.rig.depth.unproject(frame.depth)[isolate(frame, at)]
    along = (points - points.mean(0)) @ np.linalg.svd(points - points.mean(0), full_matrices=False)[2][0]
    assert np.ptp(along) == pytest.approx(longest_m, rel=0.25)
