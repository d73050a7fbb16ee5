"""Splitting a frame into overlapping tiles. They depend on the frame alone, so all machines give the same cloud."""

import math
from itertools import product
from typing import NamedTuple

from egp3d.models.live.architectures import ARCHITECTURES, Architecture
from egp3d.models.live.config import NetworkConfig

MAX_UNSPLIT_WIDTH = 128  # a frame up to this wide is not worth sharing between cores

Region = tuple[slice, slice]  # rows, columns


class Tile(NamedTuple):
    input_region: Region  # of the frame, in sensor pixels; may extend past it, to a multiple of the network's stride
    output_region: Region  # of the enlarged frame
    crop: Region  # the same pixels, within the enlarged tile


class TilePlan(NamedTuple):
    tiles: list[Tile]
    shape: tuple[int, int]  # of every tile's input, so that one compiled network serves all
    refine_count: int  # the maximum per tile


def plan_tiles(config: NetworkConfig, height: int, width: int) -> TilePlan:
    architecture = ARCHITECTURES[config.architecture]
    limit = architecture.max_tile_px[config.rate]
    padded_height, padded_width = _round_up(height, architecture), _round_up(width, architecture)
    row_count, column_count = (
        1 if side <= limit else math.ceil(side / (limit - 2 * architecture.halo_px))
        for side in (padded_height, padded_width)
    )
    if architecture.is_lightweight and row_count * column_count % 2 and padded_width > MAX_UNSPLIT_WIDTH:
        column_count += 1  # an even number keeps two cores busy
    row_step = _round_up(math.ceil(padded_height / row_count), architecture)
    column_step = _round_up(math.ceil(padded_width / column_count), architecture)
    rows = _split_axis(height, row_step, config.scale, architecture)
    columns = _split_axis(width, column_step, config.scale, architecture)
    tiles = [Tile(*zip(row, column, strict=True)) for row, column in product(rows, columns)]
    first_rows, first_columns = tiles[0].input_region
    refine_count = int(row_step * column_step * config.rate * config.max_refine_fraction)
    return TilePlan(tiles, (first_rows.stop, first_columns.stop), refine_count)


def _round_up(length: int, architecture: Architecture) -> int:
    return math.ceil(length / architecture.size_multiple) * architecture.size_multiple


def _split_axis(length: int, step: int, scale: int, architecture: Architecture) -> list[tuple[slice, slice, slice]]:
    """Return the fields of `Tile` along one axis."""
    firsts = range(0, length, step)
    padded_length = _round_up(length, architecture)
    size = min(step + architecture.halo_px * min(len(firsts) - 1, 2), padded_length)
    spans = []
    for first in firsts:
        start = max(min(first - architecture.halo_px, padded_length - size), 0)
        end = min(first + step, length)
        crop = slice((first - start) * scale, (end - start) * scale)
        spans.append((slice(start, start + size), slice(first * scale, end * scale), crop))
    return spans
