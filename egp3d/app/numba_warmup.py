"""Compiling the Numba kernels in parallel with the first start, when their cache is empty."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from egp3d import visualization
from egp3d.models.base import Upsampler

_WARMUP_SCRIPT = """
import egp3d, numpy as np
from egp3d.visualization.point_sprites import SpriteStyle, Viewport, build_frame_sprites
from egp3d.visualization.sprite_rasterizer import rasterize_sprites
lens = egp3d.Intrinsics(1, 1, 1, 1, 0, 0)
pose = np.eye(4)
pose[0, 3] = 0.1
frame = egp3d.Frame(np.ones((1, 1)), np.zeros((1, 1, 3), np.uint8), egp3d.Rig(lens, lens, pose))
viewport = Viewport(np.eye(4, dtype=np.float32), np.zeros(3), 1, 1, 1.0)
sprites = build_frame_sprites(egp3d.PointCloud.from_frame(frame), lens, SpriteStyle(), (0.5, 2.0), viewport)
rasterize_sprites(np.zeros((1, 1), np.uint32), sprites, viewport, range(1))
"""


def start_numba_warmup(load_model: Callable[[], Upsampler]) -> Callable[[], Upsampler]:
    """Fill the cache from a subprocess. Return `load_model`, wrapped to wait for that subprocess."""
    if any(Path(visualization.__file__).parent.glob("__pycache__/sprite_rasterizer.*.nbi")):
        return load_model
    process = subprocess.Popen([sys.executable, "-P", "-c", _WARMUP_SCRIPT], stderr=subprocess.DEVNULL)

    def load_and_wait() -> Upsampler:
        try:
            return load_model()
        finally:
            process.wait()

    return load_and_wait
