"""Training tiles, and the batches that are sampled from them."""

import numpy as np
import torch

from egp3d import write_frame
from egp3d.models.live.config import DEFAULT_CONFIGS
from egp3d.simulation.sensor_families import Measurement
from egp3d.training.data import augmentation, tiles
from tests.support.synthetic_scenes import make_small_frame


def test_tiles_follow_their_seed_and_round_trip(tmp_path):
    tiles.save_tiles(tiles.make_tiles(2, seed=0), tmp_path / "tiles")
    expected = tiles.make_tiles(2, seed=0)
    np.testing.assert_equal(tiles.load_tiles(tmp_path / "tiles"), expected)
    assert not np.array_equal(tiles.make_tiles(1, seed=1)["depth"][0], expected["depth"][0])


def test_real_frames_keep_their_color_on_their_geometry(tmp_path, monkeypatch):
    write_frame(make_small_frame(), tmp_path / "frame")
    tensors = {name: torch.from_numpy(array) for name, array in tiles.make_tiles(8, 0, [tmp_path]).items()}
    monkeypatch.setattr(augmentation, "_augment_color", lambda image, *_: image)
    monkeypatch.setattr(augmentation, "measure_depth", lambda truth, *_: Measurement(truth[..., ::2, ::2], None, None))
    torch.manual_seed(0)
    batch = augmentation.sample_batch(tensors, torch.zeros(8, dtype=int), 256, DEFAULT_CONFIGS["live"][4], False)
    green = torch.pixel_shuffle(batch.guide, 2)[:, 1:2]
    on_red_box = (batch.truth > 0) & (batch.truth < 1)
    assert on_red_box.sum() > 8 * 150
    assert green[on_red_box].median() == 0
    assert green[batch.truth > 1].median() == 255
