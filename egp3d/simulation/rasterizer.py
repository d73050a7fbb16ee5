"""Rendering meshes through any lens. Every pixel's own ray meets the triangles, so depth is exact."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.simulation.mesh_primitives import Mesh
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile


@dataclass(frozen=True, eq=False)
class SceneObject:
    mesh: Mesh
    texture: Array  # uint8 RGB
    repeats: float = 1.0
    gloss: float = 0.0
    reflectance: float = 0.6  # in infrared


class Light(NamedTuple):
    toward: Array  # a unit vector, in the scene's frame
    ambient: float


class RenderBuffers(NamedTuple):
    depth: Array  # z in metres; infinite where nothing is
    color: Array
    reflected: Array  # the fraction of the camera's own infrared light that comes back, before distance

    def copy(self) -> "RenderBuffers":
        return RenderBuffers(*(layer.copy() for layer in self))

    @classmethod
    def create_blank(cls, camera: Intrinsics) -> "RenderBuffers":
        shape = camera.height, camera.width
        return cls(np.full(shape, np.inf, np.float32), np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.float32))


def render_scene(
    objects: Iterable[SceneObject],
    light: Light,
    camera: Intrinsics,
    camera_from_scene: Array,
    over: RenderBuffers | None = None,
) -> RenderBuffers:
    """Draw into blank buffers, or into a copy of `over`."""
    buffers = RenderBuffers.create_blank(camera) if over is None else over.copy()
    toward = camera_from_scene[:3, :3] @ light.toward
    for scene_object in objects:
        mesh = scene_object.mesh.transform(camera_from_scene)
        distance = np.linalg.norm(mesh.points, axis=1, keepdims=True)
        view_cosine = -(mesh.normals * mesh.points).sum(1, keepdims=True) / distance
        normals = mesh.normals * np.where(view_cosine < 0, -1, 1)
        light_cosine = normals @ toward
        diffuse = light.ambient + (1.1 - light.ambient) * (0.35 + 0.65 * light_cosine).clip(0)
        specular = (
            255
            * scene_object.gloss
            * (2 * light_cosine * np.abs(view_cosine[:, 0]) + mesh.points @ toward / distance[:, 0]).clip(0) ** 16
        )
        uv = mesh.uv * scene_object.repeats * scene_object.texture.shape[1::-1]
        attributes = np.column_stack(
            [uv, diffuse, specular, scene_object.reflectance * (0.1 + 0.9 * np.abs(view_cosine))]
        )
        boxes = _compute_pixel_boxes(camera.project(mesh.points)[mesh.faces.T], camera)
        visible_faces = np.flatnonzero((boxes[:, :2] < boxes[:, 2:]).all(1))
        corners = mesh.points[mesh.faces[visible_faces]]
        # A ray times these three vectors gives its hit's barycentric weights, over the hit's depth.
        planes = np.cross(corners[:, [1, 2, 0]], corners[:, [2, 0, 1]])
        volume = (planes[:, 0] * corners[:, 0]).sum(1)
        planes /= np.where(volume == 0, np.nan, volume)[:, None, None]
        texture = np.array(scene_object.texture, order="C")
        _draw_triangles(
            planes,
            boxes[visible_faces].astype(np.int64),
            mesh.faces[visible_faces],
            attributes,
            texture,
            camera.get_rays(),
            *buffers,
        )
    return buffers


def _compute_pixel_boxes(corners: Array, camera: Intrinsics) -> Array:
    """Return left, top, right and bottom around (3, N, 2) pixels, with room for edges that the lens bends."""
    low, high = corners.min(0), corners.max(0)
    margin = 0.1 * (high - low).max(1, keepdims=True) if camera.distortion or camera.lens == "fisheye" else 1e-6
    size = camera.width, camera.height
    return np.hstack([np.ceil(low - margin).clip(0, size), np.floor(high + margin + 1).clip(0, size)])


@jit_compile
def _draw_triangles(
    planes: Array, boxes: Array, faces: Array, attributes: Array, texture: Array, rays: Array,
    depth: Array, color: Array, reflected: Array,
) -> None:  # fmt: skip
    rows, columns = texture.shape[0], texture.shape[1]
    for face in range(faces.shape[0]):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        for row in range(boxes[face, 1], boxes[face, 3]):
            for column in range(boxes[face, 0], boxes[face, 2]):
                x, y = rays[0, row, column], rays[1, row, column]
                a = planes[face, 0, 0] * x + planes[face, 0, 1] * y + planes[face, 0, 2]
                b = planes[face, 1, 0] * x + planes[face, 1, 1] * y + planes[face, 1, 2]
                c = planes[face, 2, 0] * x + planes[face, 2, 1] * y + planes[face, 2, 2]
                if not ((a >= -1e-9) & (b >= -1e-9) & (c >= -1e-9) and (a + b + c) * depth[row, column] > 1):
                    continue
                z = 1 / (a + b + c)
                a, b, c = a * z, b * z, c * z
                u = np.uint32(a * attributes[i, 0] + b * attributes[j, 0] + c * attributes[k, 0]) % np.uint32(columns)
                v = np.uint32(a * attributes[i, 1] + b * attributes[j, 1] + c * attributes[k, 1]) % np.uint32(rows)
                diffuse = a * attributes[i, 2] + b * attributes[j, 2] + c * attributes[k, 2]
                specular = a * attributes[i, 3] + b * attributes[j, 3] + c * attributes[k, 3]
                depth[row, column] = z
                reflected[row, column] = a * attributes[i, 4] + b * attributes[j, 4] + c * attributes[k, 4]
                for channel in range(3):
                    intensity = texture[v, u, channel] * diffuse + specular
                    color[row, column, channel] = intensity if intensity < 255 else 255
