"""The settings of a training run."""

from dataclasses import dataclass

from egp3d.errors import InputError
from egp3d.training.data.tiles import TILE_SIZE_PX


@dataclass(frozen=True)
class TrainingConfig:
    steps: int = 4000
    batch: int = 8
    size: int = 128  # true pixels along a side of each sample
    learning_rate: float = 4e-3
    seed: int = 0

    def __post_init__(self) -> None:
        if self.size not in range(32, TILE_SIZE_PX + 1, 16):
            raise InputError(f"The sample size is {self.size}. Use a multiple of 16, from 32 to {TILE_SIZE_PX}.")
        if not 0 < self.learning_rate <= 1:
            raise InputError(f"The learning rate is {self.learning_rate}. Use a number above 0 and up to 1.")

    def to_dict(self) -> dict[str, object]:
        """Return the keys that weights and checkpoints store."""
        return {
            "steps": self.steps,
            "batch": self.batch,
            "size": self.size,
            "learning_rate": self.learning_rate,
            "seed": self.seed,
        }

    def get_learning_rate(self, step: int) -> float:
        """Warm up linearly, hold, and decay linearly over the last 70% of the steps."""
        warmup = (step + 1) / min(0.1 * self.steps, 300)
        return self.learning_rate * min(warmup, 1, (1 - step / self.steps) / 0.7)


DEFAULT_CONFIG = TrainingConfig()
FINE_TUNING_CONFIG = TrainingConfig(steps=1000, learning_rate=1e-3)

# The weight of each loss of a grid network.
GRID_LOSS_WEIGHTS = {
    "depth": 1.0,
    "gradient": 0.7,
    "selection": 1.0,
    "surface": 0.8,
    "confidence": 1.0,
    "chamfer": 0.05,
    "hausdorff": 0.002,
    "smooth": 0.03,
    "refiner": 0.1,
    "dead_channels": 0.07,
}
