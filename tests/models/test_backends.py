"""The OpenVINO and torch backends against each other, and their tiling."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import egp3d
from egp3d.models.live import tiling
from egp3d.models.live.architectures import ARCHITECTURES
from egp3d.models.live.config import DEFAULT_CONFIGS
from egp3d.models.live.network import GridNetwork
from egp3d.models.live.openvino_backend import OpenVinoBackend
from egp3d.models.live.torch_backend import InferencePlan, TorchBackend
from egp3d.utils import parallel
from tests.support.synthetic_scenes import assert_same_cloud, make_intrinsics
from tests.support.weights import load_shipped_weights

rates = pytest.mark.parametrize("rate", [4, 16])
architectures = pytest.mark.parametrize("architecture", ["live", "large"])


def upsample_to_image(weights, frame, rate):
    return OpenVinoBackend(weights, allow_half=False).upsample(frame, rate).to_depth_image()


@pytest.mark.slow
@rates
@pytest.mark.parametrize(("architecture", "allow_half"), [("live", False), ("live", True), ("large", False)])
def test_openvino_agrees_with_torch(demo_frame, architecture, allow_half, rate):
    """If this fails after a change to a network, run `make graphs`."""
    weights = load_shipped_weights(architecture)
    fisheye = make_intrinsics(1280, 720, 700, lens="fisheye", distortion=(-0.04, 0.01, -0.01, 0.009))
    cropped = demo_frame.crop(slice(100, 187), slice(40, 181))
    backends = OpenVinoBackend(weights, allow_half), TorchBackend(weights, "cpu")
    for frame in (cropped, egp3d.Frame(cropped.depth, cropped.color, replace(cropped.rig, color=fisheye))):
        actual, expected = (backend.upsample(frame, rate) for backend in backends)
        assert_same_cloud(actual, expected, typical=1e-4 if allow_half else 1e-5)
        both = actual.mask & expected.mask
        assert np.abs(actual.only(both).confidence - expected.only(both).confidence).mean() < 1e-3


@pytest.mark.slow
@rates
@architectures
def test_tiles_leave_no_seams(demo_frame, architecture, rate, monkeypatch):
    """The limit on refined points is per tile, so it is lifted. The reach of `large` exceeds its halo slightly."""
    weights = load_shipped_weights(architecture)
    weights[rate] = weights[rate]._replace(config=replace(weights[rate].config, max_refine_fraction=1))
    frame = demo_frame.crop(slice(110, 190), slice(40, 280))
    monkeypatch.setattr(tiling, "MAX_UNSPLIT_WIDTH", 1000)
    whole = upsample_to_image(weights, frame, rate)
    monkeypatch.setitem(ARCHITECTURES[architecture].max_tile_px, rate, 150)
    tiled = upsample_to_image(weights, frame, rate)
    assert len(tiling.plan_tiles(weights[rate].config, *frame.depth.shape).tiles) >= 3
    if architecture == "live":
        assert (~np.isclose(tiled, whole, rtol=1e-5, equal_nan=True)).sum() < 10
    assert (~np.isclose(tiled, whole, rtol=1e-4, equal_nan=True)).mean() < 1e-3


@given(st.sampled_from(["live", "large"]), st.sampled_from([4, 16]), st.integers(1, 2048), st.integers(1, 2048))
def test_tiles_cover_a_frame_once_and_overlap_by_the_halo(name, rate, height, width):
    config, architecture = DEFAULT_CONFIGS[name][rate], ARCHITECTURES[name]
    plan = tiling.plan_tiles(config, height, width)
    counts = np.zeros((height, width), int)
    assert max(plan.shape) <= architecture.max_tile_px[rate]
    for tile in plan.tiles:
        region = [slice(span.start // config.scale, span.stop // config.scale) for span in tile.output_region]
        counts[tuple(region)] += 1
        for read, written, crop, size, length in zip(
            tile.input_region, region, tile.crop, plan.shape, counts.shape, strict=True
        ):
            assert read.start % architecture.size_multiple == read.stop % architecture.size_multiple == 0
            assert read.stop - read.start == size
            assert 0 <= read.start <= max(written.start - architecture.halo_px, 0)
            assert read.stop >= min(written.stop + architecture.halo_px, length)
            assert crop.start == (written.start - read.start) * config.scale
    assert (counts == 1).all()


@pytest.mark.slow
@rates
def test_cloud_does_not_depend_on_the_worker_count(demo_frame, rate, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES["live"].max_tile_px, rate, 200)
    images = []
    for worker_count in (1, 3):
        monkeypatch.setattr(parallel, "WORKER_COUNT", worker_count)
        images.append(upsample_to_image(load_shipped_weights("live"), demo_frame, rate))
    assert (~np.isclose(*images, rtol=1e-5, equal_nan=True)).sum() < 10


@rates
@architectures
def test_torch_backend_never_reads_a_value_on_the_host(demo_frame, architecture, rate):
    """Tensors on the meta device have no values, so this fails wherever a GPU would have to synchronize."""
    meta = torch.device("meta")
    network = GridNetwork(*load_shipped_weights(architecture)[rate]).to(meta).eval()
    points, *_ = InferencePlan(network, demo_frame.rig, meta).compute_dense_cloud()
    assert (points.device, len(points)) == (meta, rate * demo_frame.depth.size)


@pytest.mark.slow
@rates
@architectures
def test_float16_matches_float32(demo_frame, architecture, rate):
    network = GridNetwork(*load_shipped_weights(architecture)[rate]).requires_grad_(False).eval()
    depth = torch.tensor(demo_frame.depth[None, None, 120:168, 80:128]).nan_to_num()
    guide = torch.randint(256, (1, 3 * rate, 48, 48), generator=torch.Generator().manual_seed(0))
    full, half = (network(depth, guide, (slice(None),) * 2, 500, dtype)[0] for dtype in (None, torch.float16))
    assert torch.isclose(half, full, rtol=2e-4).float().mean() > 0.998


@pytest.mark.slow
def test_models_and_training_run_on_a_bare_server():
    script = """
import sys
sys.modules.update(dict.fromkeys(["numba", "openvino", "PIL", "PySide6", "pyqtgraph", "typer", "rich", "open3d"]))
import numpy as np, egp3d, egp3d.training.trainer, egp3d.training.grid_task, egp3d.evaluation.scenes
intrinsics = egp3d.Intrinsics(8, 8, 9, 9, 4, 4)
frame = egp3d.Frame(np.ones((8, 8)), np.zeros((8, 8, 3), np.uint8), egp3d.Rig(intrinsics, intrinsics))
for name in ("live", "large"):
    assert len(egp3d.load_model(name).upsample(frame)) == 256
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_cpu_inference_loads_no_telemetry_and_opens_no_socket():
    script = """
import sys
events = []
def refuse(event, _):
    if event.startswith(("socket.", "urllib.")):
        events.append(event)
        raise OSError(event)
sys.addaudithook(refuse)
import egp3d
frame = egp3d.open_camera("demo").read().binned(4)
for name in ("live", "large"):
    egp3d.load_model(name, "cpu").upsample(frame)
assert not events, events
assert "openvino" in sys.modules and not [name for name in sys.modules if "telemetry" in name or name == "torch"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
