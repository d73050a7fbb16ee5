"""The processes that train together under `torchrun`, or the one that trains alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from egp3d.models.devices import select_device


class DistributedContext(NamedTuple):
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def shard_batch(self, batch: Any) -> Any:
        """This process's part. All draw the same batch, so the result does not depend on how many there are."""
        size = len(batch) // self.world_size
        return batch[self.rank * size : (self.rank + 1) * size]

    def all_reduce_mean(self, value: Tensor) -> Tensor:
        """Over the processes, without a gradient."""
        if self.world_size == 1:
            return value
        value = value.detach().float() / self.world_size
        distributed.all_reduce(value)
        return value


@contextmanager
def init_distributed(device: str | None) -> Iterator[DistributedContext]:
    chosen = select_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(torch.device(chosen))
        return
    if chosen == "cuda":
        torch.cuda.set_device(chosen := f"cuda:{os.environ['LOCAL_RANK']}")
    distributed.init_process_group("nccl" if chosen.startswith("cuda") else "gloo")
    try:
        yield DistributedContext(torch.device(chosen), distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
