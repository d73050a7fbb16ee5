"""Live edge-guided super-resolution of RGB-D point clouds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egp3d.calibration.alignment import check_alignment as check_alignment
    from egp3d.calibration.alignment import refine_extrinsics as refine_extrinsics
    from egp3d.calibration.board import Board as Board
    from egp3d.calibration.offline import calibrate as calibrate
    from egp3d.core.frame import Frame as Frame
    from egp3d.core.intrinsics import Intrinsics as Intrinsics
    from egp3d.core.point_cloud import PointCloud as PointCloud
    from egp3d.core.rig import Rig as Rig
    from egp3d.datasets.dataset import Dataset as Dataset
    from egp3d.datasets.exports import export as export
    from egp3d.drivers.source import open_camera as open_camera
    from egp3d.errors import Egp3dError as Egp3dError
    from egp3d.io.frame_directory import read_pair as read_pair
    from egp3d.io.frame_directory import write_frame as write_frame
    from egp3d.io.point_cloud_reader import read_cloud as read_cloud
    from egp3d.io.rig_file import read_rig as read_rig
    from egp3d.io.rig_file import write_rig as write_rig
    from egp3d.models.registry import load_model as load_model
    from egp3d.processing.segmentation import isolate as isolate
    from egp3d.training.fine_tuning import fine_tune as fine_tune
    from egp3d.workflows.board_capture import collect_views as collect_views
    from egp3d.workflows.quality_measurement import measure_quality as measure_quality
    from egp3d.workflows.sample_capture import capture_sample as capture_sample
    from egp3d.workflows.scan import scan as scan
    from egp3d.workflows.scan_dataset import add_scan_to_dataset as add_scan_to_dataset

__version__ = "0.5.0"

# Names load on first use, so that `egp3d --help` imports nothing heavy.
_HOMES = {
    "Board": "calibration.board",
    "Dataset": "datasets.dataset",
    "Egp3dError": "errors",
    "Frame": "core.frame",
    "Intrinsics": "core.intrinsics",
    "PointCloud": "core.point_cloud",
    "Rig": "core.rig",
    "add_scan_to_dataset": "workflows.scan_dataset",
    "calibrate": "calibration.offline",
    "capture_sample": "workflows.sample_capture",
    "check_alignment": "calibration.alignment",
    "collect_views": "workflows.board_capture",
    "export": "datasets.exports",
    "fine_tune": "training.fine_tuning",
    "isolate": "processing.segmentation",
    "load_model": "models.registry",
    "measure_quality": "workflows.quality_measurement",
    "open_camera": "drivers.source",
    "read_cloud": "io.point_cloud_reader",
    "read_pair": "io.frame_directory",
    "read_rig": "io.rig_file",
    "refine_extrinsics": "calibration.alignment",
    "scan": "workflows.scan",
    "write_frame": "io.frame_directory",
    "write_rig": "io.rig_file",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'egp3d' has no attribute {name!r}")
    return getattr(import_module(f"egp3d.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
