import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from egp3d import Dataset, capture_sample, fine_tune, load_model
from egp3d.cli import main
from egp3d.errors import Cancelled
from egp3d.models.live.weights import load_weights
from egp3d.models.registry import get_model_spec
from egp3d.training import fine_tuning, fine_tuning_task
from egp3d.training.config import TrainingConfig
from egp3d.training.data import tiles
from egp3d.training.distributed import DistributedContext
from tests.support.fake_cameras import ScriptedCamera
from tests.support.weights import load_shipped_weights


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    result, source = Dataset(tmp_path_factory.mktemp("set"), create=True), ScriptedCamera(noise_m=0.002)
    for name in "aab":
        result.add(capture_sample(source), name, "boxes")
    return result


@pytest.fixture(autouse=True)
def _reduce_synthetic_tile_count(monkeypatch):
    monkeypatch.setattr(fine_tuning_task, "_SYNTHETIC_TILE_COUNT", 4)


@pytest.mark.slow
def test_fine_tuning_is_cancelled_resumed_and_scored_on_unseen_objects(dataset):
    def cancel(done, total):
        if total == 20 and done >= 10:
            raise Cancelled

    with pytest.raises(Cancelled):
        fine_tune(dataset, steps=20, progress=cancel)
    steps = []
    result = fine_tune(dataset, steps=20, loss=lambda step, _: steps.append(step))
    assert 10 < steps[0] <= steps[-1] == 20
    assert [(row["method"], row["samples"]) for row in result.scores] == [
        ("interpolation", 1),
        ("before", 1),
        ("after", 1),
    ]
    assert result.scores[2]["cd"] < 0.8 * result.scores[0]["cd"]
    assert load_model(result.weights).name == "live"
    assert dataset.verify() == []


def test_training_sees_only_trusted_pixels_of_training_objects(tmp_path):
    dataset, sample = Dataset(tmp_path, create=True), capture_sample(ScriptedCamera())
    untrusted = np.arange(160) % 16 < 4
    dataset.add(
        replace(sample, reference=np.where(untrusted, 0.6, sample.reference), trusted=sample.trusted & ~untrusted), "a"
    )
    dataset.add(replace(sample, reference=sample.reference * 0 + 0.6), "b")
    task = fine_tuning_task.FineTuningTask(dataset, load_shipped_weights("live"))
    task.prepare(TrainingConfig(batch=16), DistributedContext(torch.device("cpu")))
    for scale in (2, 4):
        batch = task.sample_batch(scale**2)
        truth, depth = batch.truth[:8], batch.depth[:8].repeat_interleave(scale, 2).repeat_interleave(scale, 3)
        assert (truth > 0).float().mean() > 0.4
        assert (truth - depth)[truth > 0].abs().max() < 0.007


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["large", "eva", "field"])
def test_every_model_fine_tunes_on_a_dataset(dataset, tmp_path, model_type, monkeypatch, capsys):
    monkeypatch.setattr(fine_tuning, "evaluate_test_split", lambda *_: [])
    output = tmp_path / "mine.safetensors"
    assert (
        main(f"train --model {model_type} --data {dataset.path} --steps 3 --batch 2 --size 32 -o {output}".split()) == 0
    )
    assert load_model(output).name == model_type
    assert output.read_bytes()[-5000:] != get_model_spec(model_type).weights_path.read_bytes()[-5000:]


def test_evaluate_gives_each_sample_and_each_category(dataset, capsys):
    assert main(["evaluate", str(dataset.path), "--split", "all", "--rate", "4", "--json"]) == 0
    rows = [row for row in json.loads(capsys.readouterr().out)["rows"] if row["method"] == "model"]
    assert [row["sample"] for row in rows] == [*(entry.id for entry in dataset.entries()), "mean of 3"]
    assert rows[3]["category"] == "boxes"
    assert rows[3]["cd"] == pytest.approx(np.mean([row["cd"] for row in rows[:3]]))
    assert all(0 < row["cd"] < 1 and row["cd"] < row["hd"] for row in rows)


IN_FLOAT32 = """
import sys
from egp3d.cli import main
from egp3d.training import grid_task
grid_task._select_training_dtype = lambda device: None
sys.exit(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["live", "large"])
def test_two_processes_train_the_model_that_one_does(tmp_path, monkeypatch, name):
    """In float32, because the rounding of bfloat16 changes which points are uncertain, and that soon grows."""
    monkeypatch.setattr("egp3d.training.grid_task._select_training_dtype", lambda device: None)
    (tmp_path / "run.py").write_text(IN_FLOAT32)
    tiles.save_tiles(tiles.make_tiles(8, 0), tmp_path / "tiles")
    command = (
        f"train --rendered {tmp_path}/tiles --start-from {name} --steps 6 --batch 4 --size 64 --device cpu -o".split()
    )
    assert main([*command, str(tmp_path / "one")]) == 0
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    launched = [
        sys.executable,
        *launcher.split(),
        "--local-addr",
        "127.0.0.1",
        tmp_path / "run.py",
        *command,
        tmp_path / "two",
    ]
    result = subprocess.run(
        launched, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    start, one, two = (
        np.concatenate([array.ravel() for _, arrays in load_weights(path, name).values() for array in arrays.values()])
        for path in (get_model_spec(name).weights_path, tmp_path / "one", tmp_path / "two")
    )
    assert np.linalg.norm(two - one) < 0.1 * np.linalg.norm(one - start)


@pytest.mark.slow
def test_fine_tuning_uses_fine_reference_of_scanned_sample_as_truth(tmp_path):
    sample = capture_sample(ScriptedCamera(noise_m=0.002))
    fine_reference = np.full(np.multiply(sample.mask.shape, 4), 0.3125, np.float32)
    metadata = {**sample.metadata, "reference": {**sample.metadata["reference"], "scale": 4}}
    dataset = Dataset(tmp_path, create=True)
    dataset.add(replace(sample, metadata=metadata, fine_reference=fine_reference, fine_trusted=fine_reference > 0), "a")
    task = fine_tuning_task.FineTuningTask(dataset, load_shipped_weights("live"))
    task.prepare(TrainingConfig(batch=4), DistributedContext(torch.device("cpu")))
    for rate in (4, 16):
        truth = task.sample_batch(rate).truth[:2]
        assert truth[truth > 0].numpy() == pytest.approx(0.3125, abs=1e-4)
        assert (truth > 0).any()
