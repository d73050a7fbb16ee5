"""Depth images, meshes, normals and organized clouds, read back by the libraries that users open them with."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

import egp3d
from egp3d import Egp3dError, Frame, PointCloud, Rig
from egp3d.drivers.source import SourceKind, parse_source
from egp3d.geometry.transforms import apply_transform, make_transform
from tests.support.synthetic_scenes import make_intrinsics, make_translation

CAMERA = make_intrinsics(64, 48, 120)
WALL_NORMAL = np.array([0.3, -0.2, -1]) / np.linalg.norm([0.3, -0.2, -1])
WALL_DISTANCE_M = 1.0
BOX_DEPTH_M = 0.6


def make_box_frame(rig=None):
    """A red box before a tilted wall, with one hole."""
    rig = rig or Rig(CAMERA, CAMERA)
    x, y = rig.depth.get_rays()
    depth = -WALL_DISTANCE_M / (np.dstack([x, y, np.ones_like(x)]) @ WALL_NORMAL)
    depth[16:32, 22:42] = BOX_DEPTH_M
    depth[4:6, 4:8] = np.nan
    color = np.full((rig.color.height, rig.color.width, 3), 150, np.uint8)
    color[16:32, 22:42] = (220, 30, 31)
    return Frame(depth, color, rig)


@pytest.fixture(scope="module")
def cloud():
    return PointCloud.from_frame(make_box_frame())


@pytest.fixture(scope="module")
def open3d():
    return pytest.importorskip("open3d", reason="Open3D has no build for this Python")


def read_image(path):
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


def test_png_holds_millimetres_and_tiff_holds_metres(tmp_path, cloud):
    depth_m = np.nan_to_num(make_box_frame().depth)
    cloud.save(tmp_path / "a.png")
    cloud.save(tmp_path / "a.tiff")
    assert read_image(tmp_path / "a.png").dtype == np.uint16
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), 1000 * depth_m, atol=0.501)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tiff"), depth_m)
    for name, unit_m in ("a.json", 0.001), ("a.tiff.json", 1):
        assert json.loads((tmp_path / name).read_text())["depth_unit_m"] == unit_m
    assert egp3d.read_rig(tmp_path / "a.json") == cloud.rig


def test_intrinsics_never_replace_another_json_file(tmp_path, cloud):
    (tmp_path / "rig.json").write_text("{}")
    cloud.save(tmp_path / "rig.png", overwrite=True)
    assert (tmp_path / "rig.json").read_text() == "{}"
    assert (tmp_path / "rig.png.json").is_file()


def test_depth_beyond_the_16_bit_range_is_a_reported_hole(tmp_path, caplog):
    frame = make_box_frame()
    PointCloud.from_frame(frame.with_depth(frame.depth * 100)).save(tmp_path / "a.png")
    assert set(read_image(tmp_path / "a.png").flat) == {0, 60_000}
    assert "beyond 65.5 m" in caplog.text


@pytest.mark.slow
@given(st.tuples(*[st.floats(-0.04, 0.04)] * 3), st.tuples(*[st.floats(-0.05, 0.05)] * 3), st.booleans())
def test_aligned_depth_unprojects_onto_the_scene(tmp_path_factory, translation, rotation_vector, is_distorted):
    color_camera = make_intrinsics(160, 120, 280, distortion=(0.1, -0.05) if is_distorted else ())
    rig = Rig(CAMERA, color_camera, make_transform(translation, rotation_vector))
    path = tmp_path_factory.mktemp("aligned") / "a.tiff"
    PointCloud.from_frame(make_box_frame(rig)).save(path, align="color")
    depth_m = read_image(path)
    points = apply_transform(np.linalg.inv(rig.color_from_depth), color_camera.unproject(depth_m)[depth_m > 0])
    is_box = np.abs(points[:, 2] - BOX_DEPTH_M) < 1e-4
    is_wall = np.abs(points @ WALL_NORMAL + WALL_DISTANCE_M) < 0.0025  # border pixels are extended flat
    assert (is_box | is_wall).all() and is_wall.mean() > 0.6
    # The box is drawn whole: no wall pixel and no crack lies inside its outline.
    box_pixels = np.column_stack(np.nonzero(depth_m > 0)[::-1])[is_box]
    interior = cv2.erode(cv2.fillConvexPoly(np.zeros(depth_m.shape, np.uint8), cv2.convexHull(box_pixels), 1), None)
    assert interior.sum() > 1000 and (np.abs(depth_m[interior > 0] - BOX_DEPTH_M) < 0.06).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("align", "pose"),
    [("color", make_translation(0.03)), ("realsense", make_transform((0.015, 0.001, 0.002), (0.01, 0.02, 0.01)))],
)
def test_aligned_depth_agrees_with_librealsense(tmp_path, align, pose):
    rs = pytest.importorskip("pyrealsense2")
    rig = Rig(make_intrinsics(320, 240, 380), make_intrinsics(480, 360, 600), pose)
    # librealsense takes the minimum over neighboring pixels, so it is itself exact only on a gentle slope.
    depth_mm = (1000 + np.indices((240, 320)).sum(0) // 5).astype(np.uint16)
    depth_mm[90:150, 120:200] = 600
    expected = align_with_librealsense(rs, depth_mm, rig).astype(int)
    frame = Frame.from_raw(depth_mm, 0.001, np.zeros((360, 480, 3), np.uint8), rig)
    PointCloud.from_frame(frame).save(tmp_path / "a.png", align=align)
    actual = read_image(tmp_path / "a.png")
    # librealsense grows each surface by a pixel, so pixels beside a depth edge or the image border are not compared.
    padded = np.pad(expected.astype(np.float32), 2)
    is_surface = (cv2.morphologyEx(padded, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))[2:-2, 2:-2] < 20) & (
        expected > 0
    )
    assert is_surface.mean() > 0.85
    assert np.abs(actual - expected)[is_surface].max() <= 1


def align_with_librealsense(rs, depth_mm, rig):
    from tests.support.fake_realsense import SoftwareCamera

    camera = SoftwareCamera(rig, 0.001)
    queue = rs.frame_queue(4, True)
    streams = [camera.streams["depth"], camera.streams["color"]]
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(queue)
    try:
        camera.push(depth_mm, depth_mm, np.zeros((rig.color.height, rig.color.width, 3), np.uint8), 1)
        frames = [queue.wait_for_frame() for _ in camera.streams]
        combiner = rs.processing_block(lambda _, source: source.frame_ready(source.allocate_composite_frame(frames)))
        combiner.start(queue.enqueue)
        combiner.invoke(frames[0])
        aligned = rs.align(rs.stream.color).process(queue.wait_for_frame().as_frameset())
        return np.array(aligned.get_depth_frame().get_data())
    finally:
        for sensor, _, _ in streams:
            sensor.stop()
            sensor.close()


def test_aligning_registered_depth_changes_nothing(tmp_path, cloud):
    cloud.save(tmp_path / "a.tiff", align="color")
    np.testing.assert_allclose(read_image(tmp_path / "a.tiff"), np.nan_to_num(make_box_frame().depth), atol=1e-5)


@pytest.mark.parametrize("extension", ["ply", "pcd", "npz", "xyz"])
def test_normals_face_the_camera_and_do_not_bend_at_depth_edges(tmp_path, cloud, extension):
    cloud.save(tmp_path / f"a.{extension}", normals=True)
    expected = np.where(cloud.points[:, 2:] < 0.7, (0, 0, -1), WALL_NORMAL)
    np.testing.assert_allclose(egp3d.read_cloud(tmp_path / f"a.{extension}").normals, expected, atol=1e-3)


def test_normals_of_an_unorganized_cloud_face_the_origin(tmp_path, cloud):
    PointCloud(cloud.points[cloud.points[:, 2] > 0.7]).save(tmp_path / "a.npz", normals=True)
    assert np.abs(egp3d.read_cloud(tmp_path / "a.npz").normals - WALL_NORMAL).max() < 1e-3


@pytest.mark.parametrize("extension", ["ply", "obj", "glb"])
def test_mesh_covers_both_surfaces_and_never_joins_them(tmp_path, cloud, extension):
    cloud.save(tmp_path / f"a.{extension}", mesh=True)
    mesh = trimesh.load_mesh(tmp_path / f"a.{extension}", process=False)
    is_box = mesh.triangles[..., 2] < 0.7
    assert is_box.all(1).sum() == is_box.any(1).sum() == 2 * 15 * 19
    assert len(mesh.faces) > 0.95 * 2 * 63 * 47
    assert ((mesh.face_normals * mesh.triangles_center).sum(1) < 0).all()
    assert (mesh.visual.vertex_colors[mesh.vertices[:, 2] < 0.7, :3] == (220, 30, 31)).all()


@pytest.mark.parametrize(("step_m", "slope", "is_joined"), [(0.015, 0, False), (0, 4, True)])
def test_mesh_tells_a_small_step_from_a_steep_surface(tmp_path, step_m, slope, is_joined):
    x = CAMERA.get_rays()[0] / 2
    camera = make_intrinsics(64, 48, 240)
    frame = Frame(1 / (1 - slope * x) + step_m * (x > 0), np.zeros((48, 64, 3), np.uint8), Rig(camera, camera))
    PointCloud.from_frame(frame, filtered=False).save(tmp_path / "a.ply", mesh=True)
    assert len(trimesh.load_mesh(tmp_path / "a.ply", process=False).faces) == 2 * 47 * (63 if is_joined else 62)


def test_npz_has_the_mask_the_model_and_its_per_point_values(tmp_path, cloud):
    confidence = np.linspace(0, 1, len(cloud), dtype=np.float32)
    replace(cloud, confidence=confidence, filled=confidence > 0.9, model_name="large").save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        np.testing.assert_array_equal(arrays["mask"], cloud.mask)
        np.testing.assert_array_equal(arrays["confidence"], confidence)
        np.testing.assert_array_equal(arrays["filled"], confidence > 0.9)
        assert arrays["model"] == "large"


@pytest.mark.parametrize("extension", ["ply", "pcd"])
def test_filled_points_are_always_marked_and_confidence_is_optional(tmp_path, cloud, extension):
    confidence = np.linspace(0, 1, len(cloud), dtype=np.float32)
    marked = replace(cloud, confidence=confidence, filled=confidence > 0.9, model_name="模型\nend_header")
    for has_confidence in (False, True):
        marked.save(path := tmp_path / f"a.{extension}", confidence=has_confidence)
        loaded = egp3d.read_cloud(path)
        np.testing.assert_array_equal(loaded.filled, marked.filled)
        np.testing.assert_array_equal(loaded.confidence, confidence if has_confidence else None)
    assert rb"model: \u6a21\u578b end_header" in path.read_bytes()


@pytest.mark.parametrize(("text", "distortion"), [(False, ()), (True, ()), (False, (-0.2, 0.05, 0.002))])
def test_an_organized_pcd_opens_as_a_frame(tmp_path, text, distortion):
    camera = replace(CAMERA, distortion=distortion, cx=30.25)
    frame = make_box_frame(Rig(camera, camera))
    PointCloud.from_frame(frame).save(tmp_path / "a.pcd", organized=True, text=text)
    loaded = egp3d.open_camera(tmp_path / "a.pcd").read()
    np.testing.assert_array_equal(loaded.depth, frame.depth)
    np.testing.assert_array_equal(loaded.color[frame.depth > 0], frame.color[frame.depth > 0])
    np.testing.assert_allclose(loaded.rig.depth.get_rays(), camera.get_rays(), atol=1e-4)


def test_an_organized_pcd_in_other_axes_stays_a_cloud(tmp_path, cloud):
    replace(cloud, points=cloud.points[:, [2, 0, 1]]).save(tmp_path / "a.pcd", organized=True)
    assert parse_source(tmp_path / "a.pcd") is SourceKind.CLOUD


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.ply", {"organized": True}, r"'organized' does not apply to \.ply files\. Use \.pcd"),
        ("a.pcd", {"mesh": True}, r"Use \.ply, \.obj, \.glb"),
        ("a.ply", {"align": "color"}, r"Use \.png"),
        ("a.png", {"align": "left"}, "Cannot align"),
        ("a.png", {}, "needs points on a pixel grid"),
        ("a.ply", {"mesh": True}, "needs points on a pixel grid"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, cloud, name, options, cause):
    with pytest.raises(Egp3dError, match=cause):
        PointCloud(cloud.points).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("a.ply", {}), ("a.pcd", {}), ("a.pcd", {"organized": True})])
@pytest.mark.parametrize("text", [False, True])
def test_open3d_reads_points_colors_and_normals(tmp_path, cloud, open3d, name, options, text):
    replace(cloud, filled=cloud.colored).save(tmp_path / name, normals=True, text=text, **options)
    loaded = open3d.io.read_point_cloud(tmp_path / name, remove_nan_points=True)
    np.testing.assert_allclose(loaded.points, cloud.points, rtol=1e-7)
    np.testing.assert_allclose(np.asarray(loaded.colors) * 255, cloud.colors)
    np.testing.assert_allclose(loaded.normals[0], WALL_NORMAL, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["ply", "pcd", "xyz"])
def test_open3d_reads_survey_coordinates(tmp_path, cloud, open3d, extension):
    origin = np.array([512345.678, 5412345.678, 300])
    replace(cloud, origin=origin).save(tmp_path / f"a.{extension}")
    loaded = open3d.io.read_point_cloud(tmp_path / f"a.{extension}")
    np.testing.assert_allclose(loaded.points, cloud.points + origin, rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["ply", "obj", "glb"])
def test_open3d_reads_meshes(tmp_path, cloud, open3d, extension):
    cloud.save(tmp_path / f"a.{extension}", mesh=True, normals=True)
    mesh = open3d.io.read_triangle_mesh(tmp_path / f"a.{extension}")
    assert len(mesh.triangles) > 0.95 * 2 * 63 * 47
    is_box = np.asarray(mesh.vertices)[:, 2] < 0.7
    np.testing.assert_allclose(np.asarray(mesh.vertices)[is_box, 2], BOX_DEPTH_M, rtol=1e-6)
    assert np.abs(np.asarray(mesh.vertex_colors)[is_box] * 255 - (220, 30, 31)).max() < 0.5


@pytest.mark.slow
def test_open3d_unprojects_the_png_with_its_intrinsics(tmp_path, cloud, open3d):
    cloud.save(tmp_path / "a.png")
    intrinsics = open3d.io.read_pinhole_camera_intrinsic(str(tmp_path / "a.json"))
    loaded = open3d.geometry.PointCloud.create_from_depth_image(open3d.io.read_image(tmp_path / "a.png"), intrinsics)
    np.testing.assert_allclose(loaded.points, cloud.points, atol=0.00051)
