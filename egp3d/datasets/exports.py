"""A dataset in the layouts that other projects' trainers read."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from egp3d.core.depth_encoding import encode_depth
from egp3d.core.point_cloud import PointCloud
from egp3d.datasets.dataset import Dataset, DatasetEntry
from egp3d.datasets.sample import DENSE_RATIO, MIN_SPARSE_POINTS, read_clouds
from egp3d.errors import InputError
from egp3d.geometry.neighbors import NeighborIndex
from egp3d.geometry.sampling import compute_bounding_sphere, compute_bounding_spheres, sample_farthest_points
from egp3d.io.csv_table import format_csv
from egp3d.io.images import encode_png
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import remove_stale_temporary_files, write_atomically
from egp3d.utils.optional import import_optional
from egp3d.utils.progress import ProgressCallback, ignore_progress
from egp3d.utils.text import format_count

logger = logging.getLogger(__name__)

FORMAT = 1
EXPORT_LAYOUTS = {"pugan": "PU-GAN: patches and clouds", "depth-sr": "Depth super-resolution: image triples"}
_DEPTH_UNIT_M = 0.00025
_PATCH_SIZES = (MIN_SPARSE_POINTS, DENSE_RATIO * MIN_SPARSE_POINTS)
_CLOUD_DIRECTORIES = ("input_2048", "gt_8192")
_MAX_OBJECT_NAME_LENGTH = 48  # in a file name, which holds 255 bytes

type CsvCells = dict[str, object]  # what a layout adds to one sample's row of samples.csv


def export(
    dataset: Dataset, layout: str, output: str | PathLike[str], *, scale: int = 2,
    progress: ProgressCallback = ignore_progress,
) -> list[DatasetEntry]:  # fmt: skip
    """Write a new directory, whole or not at all, and return the samples in it. `scale` is for "depth-sr".

    A damaged sample raises `InputError`, so that an export never lacks one silently.
    """
    if layout not in EXPORT_LAYOUTS:
        raise InputError(f"Unknown format {layout!r}. Use {' or '.join(EXPORT_LAYOUTS)}.")
    entries = _get_intact_entries(dataset)
    stems = _choose_file_stems(entries)
    remove_stale_temporary_files(Path(output).parent)
    with write_atomically(output) as directory:
        directory.mkdir()
        metadata: dict[str, object] = {"format": FORMAT, "layout": layout}
        if layout == "pugan":
            layout_cells = _write_pugan(entries, stems, directory)
        else:
            layout_cells = _write_depth_triples(entries, stems, directory, scale)
            metadata |= {"depth_unit_m": _DEPTH_UNIT_M, "scale": scale}
        rows = []
        for cells, entry, stem in zip(layout_cells, entries, stems, strict=True):
            labels = {"object": entry.object, "category": entry.category, "view": entry.view, "split": entry.split}
            rows.append({"sample": entry.id, **labels, **cells, "flags": "; ".join(entry.flags), "file": stem})
            progress(len(rows), len(entries))
        (directory / "export.json").write_text(json.dumps(metadata), encoding="utf-8")
        (directory / "samples.csv").write_text(format_csv(rows), encoding="utf-8")
    if flagged_count := sum(bool(entry.flags) for entry in entries):
        logger.warning(
            "The export has %s. See the flags column of samples.csv.", format_count(flagged_count, "flagged sample")
        )
    return entries


def extract_patches(entry: DatasetEntry) -> tuple[Array, Array]:
    """Return (P, 256, 3) and (P, 1024, 3) patches around the same seeds, each pair in the unit sphere.

    Together they cover the object about three times.
    """
    sparse, dense = (cloud.points for cloud in read_clouds(entry.directory))
    seeds = sparse[sample_farthest_points(sparse, 3 * len(sparse) // MIN_SPARSE_POINTS)]
    sparse_patches = sparse[NeighborIndex(sparse).query(seeds, _PATCH_SIZES[0])[1]]
    dense_patches = dense[NeighborIndex(dense).query(seeds, _PATCH_SIZES[1])[1]]
    centers, radii = compute_bounding_spheres(dense_patches)
    return (sparse_patches - centers) / radii, (dense_patches - centers) / radii


def _get_intact_entries(dataset: Dataset) -> list[DatasetEntry]:
    dataset.damaged.clear()
    entries = dataset.entries()
    problems = [*dataset.damaged.values(), *(problem for entry in entries for problem in entry.verify_files())]
    if problems:
        raise InputError(
            f"{dataset.path} has {format_count(len(problems), 'damaged file')}. {problems[0]} Restore each sample "
            "that `egp3d dataset verify` lists, or move its directory out of samples/."
        )
    if not entries:
        raise InputError(f"{dataset.path} has no samples to export. Capture some first.")
    return entries


def _choose_file_stems(entries: Sequence[DatasetEntry]) -> list[str]:
    """Return a name such as "red-urn-view02" for each entry. They differ even on a case-insensitive file system."""
    stems: dict[str, str] = {}  # by their case-folded form
    for entry in entries:
        object_name = re.sub(r"\W+", "-", entry.object)[:_MAX_OBJECT_NAME_LENGTH].strip("-") or "object"
        stem = f"{object_name}-view{entry.view:02d}"
        if stem.casefold() in stems:
            stem = f"{stem}-{entry.id}"
        stems[stem.casefold()] = stem
    return list(stems.values())


def _write_pugan(entries: Sequence[DatasetEntry], stems: Sequence[str], directory: Path) -> Iterator[CsvCells]:
    h5py = import_optional("h5py", "The PU-GAN export")
    for name in _CLOUD_DIRECTORIES:
        (directory / name).mkdir()
    with (directory / "train.h5").open("w+b") as stream, h5py.File(stream, "w") as file:
        tables = [
            file.create_dataset(
                f"poisson_{size}", (0, size, 3), np.float32, maxshape=(None, size, 3), chunks=(8, size, 3)
            )
            for size in _PATCH_SIZES
        ]
        for entry, stem in zip(entries, stems, strict=True):
            sparse, dense = read_clouds(entry.directory)
            split_directory = directory if entry.split == "test" else directory / "train"
            center, radius = compute_bounding_sphere(dense.points)
            for name, cloud in zip(_CLOUD_DIRECTORIES, (sparse, dense), strict=True):
                PointCloud((cloud.points - center) / radius).save(split_directory / name / f"{stem}.xyz")
            if entry.split == "train":
                for table, patches in zip(tables, extract_patches(entry), strict=True):
                    table.resize(len(table) + len(patches), 0)
                    table[-len(patches) :] = patches
            x, y, z = center.tolist()
            yield {"points": len(sparse), "centre_x_m": x, "centre_y_m": y, "centre_z_m": z, "radius_m": radius}


def _write_depth_triples(
    entries: Sequence[DatasetEntry], stems: Sequence[str], directory: Path, scale: int
) -> Iterator[CsvCells]:
    for entry, stem in zip(entries, stems, strict=True):
        sample = entry.load()
        low_depth = sample.frame.binned(scale).depth
        reference_cloud = PointCloud.from_frame(sample.frame.with_depth(sample.reference), filtered=False)
        images = {
            "hr": encode_depth(np.where(sample.trusted, sample.reference, np.nan), _DEPTH_UNIT_M),
            "lr": encode_depth(low_depth, _DEPTH_UNIT_M),
            "color": reference_cloud.to_color_image(),
            "mask": sample.mask.astype(np.uint8) * 255,
        }
        height, width = (side * scale for side in low_depth.shape)
        for name, image in images.items():
            path = directory / entry.split / name / f"{stem}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(image[:height, :width]))
        camera = sample.frame.rig.depth
        yield {
            "fx": camera.fx,
            "fy": camera.fy,
            "cx": camera.cx,
            "cy": camera.cy,
            "lens": camera.lens,
            **{f"distortion_{index}": term for index, term in enumerate((*camera.distortion, *[0.0] * 8)[:8])},
        }
