"""The frames of a stored sequence, each with the function that reads it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from egp3d.core.frame import Frame

type FrameLoader = Callable[[], Frame]


class FrameListing(NamedTuple):
    frames: Mapping[str, FrameLoader]  # by name, in order
    notes: Sequence[str] = ()  # what the user should know about the sequence
    close: Callable[[], None] | None = None  # releases the files that the loaders share
    name: str | None = None  # of the source; by default the name of its path


def describe_unpaired_frames(depth_count: int, pair_count: int) -> list[str]:
    """Return a note on the depth images that are left out, if there are any."""
    if pair_count >= depth_count:
        return []
    return [f"{depth_count - pair_count:,} of {depth_count:,} depth images have no colour image of their own."]


def list_by_lower_name(directory: Path) -> dict[str, Path]:
    """Return a directory's entries by their lower-case names."""
    return {entry.name.lower(): entry for entry in directory.iterdir()}
