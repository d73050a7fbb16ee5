"""Write the archives in `fixtures`. This runs against released code, so it uses that code's internal names.

    git worktree add ../format-1 8af4b08
    PYTHONPATH=../format-1 python -P tests/compatibility/write_fixtures.py format-1
    git worktree add ../release 77b7fee
    PYTHONPATH=../release:../release/tests xvfb-run python -P tests/compatibility/write_fixtures.py 0.4.0

Weights and optimizer states are periodic, so that they compress. The release's own code writes every file.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from egp3d import Frame, Intrinsics, PointCloud, Rig, load_model, write_frame
from egp3d.models.live.weights import save_weights
from egp3d.training import loop, tiles

FIXTURES = Path(__file__).absolute().with_name("fixtures")
SETTINGS = loop.Settings(steps=4, batch=1, size=32, learning_rate=1e-3)
NARROW_WIDTHS = (8, 12, 16)


def make_rig(**depth_bias):
    color_from_depth = np.eye(4)
    color_from_depth[:3, :3] = cv2.Rodrigues(np.array([0.01, -0.02, 0.03]))[0]
    color_from_depth[:3, 3] = -0.032, 0.002, 0.004
    depth = Intrinsics(48, 40, 120.0, 121.0, 23.25, 19.75, "fisheye", (0.02, -0.01, 0.004, -0.001))
    color = Intrinsics(96, 64, 150.0, 151.0, 47.25, 31.75, "brown", (0.3, -0.1, 0.001, -0.002, 0.02, 0.2, -0.05, 0.01))
    return Rig(depth, color, color_from_depth, **depth_bias)


def make_frame(rig):
    rows, columns = np.mgrid[:40, :48]
    raw = (3200 + 3 * columns + 5 * rows + (7 * columns + 3 * rows) % 11).astype(np.uint16)
    raw[0, 0] = 0
    color = np.moveaxis([*np.mgrid[:64, :96] * 2, np.full((64, 96), 200)], 0, -1).astype(np.uint8)
    infrared = (1000 + 48 * rows + columns).astype(np.uint16)
    return Frame.from_raw(raw, 0.00025, color, rig, infrared=infrared, depth_time_s=12.5, color_time_s=12.504)


def make_periodic(shape, seed):
    period = torch.randn(61, generator=torch.Generator().manual_seed(seed)).half().float()
    return period[torch.arange(shape.numel()) % 61].view(shape)


def fill_weights(named_weights):
    with torch.no_grad():
        for seed, (_, weight) in enumerate(named_weights):
            scale = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
            weight.copy_(make_periodic(weight.shape, seed) * scale)


def make_live_weights(create_network):
    """Return weights that keep every point, and whose residuals depend on every layer of the backbone."""
    weights = {}
    for rate in (4, 16):
        network, backbone = create_network(rate)
        fill_weights(network.named_parameters())
        confidence_channels = slice(22 + 2 * rate, 24 + 2 * rate)
        backbone.head.weight.data[confidence_channels] = 0
        backbone.head.bias.data[confidence_channels] = 12
        backbone.head.weight.data[24 + 2 * rate :] = 0
        backbone.head.bias.data[24 + 2 * rate : 24 + 3 * rate] = 12  # always select the near surface
        weights[rate] = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return weights


def write_live_output(weights_path, frame, output_path):
    model = load_model(weights_path, "cpu")
    np.savez(output_path, **{f"x{rate}": model.upsample(frame, rate).points[::7] for rate in (4, 16)})


def write_checkpoint(run, path):
    """Save after two steps, with momenta so large that they decide the direction of the next steps."""
    run.advance()
    run.advance()
    fill_weights(run._flat.items())
    for optimizer in run._optimisers:
        for seed, state in enumerate(optimizer.state.values()):
            for key in state.keys() & {"momentum_buffer", "exp_avg"}:
                state[key] = 1000 * make_periodic(state[key].shape, 1000 + seed).sign()
            if "exp_avg_sq" in state:
                state["exp_avg_sq"].fill_(1e6)
    run.save(Path(path))


def write_tiles():
    rig = make_rig()
    rig = replace(rig, depth=rig.depth.resized(256, 256), color=rig.color.resized(336, 336))
    depth, color = np.full((256, 256), 1.25), np.full((336, 336, 3), 90, np.uint8)
    depth[:, :130], color[:, :170] = 0.75, 200
    arrays = {name: np.ascontiguousarray(array[None]) for name, array in tiles._pack(Frame(depth, color, rig)).items()}
    tiles.save_tiles(arrays, Path("tiles.safetensors"))
    return arrays


def write_frame_and_clouds(frame):
    write_frame(frame, "frame")
    cloud = PointCloud.from_frame(frame)
    cloud = PointCloud(cloud.points[::40], cloud.colors[::40], cloud.colored[::40])
    for extension in ("ply", "pcd", "xyz", "npz"):
        cloud.save(f"cloud.{extension}")
    for extension in ("ply", "pcd"):
        cloud.save(f"cloud-ascii.{extension}", text=True)


def write_format_1():
    from egp3d.models.live import network

    network._WIDTHS.update({4: NARROW_WIDTHS, 16: NARROW_WIDTHS})
    frame = make_frame(make_rig())
    write_frame_and_clouds(frame)
    weights = make_live_weights(lambda rate: [network.Trunk(rate)] * 2)
    save_weights(weights, Path("live.safetensors"), "{}")
    write_checkpoint(loop._Run(write_tiles(), SETTINGS, None, torch.device("cpu")), "resumed-live.checkpoint")


def write_recording(frame):
    from egp3d.datasets.recording import RecordingWriter

    from egp3d.core.raw_frame import RawFrame

    raw = RawFrame.of(frame)
    jpeg = cv2.imencode(".jpg", frame.color[..., ::-1])[1].tobytes()
    with RecordingWriter(Path("take.mcap"), "Camera 123", False) as writer:
        writer.write(raw)
        writer.write(raw._replace(color=jpeg, infrared=None, depth_time_s=12.6, color_time_s=None))
        writer.write(raw._replace(depth=frame.depth, depth_unit_m=None, depth_time_s=12.7), dropped=2)
        writer.finish(2)


def write_calibrations(rig):
    import boards

    from egp3d import open_camera, write_rig
    from egp3d.calibration import solver

    for name in ("rig.json", "rig.yml", "rig-ros"):
        write_rig(rig, name)
    views = boards.exact_views(boards.BROWN, boards.poses(boards.BROWN, 10), bias_m=0.005)
    solver.solve(views, boards.CHESS, boards.BROWN).save("calibration.json")
    with open_camera("demo:miscalibrated") as camera:
        factory = camera.read().rig
        camera.calibration.apply(replace(factory, depth=replace(factory.depth, fx=329.5), depth_offset_m=-0.008))


def write_dataset():
    from egp3d import Dataset, capture_sample, export
    from egp3d.core.raw_frame import RawFrame
    from egp3d.drivers.camera import Camera

    class BoxCamera(Camera):
        name = "Box"

        def grab(self):
            raw, color = np.full((96, 96), 800, np.uint16), np.full((96, 96, 3), 120, np.uint8)
            raw[30:66, 30:66], color[30:66, 30:66] = 500, (200, 60, 60)
            intrinsics = Intrinsics(96, 96, 200, 200, 47.5, 47.5)
            return RawFrame(raw, 0.001, color, Rig(intrinsics, intrinsics))

    dataset, sample = Dataset("set", create=True), capture_sample(BoxCamera())
    dataset.add(sample, "mug", "kitchen")
    dataset.add(sample, "恐龙", "toys")
    dataset.delete(dataset.add(sample, "mug"))
    for layout in ("pugan", "depth-sr"):
        export(dataset, layout, layout)


def write_models(frame):
    from egp3d.training.live_lesson import LiveLesson
    from egp3d.training.point_lessons import PointLesson
    from egp3d.training.processes import Processes

    from egp3d.models.live.network import Network
    from egp3d.models.points.weights import new_network, save_network
    from egp3d.training import patches

    weights = make_live_weights(lambda rate: (network := Network(rate, NARROW_WIDTHS), network.trunk))
    save_weights(weights, Path("live.safetensors"), "{}")
    write_live_output("live.safetensors", frame, "live-output.npz")
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive, tempfile.TemporaryDirectory() as directory:
        archive.extractall(directory)
        write_live_output(Path(directory, "live.safetensors"), frame, "live-format-1-output.npz")
    tile_arrays, patch_arrays = write_tiles(), patches.make_patches(1, 0)
    patches.save_patches(patch_arrays, Path("patches.safetensors"))
    tasks = {
        "live": LiveLesson(tile_arrays, weights),
        "live-x4": LiveLesson(tile_arrays, weights, 4),
        "eva": PointLesson("eva", patch_arrays),
        "field": PointLesson("field", patch_arrays),
    }
    for name, task in tasks.items():
        run = loop._Run(task, SETTINGS, Processes(torch.device("cpu")), Path("absent"))
        write_checkpoint(run, f"resumed-{name}.checkpoint")
    outputs, cloud = {}, PointCloud(patch_arrays["sparse"][0, :64])
    for name in ("eva", "eva-published", "field"):
        network = new_network(*name.split("-"))
        fill_weights(network.named_parameters())
        save_network(network, Path(f"{name}.safetensors"), "{}")
        outputs[name] = load_model(f"{name}.safetensors", "cpu").upsample(cloud, 4).points
    np.savez("point-output.npz", input=cloud.points, **outputs)


def write_settings():
    from egp3d.app.window import MainWindow
    from PySide6.QtCore import QSettings

    from egp3d.app.theme import application

    application()
    window = MainWindow(load_model, QSettings("egp3d.ini", QSettings.Format.IniFormat))
    sidebar = window.live.sidebar
    sidebar.rate.choose(16)
    sidebar.coloring.choose("shading")
    sidebar.near.setValue(0.25)
    sidebar.far.setValue(1.75)
    sidebar.unfiltered.setChecked(True)
    sidebar.steady.setChecked(False)
    window.close()


def write_release():
    os.environ["EGP3D_HOME"] = str(Path("home").absolute())
    frame = make_frame(make_rig(depth_scale=1.002, depth_offset_m=-0.004))
    write_frame_and_clouds(frame)
    write_recording(frame)
    write_calibrations(frame.rig)
    write_dataset()
    write_models(frame)
    write_settings()


def main(name):
    archive_path = FIXTURES / f"{name}.tar.xz"
    os.chdir(directory := tempfile.mkdtemp())
    {"0.4.0": write_release, "format-1": write_format_1}[name]()
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main(sys.argv[1])
