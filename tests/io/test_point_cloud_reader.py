import struct
import tracemalloc

import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from egp3d import Egp3dError, PointCloud, read_cloud

POINTS = np.array([[1.5, -2.25, 3], [0.001, 5, -6.5], [7, 8.125, 900]])
COLORS = np.array([[255, 0, 10], [1, 2, 3], [0, 128, 64]], np.uint8)
ABSURD_PCD = (
    b"VERSION 0.7\nFIELDS x y z i\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 2000000000\n"
    b"WIDTH 10\nHEIGHT 1\nPOINTS 10\nDATA binary\n"
)
RNG = np.random.default_rng(0)
MANY_POINTS = RNG.uniform(-1, 1, (60, 3)).round(4) + np.array([0, 0, 3])
MANY_COLORS = RNG.integers(0, 256, (60, 3)).astype(np.uint8)
CLEAN = "1.5 -2.25 3\n0.001 5 -6.5\n7 8.125 900\n"


@pytest.mark.parametrize(
    ("extension", "text"), [("ply", False), ("ply", True), ("pcd", False), ("pcd", True), ("npz", False)]
)
@given(
    arrays(np.float32, st.tuples(st.integers(2, 30), st.just(3)), elements=st.floats(-50, 50, width=32)), st.booleans()
)
def test_what_is_saved_is_read_back(tmp_path_factory, extension, text, points, colored):
    colors = (np.arange(points.size).reshape(-1, 3) * 37 % 256).astype(np.uint8) if colored else None
    PointCloud(points, colors).save(path := tmp_path_factory.mktemp("c") / f"恐龙.{extension}", text=text)
    loaded = read_cloud(path)
    np.testing.assert_allclose(loaded.points + loaded.origin, points, rtol=1e-6, atol=1e-30)
    np.testing.assert_array_equal(loaded.colors, colors)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", ";"),
        CLEAN.replace(" ", ";").replace(".", ","),
        CLEAN.replace(".", ","),
        CLEAN.replace(" ", "\t").replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace("\n", "\n\n  \n").replace(" ", "   "),
        "Scan of 3 points, 2027\n\nX,Y,Z\n" + CLEAN.replace(" ", ",").replace("\n", ",\n,,\n"),
        "3\n# a comment\n" + CLEAN + "# the end",
        '"id";"Z (mm)";"x";"y"\n"1";"3";"1.5";"-2.25"\n2;-6.5;1e-3;5\n3;900;7;8.125\n',
        "x y z\nmm mm mm\n" + CLEAN,
        "//X Y Z\n" + CLEAN + "nan nan nan\n",
        "Point,Northing,Easting,Elevation,Code\n1,-2.25,1.5,3,\n2,5,0.001,-6.5,7\n3,8.125,7,900,tree\n",
        '"Points:0","Points:1","Points:2"\n' + CLEAN.replace(" ", ","),
        '"1,5","-2,25",3\n"0,001",5,"-6,5"\n7,"8,125",900\n',
        "0,1,2\n" + CLEAN.replace(" ", ","),
        ",0,1,2\n0,1.5,-2.25,3\n1,0.001,5,-6.5\n2,7,8.125,900\n",
        ",x,y,z\n0,1.5,-2.25,3\n1,0.001,5,-6.5\n2,7,8.125,900\n",
        "# columns: x y z\n" + CLEAN,
        "Scan of my desk\n" + CLEAN.replace("\n", " 0.5\n"),
        "//X Y Z\n3\n" + CLEAN,
        "V1,V2,V3\n" + CLEAN.replace(" ", ","),
        "0 0 0\n" + CLEAN + "0 0 0\n",
        "name,x,y,z\na,1.5,-2.25,3\nb,0.001,5,-6.5\nc,7,8.125,900\n",
    ],
)
def test_text_as_people_save_it_gives_the_clean_result(tmp_path, text):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.CSV").points, POINTS.astype(np.float32))


@pytest.mark.parametrize(
    ("columns", "colored"),
    [
        ([COLORS], True),
        ([COLORS / 255], True),
        ([[0.3] * 3, COLORS], True),
        ([COLORS, [255] * 3], True),
        ([np.eye(3)], False),
    ],
    ids=["bytes", "fractions", "after intensity", "before alpha", "normals"],
)
@pytest.mark.parametrize("extension", ["xyz", "npy"])
def test_unnamed_colour_columns_are_told_from_normals(tmp_path, columns, colored, extension):
    (np.savetxt if extension == "xyz" else np.save)(tmp_path / f"a.{extension}", np.column_stack([POINTS, *columns]))
    np.testing.assert_array_equal(read_cloud(tmp_path / f"a.{extension}").colors, COLORS if colored else None)


def test_other_programs_files_are_read(tmp_path):
    trimesh.Trimesh(POINTS, [[0, 1, 2]], vertex_colors=COLORS, process=False).export(tmp_path / "a.ply")
    packed = np.column_stack([POINTS.astype(np.float32), pypcd4.PointCloud.encode_rgb(COLORS)])
    pypcd4.PointCloud.from_xyzrgb_points(packed).save(tmp_path / "a.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    for name in ("a.ply", "a.pcd"):
        cloud = read_cloud(tmp_path / name)
        np.testing.assert_allclose(cloud.points, POINTS, rtol=1e-6)
        np.testing.assert_array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize("extension", ["ply", "pcd", "xyz", "npz"])
def test_survey_coordinates_keep_their_millimetres(tmp_path, extension):
    survey_points = POINTS + np.array([512345.678, 5412345.678, 0])
    np.save(tmp_path / "far.npy", survey_points)
    read_cloud(tmp_path / "far.npy").save(tmp_path / f"again.{extension}")
    loaded = read_cloud(tmp_path / f"again.{extension}")
    np.testing.assert_allclose(loaded.points + loaded.origin, survey_points, rtol=0, atol=1e-4)
    assert b"metres" not in (tmp_path / f"again.{extension}").read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", b"", "No line starts"),
        ("a.xyz", b"1 2\n3 4\n", "No line starts"),
        ("a.xyz", b"1 2 3\n\n4 5\n", "Line 3 has 2 values"),
        ("a.csv", b"1,2,3\n4,five,6\n", "Line 2 has 'five'"),
        ("a.csv", b"1,2,3\n#DIV/0!,5,6\n", "Line 2 has '#DIV/0!'"),
        ("a.csv", b"x,y,z\n1,5,2,5,3,5\n", "names 3 columns"),
        ("a.txt", b"1.5\tn/a\t2.5\n1\t2\t3\n", "Line 1 is not a row of 3 numbers"),
        ("a.csv", b"(1.5),(2),3\n1,2,3\n", "Line 1 is not a row of 3 numbers"),
        ("a.txt", b"1.5 2.5\n1 2 3\n", "Line 1 is not a row of 3 numbers"),
        ("a.txt", b"1,234.5\t2\t3\n", "No line starts"),
        ("a.txt", b"1,234\t2.5\t3\n", "both commas and points"),
        ("a.csv", b"lon,lat,alt\n8.5,47.3,400\n", "names no x, y and z.*--columns"),
        ("a.csv", b"time,a,b,c\n0.5,8.5,47.3,400\n", "names no x, y and z"),
        ("a.csv", b"x,y,z,X\n1,2,3,4\n", "Two columns could be x"),
        ("a.csv", b"0,1,2\n5,6,7\n8,9,4\n", "column numbers or a point"),
        ("a.csv", b"x,y,z\n1,2,3\n4,,6\n", "Line 3 has ''"),
        ("a.pcd", ABSURD_PCD, "2,000,000,003 values per point"),
        ("a.csv", "1,2,3".encode("utf-16"), "UTF-8"),
        ("a.ply", b"not a ply", "not a whole PLY"),
        ("a.ply", b"ply\nformat ascii 1.0\nelement vertex 99999999999\nend_header\n", "over the limit"),
        ("a.pcd", b"POINTS 3\n", "not a whole PCD"),
        ("a.npy", b"\x80\x04N.", "not a whole NPY"),
        ("a.las", b"", "not a cloud format"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Egp3dError, match=f"{name}.*{cause}"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize(("extension", "text"), [("ply", False), ("ply", True), ("pcd", False), ("pcd", True)])
def test_a_file_cut_short_is_refused(tmp_path, extension, text):
    PointCloud(np.random.default_rng(0).random((50, 3))).save(path := tmp_path / f"a.{extension}", text=text)
    path.write_bytes(path.read_bytes()[:-120])
    with pytest.raises(Egp3dError, match="again"):
        read_cloud(path)


def save_table(path, *columns):
    (np.save if path.suffix == ".npy" else np.savetxt)(path, np.column_stack(columns))
    return path


def assert_is_many_points(cloud, colors=MANY_COLORS):
    np.testing.assert_allclose(cloud.points, MANY_POINTS, atol=1e-6)
    np.testing.assert_array_equal(cloud.colors, colors)


@pytest.mark.parametrize("name", ["a.txt", "a.npy"])
@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ([np.arange(60), MANY_POINTS, MANY_COLORS], "id,x,y,z,r,g,b"),
        ([RNG.permutation(60) + 1000, MANY_POINTS, MANY_COLORS], "_ x y z red green blue"),
        ([1.7e9 + np.arange(60) / 7, MANY_POINTS, MANY_COLORS], "time,x,y,z,r,g,b"),
        ([np.arange(60) / 30, MANY_POINTS, MANY_COLORS], "time,x,y,z,r,g,b"),
        ([RNG.integers(0, 640, (60, 2)), MANY_POINTS, MANY_COLORS], ["u", "v", "X", "Y", "Z", "R", "G", "B"]),
        ([MANY_POINTS, MANY_COLORS, RNG.integers(0, 256, 60)], "x,y,z,r,g,b"),
        ([MANY_POINTS, RNG.integers(0, 256, 60), MANY_COLORS], "x,y,z,intensity,r,g,b"),
    ],
    ids=["row numbers", "shuffled IDs", "timestamps", "elapsed time", "pixels", "intensity last", "intensity first"],
)
def test_ambiguous_columns_are_refused_until_named(tmp_path, name, table, columns):
    path = save_table(tmp_path / name, *table)
    with pytest.raises(Egp3dError, match="--columns"):
        read_cloud(path)
    assert_is_many_points(read_cloud(path, columns))


def test_labels_are_not_taken_for_a_color_channel(tmp_path):
    with pytest.raises(Egp3dError, match="unclear which"):
        read_cloud(save_table(tmp_path / "a.txt", MANY_POINTS, MANY_COLORS[:, :2], np.arange(60) % 4))


def test_colors_are_found_among_other_unnamed_columns(tmp_path):
    intensity = np.arange(60) * 33
    cloud = read_cloud(save_table(tmp_path / "a.txt", MANY_POINTS, MANY_COLORS, intensity, np.arange(60) % 4))
    assert_is_many_points(cloud)
    np.testing.assert_array_equal(cloud.attributes["column_7"], intensity)
    assert_is_many_points(read_cloud(save_table(tmp_path / "a.pts", MANY_POINTS, intensity % 256, MANY_COLORS)))


def test_named_columns_may_skip_text(tmp_path):
    (tmp_path / "a.csv").write_text("Name,N,E,H\n" + "".join(f"P{x},{y},{x},{z}\n" for x, y, z in MANY_POINTS))
    assert_is_many_points(read_cloud(tmp_path / "a.csv", "_,y,x,z"), None)


@pytest.mark.parametrize("dtype", [np.float32, np.uint32])
def test_packed_colors_in_text_are_unpacked(tmp_path, dtype):
    packed = (MANY_COLORS @ np.array([65536, 256, 1])).astype(np.uint32).view(dtype)
    np.savetxt(tmp_path / "a.csv", np.column_stack([MANY_POINTS, packed]), "%.10g", ",", header="x,y,z,rgb")
    assert_is_many_points(read_cloud(tmp_path / "a.csv"))


@pytest.mark.parametrize("shape", [(6, 60), (1, 6, 60), (6, 10, 6)])
def test_transposed_and_organized_arrays_are_read(tmp_path, shape):
    table = np.column_stack([MANY_POINTS, MANY_COLORS])
    np.save(tmp_path / "a.npy", (table.T if shape[-1] == 60 else table).reshape(shape))
    assert_is_many_points(read_cloud(tmp_path / "a.npy"))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((48, 64), "u2"), ((48, 64), "f4"), ((48, 64, 1), "f4"), ((1, 48, 64), "f4"), ((48, 64, 3), "u1")],
)
def test_an_image_in_npy_is_not_a_cloud(tmp_path, shape, dtype):
    np.save(tmp_path / "a.npy", np.ones(shape, dtype))
    with pytest.raises(Egp3dError, match="For a depth image, add --color"):
        read_cloud(tmp_path / "a.npy")


def test_a_depth_image_in_csv_is_not_a_cloud(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.full((48, 64), 1000), "%d", ",")
    with pytest.raises(Egp3dError, match="64 unnamed columns, as an image would"):
        read_cloud(tmp_path / "a.csv")


def test_a_zero_point_is_left_out_only_if_it_is_off_the_surface(tmp_path):
    assert_is_many_points(read_cloud(save_table(tmp_path / "a.xyz", np.vstack([[0, 0, 0], MANY_POINTS]))), None)
    plane = np.column_stack([*np.indices((10, 10)).reshape(2, -1) / 7, np.zeros(100)])
    assert len(read_cloud(save_table(tmp_path / "b.xyz", plane))) == 100


def test_a_long_road_in_survey_coordinates_keeps_its_millimetres(tmp_path):
    road = RNG.uniform(0, 1, (50, 3)) * (8000, 20, 1) + (512000, 5412345, 300)
    cloud = read_cloud(save_table(tmp_path / "a.xyz", road))
    np.testing.assert_allclose(cloud.points + cloud.origin, road, rtol=0, atol=2e-4)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_other_elements_lists_and_comments_is_read(tmp_path, encoding):
    header = f"""ply
format {encoding} 1.0
comment Cr\xe9\xe9 par M\xfcller; element vertex 5
obj_info num_cols 1
element material 2
property list uchar int ids
element face 0
element vertex 60
property float64 x
property double y
property double z
property list uint8 short views
property float diffuse_red
property float diffuse_green
property float diffuse_blue
element camera 1
property float view_px
end_header
"""
    rows = [("Bii", (2, 7, 8)), ("B", (0,))]
    rows += [
        ("dddBhfff", (*point, 1, 9, *color / 254.9)) for point, color in zip(MANY_POINTS, MANY_COLORS, strict=True)
    ]
    rows += [("f", (0.5,))]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\r\n" for _, values in rows).encode()
    else:
        body = b"".join(struct.pack((">" if "big" in encoding else "<") + types, *values) for types, values in rows)
    (tmp_path / "a.ply").write_bytes(header.replace("\n", "\r\n").encode("latin-1") + body)
    assert_is_many_points(read_cloud(tmp_path / "a.ply"))


def test_pcd_padding_is_skipped_and_other_fields_are_kept(tmp_path):
    header = "VERSION .7\nFIELDS x y z _ intensity _\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\nCOUNT 1 1 1 4 1 12\n"
    header += "WIDTH 60\nHEIGHT 1\nPOINTS 60\nDATA binary\n"
    rows = np.column_stack([MANY_POINTS, np.zeros(60), np.arange(60), np.zeros((60, 3))]).astype("<f4")
    (tmp_path / "a.pcd").write_bytes(header.encode() + rows.tobytes())
    cloud = read_cloud(tmp_path / "a.pcd")
    assert_is_many_points(cloud, None)
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {"intensity": list(range(60))}


@pytest.mark.parametrize("extension", ["ply", "pcd", "npz"])
def test_normals_and_attributes_survive_saving(tmp_path, extension):
    (tmp_path / "a.csv").write_text("x,y,z,Nx,Ny,Nz,Intensity,GPS time,file\n1,2,3,0,0,1,985,1700000000.25,2\n")
    read_cloud(tmp_path / "a.csv").save(tmp_path / f"b.{extension}")
    cloud = read_cloud(tmp_path / f"b.{extension}")
    assert cloud.normals.tolist() == [[0, 0, 1]]
    assert {name: values.item() for name, values in cloud.attributes.items()} == {
        "intensity": 985,
        "gps_time": 1700000000.25,
        "file": 2,
    }


@pytest.mark.slow
def test_text_is_parsed_in_chunks(tmp_path):
    path = tmp_path / "a.xyz"
    path.write_text("0.123456 -1.234567 2.345678\n" * 400_000)
    tracemalloc.start()
    try:
        assert len(read_cloud(path)) == 400_000
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3 * path.stat().st_size
    path.write_text(path.read_text() + "1 2 oops\n")
    with pytest.raises(Egp3dError, match="Line 400001 has 'oops'"):
        read_cloud(path)
