"""Writing a cloud as points, a mesh or a depth image. A new format takes a module and a line in `_WRITERS`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.geometry.grid_surface import estimate_grid_normals, orient_normals, triangulate_grid
from egp3d.geometry.neighbors import estimate_normals
from egp3d.io.cloud_formats.contents import CloudContents
from egp3d.io.cloud_formats.numpy_arrays import write_npz
from egp3d.io.cloud_formats.pcd import write_pcd
from egp3d.io.cloud_formats.ply import write_ply
from egp3d.io.cloud_formats.table import PointCountCallback
from egp3d.io.cloud_formats.text import write_xyz
from egp3d.io.depth_image import ALIGNMENTS, get_intrinsics_path, write_depth_image
from egp3d.io.mesh import check_has_faces, write_mesh
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SaveOptions:
    """The keyword arguments of `PointCloud.save`, which documents them."""

    text: bool = False
    overwrite: bool = True
    normals: bool = False
    confidence: bool = False
    organized: bool = False
    mesh: bool = False
    align: str | None = None

    def get_requested_features(self) -> list[str]:
        """Return the names of the set options that only some formats have."""
        features = {
            "normals": self.normals,
            "confidence": self.confidence,
            "organized": self.organized,
            "mesh": self.mesh,
            "align": self.align is not None,
        }
        return [name for name, is_requested in features.items() if is_requested]


type _StreamWriter = Callable[[BinaryIO, CloudContents, bool, PointCountCallback], None]


class _Writer(NamedTuple):
    write: Callable[[PointCloud, Path, SaveOptions, PointCountCallback], None]
    features: tuple[str, ...]
    needs_grid: bool = False


def _write_points(
    write: _StreamWriter, cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback
) -> None:
    contents = _build_contents(cloud, path, options)
    with write_atomically(path, overwrite=options.overwrite) as temporary_path, temporary_path.open("wb") as stream:
        write(stream, contents, options.text, progress)


def _write_coordinates(cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback) -> None:
    if options.normals:
        _warn_about_dropped_values(replace(cloud, normals=None), path)
    else:
        _warn_about_dropped_values(cloud, path)
        cloud = replace(cloud, normals=None)
    _write_points(write_xyz, cloud, path, options, progress)


def _write_arrays(cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback) -> None:
    _write_points(write_npz, cloud, path, replace(options, confidence=cloud.confidence is not None), progress)


def _write_mesh(cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback) -> None:
    contents = _build_contents(cloud, path, replace(options, mesh=True))
    assert contents.faces is not None
    progress(0)  # the last chance to cancel
    write_mesh(
        path, contents.points, contents.faces, contents.colors, normals=contents.normals, overwrite=options.overwrite
    )


def _write_depth(cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback) -> None:
    progress(0)  # the last chance to cancel
    write_depth_image(cloud, path, options.align or "depth", options.overwrite)


def _write_bag(cloud: PointCloud, path: Path, options: SaveOptions, progress: PointCountCallback) -> None:
    from egp3d.io.point_cloud_bag import open_cloud_bag

    _warn_about_dropped_values(cloud, path)
    with open_cloud_bag(path, overwrite=options.overwrite) as bag:
        bag.write_cloud(cloud)


_WRITERS = {
    "ply": _Writer(partial(_write_points, write_ply), ("normals", "confidence", "mesh")),
    "pcd": _Writer(partial(_write_points, write_pcd), ("normals", "confidence", "organized")),
    "xyz": _Writer(_write_coordinates, ("normals",)),
    "npz": _Writer(_write_arrays, ("normals", "confidence")),
    "mcap": _Writer(_write_bag, ()),
    "obj": _Writer(_write_mesh, ("normals", "mesh"), needs_grid=True),
    "glb": _Writer(_write_mesh, ("normals", "mesh"), needs_grid=True),
    "png": _Writer(_write_depth, ("align",), needs_grid=True),
    "tiff": _Writer(_write_depth, ("align",), needs_grid=True),
    "tif": _Writer(_write_depth, ("align",), needs_grid=True),
}
OUTPUT_FORMATS = tuple(_WRITERS)
WRITABLE_FORMATS = ("ply", "pcd", "xyz", "npz")  # the formats that hold any cloud


def parse_cloud_format(suffix: str) -> str:
    """Return the output format that a file extension names, in lower case and without its dot."""
    file_format = suffix.lower().removeprefix(".")
    if file_format not in _WRITERS:
        cause = f"'{suffix}' is not a cloud format" if file_format else "The file name has no extension"
        raise InputError(f"{cause}. Use {', '.join(f'.{name}' for name in _WRITERS)}.")
    return file_format


def check_save_options(suffix: str, options: SaveOptions, has_grid: bool) -> None:
    """Raise `InputError` unless a cloud, with or without a pixel grid, can be saved so. It needs no cloud."""
    file_format = parse_cloud_format(suffix)
    if options.align not in (None, *ALIGNMENTS):
        raise InputError(f"Cannot align to {options.align!r}. Use {', '.join(ALIGNMENTS)}.")
    for feature in options.get_requested_features():
        if feature not in _WRITERS[file_format].features:
            supported = ", ".join(f".{name}" for name, writer in _WRITERS.items() if feature in writer.features)
            raise InputError(f"The option '{feature}' does not apply to .{file_format} files. Use {supported}.")
    if not has_grid and (_WRITERS[file_format].needs_grid or options.mesh or options.organized):
        raise InputError(
            "A depth image, a mesh or an organized cloud needs points on a pixel grid. "
            "Upsample a frame with the live or large model."
        )


def write_cloud(
    cloud: PointCloud, path: str | PathLike[str], options: SaveOptions, progress: PointCountCallback | None = None
) -> None:
    """Write `cloud` in the format that the extension of `path` names."""
    path = Path(path)
    check_save_options(path.suffix, options, has_grid=cloud.mask is not None and cloud.rig is not None)
    _WRITERS[parse_cloud_format(path.suffix)].write(cloud, path, options, progress or (lambda _: None))
    logger.debug("Wrote %d points to %s", len(cloud), path)


def remove_output(path: Path) -> None:
    """Delete a file that `write_cloud` wrote, with its intrinsics if it is a depth image."""
    if _WRITERS[parse_cloud_format(path.suffix)].write is _write_depth:
        get_intrinsics_path(path).unlink(missing_ok=True)
    path.unlink()


def _warn_about_dropped_values(cloud: PointCloud, path: Path) -> None:
    dropped_names = list(cloud.attributes)
    if cloud.normals is not None:
        dropped_names.insert(0, "normals")
    if cloud.filled is not None and cloud.filled.any():
        dropped_names.append("filled")
    if dropped_names:
        logger.warning("%s has no columns for %s. Use PLY, PCD or NPZ to keep them.", path, ", ".join(dropped_names))


def _build_contents(cloud: PointCloud, path: Path, options: SaveOptions) -> CloudContents:
    """Compute what `options` ask for, and select the rows and arrays to store."""
    if not (is_finite := np.isfinite(cloud.points)).all():
        cloud = cloud.select(is_finite.all(1))
    if options.normals and cloud.normals is None:
        cloud = replace(cloud, normals=_estimate_cloud_normals(cloud))
    faces = None
    if options.mesh:
        faces = triangulate_grid(cloud.to_depth_image(), cloud.grid_intrinsics.fx)
        check_has_faces(faces, path)
        is_used = np.bincount(faces.ravel(), minlength=len(cloud)) > 0
        faces = (np.cumsum(is_used, dtype=np.int32) - 1)[faces]
        cloud = cloud.select(is_used)

    contents = CloudContents(
        cloud.points,
        cloud.colors,
        cloud.normals,
        _collect_attributes(cloud, options),
        faces,
        colored=cloud.colored,
        mask=cloud.mask,
        model_name=cloud.model_name,
    )
    if cloud.origin is not None:
        points = cloud.points + cloud.origin if cloud.origin.any() else cloud.points
        contents = replace(contents, points=points, unit="as in the source", axes="as in the source")
    return _scatter_to_grid(contents) if options.organized else contents


def _collect_attributes(cloud: PointCloud, options: SaveOptions) -> dict[str, Array]:
    attributes = dict(cloud.attributes)
    if options.confidence:
        if cloud.confidence is None:
            raise InputError("The cloud has no confidence values, which come from a grid model. Save it without them.")
        attributes["confidence"] = cloud.confidence
    if cloud.filled is not None:
        attributes["filled"] = cloud.filled
    return attributes


def _estimate_cloud_normals(cloud: PointCloud) -> Array:
    if cloud.mask is not None and cloud.rig is not None:
        return estimate_grid_normals(cloud.points, cloud.mask, cloud.grid_intrinsics.fx)
    if len(cloud) < 3:
        raise InputError(f"Normals need at least 3 points; the cloud has {len(cloud)}.")
    normals = estimate_normals(cloud.points, 16)
    if cloud.origin is not None and cloud.origin.any():  # survey coordinates have no camera at zero, and z is up
        return orient_normals(normals, np.array([[0, 0, -1]]))
    return orient_normals(normals, cloud.points)


def _scatter_to_grid(contents: CloudContents) -> CloudContents:
    """Return one row for each pixel. In holes, floating-point values are NaN and the others 0."""
    mask = contents.mask
    assert mask is not None

    def scatter(values: Array) -> Array:
        rows = np.full((mask.size, *values.shape[1:]), np.nan if values.dtype.kind == "f" else 0, values.dtype)
        rows[mask.ravel()] = values
        return rows

    return replace(
        contents,
        points=scatter(contents.points),
        colors=None if contents.colors is None else scatter(contents.colors),
        normals=None if contents.normals is None else scatter(contents.normals),
        attributes={name: scatter(values) for name, values in contents.attributes.items()},
        grid_shape=(mask.shape[0], mask.shape[1]),
    )
