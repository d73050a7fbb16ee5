import numpy as np
import pytest
import trimesh

from egp3d import Egp3dError
from egp3d.io.mesh import MESH_FORMATS, write_mesh

VERTICES = np.array([[0, 0, 1], [0.25, 0, 1], [0, 0.5, 1], [0.25, 0.5, 1.125]], np.float32)
FACES = np.array([[0, 2, 1], [1, 2, 3]])
COLORS = np.array([[255, 0, 7], [1, 2, 3], [0, 128, 255], [9, 9, 9]], np.uint8)


@pytest.mark.parametrize("file_format", MESH_FORMATS)
def test_write_mesh_keeps_vertices_faces_and_colors(tmp_path, file_format):
    path = tmp_path / f"mesh.{file_format}"
    write_mesh(path, VERTICES, FACES, COLORS)
    mesh = trimesh.load_mesh(path, process=False)
    np.testing.assert_allclose(mesh.vertices[mesh.faces], VERTICES[FACES])
    np.testing.assert_array_equal(mesh.visual.vertex_colors[mesh.faces][..., :3], COLORS[FACES])
    with pytest.raises(Egp3dError, match="already exists"):
        write_mesh(path, VERTICES, FACES, overwrite=False)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "faces", "cause"), [("a.stl", FACES, "not a mesh format"), ("a.ply", [], "no tri")])
def test_write_mesh_refuses_bad_input(tmp_path, name, faces, cause):
    with pytest.raises(Egp3dError, match=cause):
        write_mesh(tmp_path / name, VERTICES, faces)
