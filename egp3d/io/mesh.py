"""Reading and writing triangle meshes."""

from os import PathLike
from pathlib import Path

import numpy as np

from egp3d.errors import InputError
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors, write_atomically

MESH_FORMATS = ("ply", "obj", "glb")


class EmptyMeshError(InputError):
    """There is no triangle to write."""


def read_mesh(path: Path) -> tuple[Array, Array]:
    """Return the (V, 3) vertices and (F, 3) vertex indices of a PLY, OBJ, STL or OFF file."""
    import trimesh

    with add_path_to_errors(path), path.open("rb") as stream:
        try:
            mesh = trimesh.load(stream, path.suffix.lower()[1:], force="mesh", process=False, skip_materials=True)
            vertices = np.array(mesh.vertices)
            faces = np.array(mesh.faces)
        except Exception as error:
            raise InputError("This is not a mesh, or it is damaged. Export it again as PLY.") from error
        if not (len(faces) and np.isfinite(vertices).all() and mesh.area > 0):
            raise InputError("The file has no triangles. Give a mesh, not a cloud.")
        return vertices, faces


def parse_mesh_format(suffix: str) -> str:
    """Return the mesh format that a file extension names, in lower case and without its dot."""
    file_format = suffix.lower().removeprefix(".")
    if file_format not in MESH_FORMATS:
        raise InputError(f"'{suffix}' is not a mesh format. Use .ply, .obj or .glb.")
    return file_format


def check_has_faces(faces: Array, path: str | PathLike[str]) -> None:
    if not len(faces):
        raise EmptyMeshError(f"The mesh for {path} has no triangles. Check the depth range and the selected object.")


def write_mesh(
    path: str | PathLike[str],
    vertices: Array,
    faces: Array,
    colors: Array | None = None,
    *,
    normals: Array | None = None,
    overwrite: bool = True,
) -> None:
    """Write a PLY, OBJ or GLB file, chosen by the extension of `path`. It appears whole or not at all.

    `vertices` is (V, 3), and `faces` holds (F, 3) vertex indices, counterclockwise as seen from the front.
    `colors` is (V, 3) uint8 RGB and `normals` is (V, 3). Coordinates are stored as given, in single precision.
    """
    import trimesh

    file_format = parse_mesh_format(Path(path).suffix)
    check_has_faces(faces, path)
    mesh = trimesh.Trimesh(vertices, faces, vertex_colors=colors, vertex_normals=normals, process=False)
    normals_option = "vertex_normal" if file_format == "ply" else "include_normals"
    with write_atomically(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as stream:
        mesh.export(stream, file_format, **{normals_option: normals is not None})
