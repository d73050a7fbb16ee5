import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from egp3d import load_model
from egp3d.training import trainer
from egp3d.training.config import TrainingConfig
from egp3d.training.data.patches import make_patches
from egp3d.training.point_tasks import PointTask


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "form"), [("eva", "default"), ("eva", "first-order"), ("eva", "duplication"), ("field", "default")]
)
def test_resumed_training_gives_the_same_loadable_weights(tmp_path, model_type, form):
    patches = make_patches(3, 0)
    config = TrainingConfig(steps=12, batch=1)
    cancel = threading.Event()

    def train(file_name, **options):
        return trainer.train(PointTask(model_type, patches, form), tmp_path / file_name, config, **options)

    assert train("uninterrupted")
    assert not train("resumed", progress=lambda *_: cancel.set(), cancel=cancel)
    assert train("resumed")
    resumed_arrays = load_file(tmp_path / "resumed")
    for name, expected in load_file(tmp_path / "uninterrupted").items():
        np.testing.assert_allclose(resumed_arrays[name], expected, atol=0.02)
    assert load_model(tmp_path / "resumed").name == model_type
