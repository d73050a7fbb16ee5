import errno
import io
import locale
import os
import shutil
import subprocess

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from egp3d import Egp3dError, PointCloud
from egp3d.errors import Cancelled

KINDS = [("ply", False), ("ply", True), ("pcd", False), ("pcd", True), ("xyz", True), ("npz", False)]
THREE = PointCloud([[0.1, 0.2, 0.5], [-1.5, 0, 2], [1e-5, 3, 40]], [[255, 0, 7], [1, 2, 3], [0, 128, 255]])


def read_pcd(path):
    """From PCL's description of the format, sharing nothing with the writer."""
    header = {}
    with path.open("rb") as stream:
        while "DATA" not in header:
            key, *values = stream.readline().decode().split()
            header[key] = values
        body = stream.read()
    row = np.dtype(
        [(n, f"<{t.lower()}{s}") for n, t, s in zip(*map(header.get, ("FIELDS", "TYPE", "SIZE")), strict=True)]
    )
    table = np.frombuffer(body, row) if header["DATA"] == ["binary"] else np.loadtxt(io.BytesIO(body), row, ndmin=1)
    assert len(table) == int(header["POINTS"][0]) == int(header["WIDTH"][0])
    colors = np.column_stack([table["rgb"] >> shift & 255 for shift in (16, 8, 0)]) if "rgb" in row.names else None
    return np.column_stack([table[axis] for axis in "xyz"]), colors


def read_with_other_library(path):
    if path.suffix == ".pcd":
        return read_pcd(path)
    if path.suffix == ".xyz":
        return np.loadtxt(path, np.float32, ndmin=2), None
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as file:
            return file["points"], file.get("colors")
    with path.open("rb") as stream:
        loaded = trimesh.exchange.ply.load_ply(stream)
    return loaded["vertices"].astype(np.float32), loaded.get("vertex_colors")


@pytest.mark.parametrize(("extension", "text"), KINDS)
@given(
    points=arrays(np.float32, (3, 3), elements=st.floats(-1000, 1000, width=32)),
    colors=st.none() | arrays(np.uint8, (3, 3)),
)
def test_another_reader_gets_the_same_values(tmp_path_factory, extension, text, points, colors):
    path = tmp_path_factory.getbasetemp() / f"cloud.{extension}"
    PointCloud(points, colors).save(path, text=text)
    read_points, read_colors = read_with_other_library(path)
    np.testing.assert_array_equal(read_points, points)
    if extension != "xyz":
        np.testing.assert_array_equal(read_colors, colors)


def test_text_has_one_vertex_per_line_and_the_header_names_frame_and_unit(tmp_path):
    THREE.save(tmp_path / "a.PLY", text=True)
    header, body = (tmp_path / "a.PLY").read_text().split("end_header\n")
    assert "unit: metres; frame: depth camera, x right, y down, z forward" in header
    assert [len(line.split()) for line in body.splitlines()] == [6, 6, 6]
    np.testing.assert_allclose(np.array(body.split()[:3], float), (0.1, 0.2, 0.5))


@pytest.fixture(params=["C", "de_DE"])
def any_locale(request, tmp_path_factory, monkeypatch):
    previous_locale = locale.setlocale(locale.LC_NUMERIC)
    if request.param != "C":
        if not shutil.which("localedef"):
            pytest.skip("localedef is needed to make a comma-decimal locale")
        directory = tmp_path_factory.getbasetemp()
        if not (directory / "de_DE").exists():
            subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", directory / "de_DE"], check=True)
        monkeypatch.setenv("LOCPATH", str(directory))
        locale.setlocale(locale.LC_NUMERIC, "de_DE")
        assert locale.str(0.5) == "0,5"
    yield
    locale.setlocale(locale.LC_NUMERIC, previous_locale)


@pytest.mark.parametrize(("extension", "text"), KINDS)
def test_nan_points_are_left_out_and_decimals_are_points(tmp_path, any_locale, extension, text):
    points = np.arange(30).reshape(10, 3) + 0.25
    points[2, 0] = points[7] = np.nan
    path = tmp_path / f"a.{extension}"
    PointCloud(points, np.zeros((10, 3), np.uint8)).save(path, text=text)
    np.testing.assert_array_equal(read_with_other_library(path)[0], np.delete(points, [2, 7], 0))
    if extension == "ply":
        assert b"element vertex 8\n" in path.read_bytes()


@pytest.mark.parametrize(("extension", "text"), KINDS)
def test_a_large_cloud_round_trips_through_any_directory_name(tmp_path, extension, text):
    points = np.random.default_rng(0).normal(size=(40_000, 3)).astype(np.float32)
    path = tmp_path / "テスト é" / "恐龙 01" / f"雲.{extension}"
    PointCloud(points).save(path, text=text)
    np.testing.assert_array_equal(read_with_other_library(path)[0], points)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_read_only_directory_is_an_error(tmp_path):
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        with pytest.raises(Egp3dError, match=r"Cannot write .*a\.ply: Permission denied\. Choose a directory"):
            THREE.save(tmp_path / "a.ply")
    finally:
        os.seteuid(user)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), Cancelled()])
def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, failure):
    def fail(_):
        raise failure

    path = tmp_path / "a.ply"
    path.write_text("old")
    with pytest.raises(Egp3dError):
        THREE.save(path, progress=fail)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(Egp3dError, match=r"'\.las' is not a cloud format\. Use \.ply"):
        THREE.save(tmp_path / "a.las")


def test_colours_from_0_to_1_are_refused_rather_than_made_black():
    with pytest.raises(Egp3dError, match="uint8"):
        PointCloud(np.zeros((1, 3)), [[0.2, 0.5, 0.9]])
