"""Checkpoint files: parameters, optimizer state and the step, with the identity of their run."""

import json
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save
from torch import Tensor

from egp3d.errors import InputError
from egp3d.io.tensor_file import read_tensors
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

FORMAT = 3
HINT = "Delete it to start afresh, or choose another output name."


class Checkpoint(NamedTuple):
    arrays: dict[str, Array]
    metadata: dict[str, str]


def get_checkpoint_path(output: Path) -> Path:
    return output.with_suffix(".checkpoint")


def write_checkpoint(
    path: Path, tensors: dict[str, Tensor], step: int, identity: dict[str, object], task_metadata: dict[str, str]
) -> None:
    metadata = {"content": "checkpoint", "format": str(FORMAT), "step": str(step), "settings": json.dumps(identity)}
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(save(tensors, task_metadata | metadata))


def read_checkpoint(path: Path, identity: dict[str, object]) -> Checkpoint:
    """Read the checkpoint at `path`, and refuse it unless it is from a run with this `identity`."""
    arrays, metadata = read_tensors(path, "checkpoint", FORMAT, HINT)
    settings = metadata.get("settings")
    if settings != json.dumps(identity):
        raise InputError(f"{path} is from a run with other settings: {settings}. Repeat those. {HINT}")
    return Checkpoint(arrays, metadata)
