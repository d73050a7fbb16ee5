"""The interface between the trainer and a model."""

from abc import ABC, abstractmethod
from pathlib import Path

from torch import Tensor, nn

from egp3d.training.config import TrainingConfig
from egp3d.training.distributed import DistributedContext
from egp3d.utils.arrays import Array


class TrainingTask(nn.Module, ABC):
    """Networks, with the data and the losses that train them."""

    supports_cuda_graph = False  # as a CUDA graph

    def __init__(self, identity: dict[str, object]) -> None:
        """`identity` describes the data, so that a checkpoint is not continued on other data."""
        super().__init__()
        self.identity = identity
        self.networks = nn.ModuleDict()

    def get_checkpoint_metadata(self) -> dict[str, str]:
        """Return what `load_checkpoint` needs, besides the tensors, to rebuild the networks."""
        return {}

    def load_checkpoint(self, arrays: dict[str, Array], metadata: dict[str, str]) -> dict[str, Array]:
        """Inspect a checkpoint before `prepare`, and return the arrays to restore after it."""
        return arrays

    @abstractmethod
    def prepare(self, config: TrainingConfig, context: DistributedContext) -> None:
        """Fill `networks`."""

    @abstractmethod
    def forward(self) -> dict[str, Tensor]:
        """Sample a batch with torch's random generator, and return the weighted scalar losses by name."""

    @abstractmethod
    def save_weights(self, path: Path, settings: str) -> None: ...
