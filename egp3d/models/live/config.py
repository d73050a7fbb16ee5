"""The configuration of a grid network, which its weights file stores. Importing this does not import torch."""

import json
from dataclasses import dataclass
from typing import Self

SCALES = {4: 2, 16: 4}  # rate -> upscale factor per side


@dataclass(frozen=True)
class NetworkConfig:
    """The network of one rate."""

    architecture: str  # "live" or "large"
    rate: int
    widths: tuple[int, ...]  # U-Net channels, from the sensor's resolution down
    refiner_width: int
    max_refine_fraction: float  # of each tile's points; bounds the time
    min_confidence_logit: float  # points below it are omitted
    min_coverage: float  # in a hole, points need this Gaussian-weighted fraction of measured pixels around them
    guide_radii: tuple[int, ...]  # color is sampled through the nearest depth within the first radius that has one

    @property
    def scale(self) -> int:
        return SCALES[self.rate]

    def to_json(self) -> str:
        return json.dumps(
            {
                "architecture": self.architecture,
                "rate": self.rate,
                "widths": self.widths,
                "refiner_width": self.refiner_width,
                "max_refine_fraction": self.max_refine_fraction,
                "min_confidence_logit": self.min_confidence_logit,
                "min_coverage": self.min_coverage,
                "guide_radii": self.guide_radii,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(
            architecture=str(fields["architecture"]),
            rate=int(fields["rate"]),
            widths=tuple(map(int, fields["widths"])),
            refiner_width=int(fields["refiner_width"]),
            max_refine_fraction=float(fields["max_refine_fraction"]),
            min_confidence_logit=float(fields["min_confidence_logit"]),
            min_coverage=float(fields["min_coverage"]),
            guide_radii=tuple(map(int, fields["guide_radii"])),
        )


def _make_live_config(rate: int, widths: tuple[int, ...], refiner_width: int, refine_fraction: float) -> NetworkConfig:
    return NetworkConfig("live", rate, widths, refiner_width, refine_fraction, 1.7, 0.25, (2, 5))


def _make_large_config(rate: int, refiner_width: int, refine_fraction: float) -> NetworkConfig:
    return NetworkConfig("large", rate, (48, 64, 96, 128), refiner_width, refine_fraction, 1.7, 0.15, (2, 5))


# What training from scratch builds, by architecture and rate.
DEFAULT_CONFIGS = {
    "live": {4: _make_live_config(4, (24, 32, 48), 128, 0.022), 16: _make_live_config(16, (40, 48, 64), 96, 0.045)},
    "large": {4: _make_large_config(4, 128, 0.06), 16: _make_large_config(16, 96, 0.1)},
}
