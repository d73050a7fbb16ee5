"""The training loop that every model shares."""

import json
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from egp3d.errors import Cancelled, InputError
from egp3d.training.checkpoint import HINT, get_checkpoint_path, read_checkpoint, write_checkpoint
from egp3d.training.config import DEFAULT_CONFIG, TrainingConfig
from egp3d.training.distributed import DistributedContext, init_distributed
from egp3d.training.optimizers import Optimizers
from egp3d.training.task import TrainingTask
from egp3d.utils.cuda_graph import CUDA_GRAPH_LOCK, capture_cuda_graph
from egp3d.utils.filesystem import check_not_exists

_CHECKPOINT_INTERVAL_S = 30
_REPORT_INTERVAL_STEPS = 10
_REPORT_INTERVAL_S = 1

logger = logging.getLogger(__name__)


def train(
    task: TrainingTask,
    output: Path,
    config: TrainingConfig = DEFAULT_CONFIG,
    *,
    device: str | None = None,
    progress: Callable[[int, float], None] | None = None,
    cancel: threading.Event | None = None,
) -> bool:
    """Train, and write the weights to `output`. Return False if `cancel` is set first.

    A checkpoint beside `output` is kept up to date, and a later call continues from it. `progress` gets the number of
    finished steps and the loss, and may raise `Cancelled`. Under `torchrun`, the processes share each batch.
    """
    check_not_exists(output)
    with init_distributed(device) as context:
        if config.batch % context.world_size:
            raise InputError(f"{context.world_size} processes cannot share a batch of {config.batch}. Use a multiple.")
        trainer = Trainer(task, config, context, get_checkpoint_path(output))
        trainer.save_checkpoint()  # an unwritable directory fails now, not after the work
        try:
            _run_steps(trainer, config.steps, None if context.rank else progress, cancel or threading.Event())
        except Cancelled:
            trainer.save_checkpoint()
            raise
        trainer.save_checkpoint()
        is_finished = trainer.step == config.steps
        if is_finished and not context.rank:
            task.save_weights(output, json.dumps(config.to_dict()))
            trainer.checkpoint_path.unlink()
        return is_finished


def _run_steps(
    trainer: "Trainer", step_count: int, progress: Callable[[int, float], None] | None, cancel: threading.Event
) -> None:
    saved_at = reported_at = time.monotonic()
    totals = []
    while trainer.step < step_count and not trainer.all_reduce_any(cancel.is_set()):
        with CUDA_GRAPH_LOCK:
            totals.append(trainer.train_step()["total"])
        is_due = trainer.step % _REPORT_INTERVAL_STEPS == 0 or time.monotonic() - reported_at > _REPORT_INTERVAL_S
        if is_due or trainer.step == step_count:
            if progress:
                progress(trainer.step, float(torch.stack(totals).mean()))
            totals.clear()
            reported_at = time.monotonic()
        if time.monotonic() - saved_at > _CHECKPOINT_INTERVAL_S:
            trainer.save_checkpoint()
            saved_at = time.monotonic()


class Trainer:
    """One run's state. It resumes from `checkpoint_path` if that exists."""

    def __init__(
        self, task: TrainingTask, config: TrainingConfig, context: DistributedContext, checkpoint_path: Path
    ) -> None:
        torch.manual_seed(config.seed)
        self.step = 0
        self.checkpoint_path = checkpoint_path
        self._task = task
        self._config = config
        self._context = context
        self._identity = config.to_dict() | task.identity

        state = self._load_checkpoint() if self.all_reduce_any(checkpoint_path.exists()) else {}
        task.prepare(config, context)
        task.to(context.device)
        self._optimizers = Optimizers(task.networks)
        self._optimizers.load_state(state)
        self._module: torch.nn.Module = task
        self._backward = self._compute_gradients
        if context.world_size > 1:
            self._module = DistributedDataParallel(task, find_unused_parameters=not task.supports_cuda_graph)
        elif task.supports_cuda_graph and context.device.type == "cuda":
            self._backward = capture_cuda_graph(self._compute_gradients)

    def all_reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` holds in any process. All processes must call this together."""
        if self._context.world_size == 1:
            return flag
        return bool(self._context.all_reduce_mean(torch.tensor(float(flag), device=self._context.device)))

    def train_step(self, learning_rate: float | None = None) -> dict[str, Tensor]:
        """Run one step, by default at the scheduled rate. Return the named losses per network, and their "total"."""
        torch.manual_seed(self._config.seed * 1_000_003 + self.step)  # so that a resumed run samples the same batches
        names, values = self._backward()
        self._optimizers.step(self._config.get_learning_rate(self.step) if learning_rate is None else learning_rate)
        self.step += 1
        values = self._context.all_reduce_mean(values) / len(self._task.networks)
        return dict(zip(names, values, strict=True)) | {"total": values.sum()}

    def save_checkpoint(self) -> None:
        if not all(view.isfinite().all() for view in self._optimizers.parameters.values()):
            raise InputError(f"Training diverged by step {self.step}. Start again with a lower learning rate.")
        if not self._context.rank:
            metadata = self._task.get_checkpoint_metadata()
            write_checkpoint(self.checkpoint_path, self._optimizers.get_state(), self.step, self._identity, metadata)

    def _compute_gradients(self) -> tuple[list[str], Tensor]:
        self._task.zero_grad(set_to_none=False)
        losses: dict[str, Tensor] = self._module()
        values = torch.stack(list(losses.values()))
        values.sum().backward()
        for network in self._task.networks.values():
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        return list(losses), values.detach()

    def _load_checkpoint(self) -> dict[str, Tensor]:
        path = self.checkpoint_path
        arrays, metadata = read_checkpoint(path, self._identity)
        try:
            self.step = int(metadata["step"])
            arrays = self._task.load_checkpoint(arrays, metadata)
        except (KeyError, ValueError) as error:
            raise InputError(f"The layers in {path} are not those of this model: {error}. {HINT}") from error
        logger.info("Resuming from step %d of %s", self.step, path)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
