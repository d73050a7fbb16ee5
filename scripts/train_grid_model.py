"""Train a shipped grid model on a GPU for a fixed time, while the CPU cores keep rendering new tiles.

    python scripts/train_grid_model.py large --data training --seconds 600 --output large.safetensors

Unlike `egp3d train`, this compiles the network and replaces its tiles as it goes, so no two runs are identical.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections import deque
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch

from egp3d.io.frame_directory import find_frames
from egp3d.models.live.weights import load_weights
from egp3d.training.config import TrainingConfig
from egp3d.training.data import tiles
from egp3d.training.data.augmentation import Batch, sample_batch
from egp3d.training.data.tiles import GROUP_SIZE
from egp3d.training.distributed import DistributedContext
from egp3d.training.grid_task import GridTask
from egp3d.training.trainer import Trainer

CROP_SIZES = {4: 160, 16: 256}  # true pixels per side
WARMUP_STEPS = 200


def init_worker() -> None:
    os.nice(19)
    cv2.setNumThreads(1)


class StreamingTask(GridTask):
    """Keeps the tiles in a ring buffer on the device, which worker processes refill."""

    def __init__(self, options: argparse.Namespace) -> None:
        directories = find_frames(options.data)
        self._jobs = ((options.seed, start, GROUP_SIZE, directories) for start in count(0, GROUP_SIZE))
        first_group = tiles.make_tile_group(next(self._jobs))  # alone, so that the workers find the renderer compiled
        start_from = load_weights(options.start_from, options.model) if options.start_from else None
        super().__init__(options.model, first_group, start_from)
        self._capacity = options.capacity // GROUP_SIZE * GROUP_SIZE
        self.pool = multiprocessing.get_context("spawn").Pool(options.workers, init_worker)
        self._pending = deque(
            self._submit_group() for _ in range(min(100 * options.workers, self._capacity // GROUP_SIZE))
        )
        self.rendered_count = GROUP_SIZE

    def _submit_group(self) -> "multiprocessing.pool.AsyncResult[dict[str, np.ndarray]]":
        return self.pool.apply_async(tiles.make_tile_group, (next(self._jobs),))

    def prepare(self, config: TrainingConfig, context: DistributedContext) -> None:
        super().prepare(config, context)
        for name, first_group in self.tiles.items():
            self.tiles[name] = first_group.new_zeros(self._capacity, *first_group.shape[1:])
            self.tiles[name][:GROUP_SIZE] = first_group
        self._filled_count = torch.tensor(float(GROUP_SIZE), device=context.device)

    def refill_tiles(self) -> None:
        while self._pending[0].ready():
            start = self.rendered_count % self._capacity
            for name, array in self._pending.popleft().get().items():
                self.tiles[name][start : start + GROUP_SIZE] = torch.from_numpy(array)
            self._pending.append(self._submit_group())
            self.rendered_count += GROUP_SIZE
        self._filled_count.fill_(min(self.rendered_count, self._capacity))

    def sample_batch(self, rate: int) -> Batch:
        indices = (torch.rand(self._config.batch, device=self._context.device) * (self._filled_count - 0.01)).long()
        return sample_batch(self.tiles, indices, CROP_SIZES[rate], self.get_network(rate).config, fisheye=False)


def train(options: argparse.Namespace) -> None:
    deadline = time.monotonic() + options.seconds
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    task = StreamingTask(options)
    if options.device == "cuda":
        task.compute_coarse_stage = torch.compile(task.compute_coarse_stage, dynamic=False)
    config = TrainingConfig(batch=options.batch, learning_rate=options.learning_rate, seed=options.seed)
    trainer = Trainer(
        task, config, DistributedContext(torch.device(options.device)), options.output.with_suffix(".checkpoint")
    )
    duration = max(deadline - time.monotonic(), 1)
    print(f"Ready after {options.seconds - duration:.0f} s", flush=True)

    def save_weights() -> None:
        settings = {"steps": trainer.step, "batch": options.batch, "learning_rate": options.learning_rate}
        task.save_weights(options.output, json.dumps(settings | {"seed": options.seed}))

    recent = []
    while (remaining := (deadline - time.monotonic()) / duration) > 0:
        if trainer.step % 25 == 0:
            task.refill_tiles()
        schedule = min((trainer.step + 1) / WARMUP_STEPS, 1, remaining / options.decay_fraction)
        recent.append(trainer.train_step(options.learning_rate * schedule))
        if trainer.step % options.log_interval == 0:
            means = {name: torch.stack([losses[name] for losses in recent]).mean() for name in recent[0]}
            summary = " ".join(f"{name} {value:.3f}" for name, value in means.items())
            print(f"{trainer.step} steps, {remaining:.0%} left, {task.rendered_count} tiles: {summary}", flush=True)
            recent.clear()
            if not means["total"].isfinite():
                raise SystemExit(f"Training diverged by step {trainer.step}.")
            save_weights()
    save_weights()
    task.pool.terminate()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=["live", "large"])
    parser.add_argument("--data", type=Path, required=True, help="real frames, for textures and one tile in eight")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--start-from", type=Path)
    parser.add_argument("--seconds", type=float, default=600, help="including compilation")
    parser.add_argument("--batch", type=int, default=12, help="tiles per step and rate")
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--decay-fraction", type=float, default=0.8, help="final part of the run with linear decay")
    parser.add_argument("--capacity", type=int, default=32000, help="tiles of 0.6 MB on the device")
    parser.add_argument("--workers", type=int, default=7)
    parser.add_argument("--log-interval", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cuda")
    return parser.parse_args()


if __name__ == "__main__":
    train(parse_options())
