"""Calibrations written by other tools, and as users edit and save them."""

import json
import re

import cv2
import numpy as np
import pytest
import yaml

from egp3d import Egp3dError, read_rig, write_rig
from egp3d.geometry.transforms import make_transform
from tests.support.synthetic_boards import BROWN, COLOR_FROM_DEPTH


def write_kalibr_chain(path, topics, poses, **overrides):
    """`poses` is camera_from_reference for each topic. Camera i has a focal length of 400 + i."""
    chain = {}
    for index, topic in enumerate(topics):
        chain[f"cam{index}"] = {
            "camera_model": "pinhole",
            "intrinsics": [400.0 + index, 400.5, 319.5, 239.5],
            "distortion_model": "radtan",
            "distortion_coeffs": [0.01, -0.02, 0.001, 0.002],
            "resolution": [640, 480],
            "rostopic": topic,
            **overrides,
        }
        if index:
            chain[f"cam{index}"]["T_cn_cnm1"] = (poses[index] @ np.linalg.inv(poses[index - 1])).tolist()
    path.write_text(yaml.safe_dump(chain))
    return path


def write_opencv_file(path, **entries):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in entries.items():
        storage.write(key, value)
    storage.release()


def assert_rigs_close(actual, expected):
    np.testing.assert_allclose(actual.depth.lens_parameters, expected.depth.lens_parameters)
    np.testing.assert_allclose(actual.color.lens_parameters, expected.color.lens_parameters)
    np.testing.assert_allclose(actual.color_from_depth, expected.color_from_depth, atol=1e-12)


@pytest.mark.parametrize(
    ("topics", "depth_index", "color_index"),
    [
        (["/camera/infra1/image_raw", "/camera/color/image_raw"], 0, 1),
        (["/rgb/image_raw", "/ir/image_raw"], 1, 0),
        (["/camera/color/image_raw", "/camera/infra2/image_rect_raw", "/camera/infra1/image_rect_raw"], 2, 0),
        (["/tof/amplitude", "/depth_camera/RGB/image"], 0, 1),
    ],
)
def test_kalibr_cameras_are_selected_by_topic(tmp_path, topics, depth_index, color_index):
    poses = [make_transform((-0.05, 0, 0), (0, 0.01, 0))] * len(topics)
    poses[depth_index], poses[color_index] = np.eye(4), COLOR_FROM_DEPTH
    rig = read_rig(write_kalibr_chain(tmp_path / "camchain.yaml", topics, poses))
    assert (rig.depth.fx, rig.color.fx) == (400 + depth_index, 400 + color_index)
    assert (rig.depth.lens, rig.depth.distortion) == ("brown", (0.01, -0.02, 0.001, 0.002))
    np.testing.assert_allclose(rig.color_from_depth, COLOR_FROM_DEPTH, atol=1e-12)


def test_kalibr_equidistant_model_is_fisheye(tmp_path):
    path = write_kalibr_chain(tmp_path / "a.yaml", ["/ir", "/rgb"], [np.eye(4)] * 2, distortion_model="equidistant")
    assert read_rig(path).color.lens == "fisheye"


@pytest.mark.parametrize(
    ("topics", "overrides", "cause"),
    [
        (["/cam0/image_raw", "/cam1/image_raw"], {}, "Expected one infrared and one colour"),
        (["/camera/infra1/image", "/camera/infra2/image"], {}, "Expected one infrared and one colour"),
        (["/color"], {}, "Expected one infrared and one colour"),
        (["/ir", "/rgb"], {"camera_model": "omni"}, "'omni'; expected pinhole"),
        (["/ir", "/rgb"], {"distortion_model": "fov"}, "Unknown distortion model 'fov'"),
    ],
)
def test_ambiguous_or_unsupported_kalibr_chain_is_refused(tmp_path, topics, overrides, cause):
    with pytest.raises(Egp3dError, match=cause):
        read_rig(write_kalibr_chain(tmp_path / "a.yaml", topics, [np.eye(4)] * 2, **overrides))


@pytest.mark.parametrize("shift_mm", [None, -20.0])
def test_iai_kinect2_directory_has_kinect_sizes_and_depth_shift(tmp_path, shift_mm):
    for name, (focal, cx, cy) in {"ir": (365.0, 256, 208), "color": (1060.0, 955, 535)}.items():
        write_opencv_file(
            tmp_path / f"calib_{name}.yaml",
            cameraMatrix=np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]),
            distortionCoefficients=np.array([[0.09, -0.27, 0, 0, 0.1]]),
            rotation=np.eye(3),
        )
    write_opencv_file(tmp_path / "calib_pose.yaml", rotation=np.eye(3), translation=np.array([[-0.052], [0], [0]]))
    if shift_mm:
        write_opencv_file(tmp_path / "calib_depth.yaml", depthShift=shift_mm)
    rig = read_rig(tmp_path)
    assert (rig.depth.width, rig.depth.height, rig.color.width, rig.color.height) == (512, 424, 1920, 1080)
    assert (rig.depth.fx, rig.color.fx, rig.color_from_depth[0, 3]) == (365, 1060, -0.052)
    assert rig.apply_depth_correction(np.array(1.0)) == pytest.approx(0.98 if shift_mm else 1.0)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("matrix", [[525, 0, 0, 0, 526, 0, 319.5, 239.5, 1], [525, 0, 319.5, 0, 526, 239.5, 0, 0, 1]])
def test_open3d_intrinsics_give_a_registered_rig(tmp_path, matrix, nested):
    entry = {"width": 640, "height": 480, "intrinsic_matrix": matrix, "depth_scale": 1000.0}
    (tmp_path / "intrinsic.json").write_text(json.dumps({"intrinsic": entry} if nested else entry))
    rig = read_rig(tmp_path / "intrinsic.json")
    assert rig.registered and rig.depth == rig.color and not rig.corrects_depth
    assert rig.depth.lens_parameters[:4] == (525, 526, 319.5, 239.5)


def test_intrinsics_written_by_open3d_are_read(tmp_path):
    open3d = pytest.importorskip("open3d")
    camera = open3d.camera.PinholeCameraIntrinsic(640, 480, 525, 526, 319.5, 239.5)
    open3d.io.write_pinhole_camera_intrinsic(str(tmp_path / "a.json"), camera)
    assert read_rig(tmp_path / "a.json").depth.lens_parameters[:4] == (525, 526, 319.5, 239.5)


def test_column_major_camera_matrix_is_refused(tmp_path):
    write_rig(BROWN, tmp_path / "ros")
    data = yaml.safe_load((tmp_path / "ros/depth.yaml").read_text())
    data["camera_matrix"]["data"] = np.reshape(data["camera_matrix"]["data"], (3, 3)).T.ravel().tolist()
    (tmp_path / "ros/depth.yaml").write_text(yaml.safe_dump(data))
    with pytest.raises(Egp3dError, match=r"depth\.yaml.*column-major"):
        read_rig(tmp_path / "ros")


def use_decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


@pytest.mark.parametrize(
    "edit",
    [
        str.upper,
        lambda text: f"Lab camera 3\n\n{text}",
        lambda text: text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", ""),
        lambda text: use_decimal_commas(text.replace(",", ";")),
    ],
    ids=["upper case", "title", "empty rows", "semicolons", "spaces", "semicolons and decimal commas"],
)
def test_edited_yaml_reads_the_same(tmp_path, edit):
    write_rig(BROWN, tmp_path / "ros")
    for path in (tmp_path / "ros").iterdir():
        path.write_text(edit(path.read_text()), newline="")
    assert_rigs_close(read_rig(tmp_path / "ros"), BROWN)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("[0,09, -0,2, 0, 0]", "decimal commas"),
        ("{rows: 1, cols: 4, data: [0,09, -0.2, 0, 0]}", "5 numbers; expected 4"),
        ("[1,234; 0; 0; 0]", "decimals or thousands"),
    ],
)
def test_ambiguous_commas_are_refused(tmp_path, entry, cause):
    write_rig(BROWN, tmp_path / "ros")
    with (tmp_path / "ros/depth.yaml").open("a") as file:
        file.write(f"distortion_coefficients: {entry}\n")
    with pytest.raises(Egp3dError, match=cause):
        read_rig(tmp_path / "ros")
