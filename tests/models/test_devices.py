"""Device selection and the CPU fallback, with a simulated GPU."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import egp3d
from egp3d.cli import main
from egp3d.errors import DeviceError, InputError
from egp3d.models import devices
from egp3d.models.live import torch_backend
from egp3d.training import trainer
from egp3d.training.config import TrainingConfig
from egp3d.training.data import tiles
from egp3d.training.grid_task import GridTask
from egp3d.utils.cuda_graph import CUDA_GRAPH_LOCK
from tests.support.qt import needs_display
from tests.support.synthetic_scenes import make_small_frame

CUDA_ERROR = "CUDA error: no kernel image is available for execution on the device"
WARNING = f"The GPU (cuda) failed with RuntimeError: {CUDA_ERROR}. Using the CPU instead."


def raise_cuda_error(*_):
    raise RuntimeError(f"{CUDA_ERROR}\nCUDA kernel errors might be asynchronously reported")


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(devices, "_run_test_kernel", lambda device: None)
    monkeypatch.setattr(devices, "_list_devices", lambda: ["cuda", "cuda:0", "cpu"])


@pytest.fixture
def failing_gpu(fake_gpu, monkeypatch):
    """A GPU that passes the test kernel and fails in inference."""
    monkeypatch.setattr(
        torch_backend, "TorchBackend", lambda weights, device: SimpleNamespace(upsample=raise_cuda_error)
    )


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_select_device_prefers_cuda_then_mps(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(devices, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(devices, "_run_test_kernel", lambda device: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert devices.select_device() == expected
    with pytest.raises(InputError, match="no cuda:3 device"):
        devices.select_device("cuda:3")


@pytest.mark.skipif(devices._has_gpu_driver(), reason="this machine has a GPU driver")
def test_load_model_does_not_import_torch_without_a_gpu():
    script = "import sys, egp3d; print(egp3d.load_model().device, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu False\n"


def test_gpu_without_kernels_falls_back_unless_requested(fake_gpu, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_run_test_kernel", raise_cuda_error)
    assert devices.select_device() == "cpu"
    assert caplog.messages == [WARNING]
    with pytest.raises(DeviceError, match="no kernel image"):
        devices.select_device("cuda")


def test_failed_first_inference_falls_back_unless_requested(failing_gpu, model, caplog):
    automatic_model = egp3d.load_model()
    assert automatic_model.device == "cuda"
    cloud = automatic_model.upsample(make_small_frame())
    np.testing.assert_array_equal(cloud.points, model.upsample(make_small_frame()).points)
    assert automatic_model.device == "cpu"
    assert caplog.messages == [WARNING]
    with pytest.raises(DeviceError, match="no kernel image"):
        egp3d.load_model(device="cuda").upsample(make_small_frame())


@pytest.mark.skipif(torch.cuda.is_available(), reason="moving the weights to this GPU succeeds")
@pytest.mark.parametrize("model_name", ["live", "large", "eva", "field"])
def test_failure_to_load_weights_on_the_gpu_falls_back(fake_gpu, model_name, caplog):
    assert egp3d.load_model(model_name).device == "cpu"
    assert "Using the CPU instead" in caplog.text


def test_input_errors_and_later_failures_do_not_fall_back(fake_gpu):
    def reject_input(backend):
        raise InputError("invalid rate")

    fallback = devices.DeviceFallback(str.upper)
    with pytest.raises(InputError):
        fallback.run(reject_input)
    assert fallback.run(lambda backend: backend) == "CUDA"
    with pytest.raises(RuntimeError, match="no kernel image"):
        fallback.run(raise_cuda_error)
    assert fallback.device == "cuda"


def test_cli_prints_the_fallback_warning(failing_gpu, tmp_path, capsys):
    egp3d.write_frame(make_small_frame(), tmp_path / "frame")
    assert main(["upsample", str(tmp_path / "frame"), "-o", str(tmp_path / "cloud.ply")]) == 0
    assert capsys.readouterr().err == f"Warning: {WARNING}\n"


@needs_display
def test_window_shows_the_fallback_warning(failing_gpu, open_main_window, qtbot):
    window = open_main_window(make_small_frame(), egp3d.load_model())
    qtbot.waitUntil(lambda: "Device CPU" in window.status.text(), timeout=60_000)
    assert window.banner.isVisible()
    assert window.banner.message.text() == WARNING


@pytest.mark.slow
def test_training_step_excludes_cuda_graph_capture(tmp_path):
    lock_was_free = []

    def try_lock():
        lock_was_free.append(CUDA_GRAPH_LOCK.acquire(blocking=False))

    class ProbingTask(GridTask):
        def forward(self):
            thread = threading.Thread(target=try_lock)
            thread.start()
            thread.join()
            return super().forward()

    task = ProbingTask("live", tiles.make_tiles(1, 0, parallel=False))
    trainer.train(task, tmp_path / "weights.safetensors", TrainingConfig(steps=1, batch=1, size=32), device="cpu")
    assert lock_was_free == [False]
