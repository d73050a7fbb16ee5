"""Training tiles: small frames of one size, whose depth is the truth. They are rendered, or cut from real frames."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from safetensors.numpy import save_file

from egp3d.core.colorization.projection import make_color_projection
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.io.frame_directory import find_frames, read_frame
from egp3d.io.tensor_file import read_tensors
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

FORMAT = 1
TILE_SIZE_PX = 256
COLOR_SIZE_PX = 336
_REAL_FRACTION = 0.125
_RAY_STEP = 17  # rays are stored for every 17th pixel, which includes the last
GROUP_SIZE = 16  # tiles per job
_ARRAY_SHAPES = {
    "depth": (TILE_SIZE_PX, TILE_SIZE_PX),
    "color": (3, COLOR_SIZE_PX, COLOR_SIZE_PX),
    "rays": (2, TILE_SIZE_PX // _RAY_STEP + 1, TILE_SIZE_PX // _RAY_STEP + 1),
    "view": (31,),
}

Tiles = dict[str, Array]  # the arrays of _ARRAY_SHAPES, each stacked along a first axis


def make_tiles(
    count: int,
    seed: int,
    data: Sequence[Path] = (),
    progress: Callable[[int], None] | None = None,
    parallel: bool = True,
) -> Tiles:
    """Render `count` tiles on all cores. With `data`, an eighth of them are cut from those frames instead."""
    directories = [directory for path in data for directory in find_frames(path)]
    jobs = [(seed, start, min(GROUP_SIZE, count - start), directories) for start in range(0, count, GROUP_SIZE)]
    tiles: Tiles = {}
    groups = _run_jobs(jobs) if parallel else (make_tile_group(job, progress) for job in jobs)
    for (_, start, length, _), group in zip(jobs, groups, strict=True):
        for name, array in group.items():
            tiles.setdefault(name, np.empty((count, *array.shape[1:]), array.dtype))[start : start + length] = array
        if progress:
            progress(start + length)
    return tiles


def save_tiles(tiles: Tiles, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        save_file(tiles, temporary_path, {"content": "tiles", "format": str(FORMAT)})


def load_tiles(path: Path) -> Tiles:
    tiles, _ = read_tensors(path, "tiles", FORMAT, "Make one with `egp3d render`.")
    if {name: array.shape[1:] for name, array in tiles.items()} != _ARRAY_SHAPES:
        raise InputError(f"{path} does not hold the arrays of training tiles. Make it again with `egp3d render`.")
    return tiles


Job = tuple[int, int, int, list[Path]]


def _run_jobs(jobs: list[Job]) -> Iterator[Tiles]:
    yield make_tile_group(jobs[0])  # alone, so that the workers find the renderer compiled
    if len(jobs) > 1:
        pool = ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn"), cv2.setNumThreads, (1,))
        try:
            yield from pool.map(make_tile_group, jobs[1:])
        finally:
            pool.shutdown(cancel_futures=True)


def make_tile_group(job: Job, progress: Callable[[int], None] | None = None) -> Tiles:
    """Return one job's tiles. A job is a seed, the index of its first tile, their count, and real frames.

    `progress` gets the index of the tile that is about to be rendered.
    """
    from egp3d.simulation.random_scenes import render_random_scene

    seed, start, count, directories = job
    rng = np.random.default_rng([seed, start])
    real = [
        read_frame(directories[(start // GROUP_SIZE * 2 + index) % len(directories)])
        for index in range(2 * bool(directories))
    ]
    frames = [_crop_real_frame(rng, real[index % 2]) for index in range(int(count * _REAL_FRACTION) * bool(real))]
    photos = [frame.color for frame in real]
    for index in range(len(frames), count):
        if progress:
            progress(start + index)
        frames.append(render_random_scene(rng, TILE_SIZE_PX, COLOR_SIZE_PX, photos)[0])
    packed = [_pack_tile(frame) for frame in frames]
    return {name: np.stack([tile[name] for tile in packed]) for name in _ARRAY_SHAPES}


def _pack_tile(frame: Frame) -> Tiles:
    view, rays = make_color_projection(frame.rig), frame.rig.depth.get_rays()
    return {
        "depth": np.nan_to_num(frame.depth) * np.isfinite(rays[0]),
        "color": frame.color.transpose(2, 0, 1),
        "rays": rays[:, ::_RAY_STEP, ::_RAY_STEP],
        "view": np.array([*view.pose, *view.lens, *view[2:]], np.float32),
    }


def _crop_real_frame(rng: Generator, frame: Frame) -> Frame:
    """Return a random part of a real frame, at a random reduction, with the part of the colour image that shows it."""
    step = int(rng.integers(1, max(min(frame.depth.shape) // TILE_SIZE_PX, 1) + 1))
    left, top = (int(rng.integers(max(side - TILE_SIZE_PX * step, 0) + 1)) for side in frame.depth.shape[::-1])
    part = frame.depth[top : top + TILE_SIZE_PX * step, left : left + TILE_SIZE_PX * step]
    part = np.pad(part, [(0, TILE_SIZE_PX * step - side) for side in part.shape], constant_values=np.nan)
    depth = _denoise_depth(part[::step, ::step])
    camera = frame.rig.depth
    camera = replace(camera, width=TILE_SIZE_PX, height=TILE_SIZE_PX, fx=camera.fx / step, fy=camera.fy / step)
    camera = replace(camera, cx=(camera.cx - left) / step, cy=(camera.cy - top) / step)
    if frame.rig.baseline_m == 0:  # without parallax, depth may be stretched to vary the slopes and steps
        depth **= np.float32(np.exp(rng.uniform(-0.5, 0.7)))

    zoom = min(camera.fx / frame.rig.color.fx, 1)
    width, height = (max(round(side * zoom), 1) for side in frame.color.shape[1::-1])
    rig = Rig(camera, frame.rig.color.resize(width, height), frame.rig.color_from_depth)
    color_pixels = rig.project_to_color(camera.unproject(depth)[::4, ::4]).reshape(-1, 2)
    color_pixels = color_pixels[np.isfinite(color_pixels[:, 0])]
    x, y = (
        (np.percentile(color_pixels, [2, 98], 0).mean(0) - COLOR_SIZE_PX / 2).round() if len(color_pixels) else (0, 0)
    )
    color = cv2.resize(frame.color, (width, height), interpolation=cv2.INTER_AREA)
    color = cv2.warpAffine(color, np.array([[1.0, 0, -x], [0, 1, -y]]), (COLOR_SIZE_PX, COLOR_SIZE_PX))
    return Frame(depth, color, replace(rig, color=rig.color.crop(x, y, COLOR_SIZE_PX, COLOR_SIZE_PX)))


def _denoise_depth(depth: Array) -> Array:
    """Drop flying pixels, and smooth away noise and terraces within each surface."""
    log_depth = np.nan_to_num(np.log(np.where(find_flying_pixels(depth), np.nan, depth)), nan=-20)
    for _ in range(2):
        padded = np.pad(log_depth, 2, "edge")
        total, weight = np.zeros_like(log_depth), np.ones_like(log_depth)
        # Opposite neighbours count only together, which leaves a slope as it is, even at an outline.
        for y, x in [(y, x) for y in range(3) for x in range(-2, 3) if (y, x) > (0, 0)]:
            ahead, behind = (np.roll(padded, (y * sign, x * sign), (0, 1))[2:-2, 2:-2] - log_depth for sign in (1, -1))
            close = np.maximum(np.abs(ahead), np.abs(behind)) < 0.009
            total += (ahead + behind) * close
            weight += 2 * close
        log_depth = log_depth + total / weight
    return np.where(log_depth > -19, np.exp(log_depth), np.nan)
