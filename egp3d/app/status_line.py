"""The text of the status bar."""

from egp3d.core.frame import Frame
from egp3d.pipeline.pipeline import PipelineStatus
from egp3d.pipeline.result import PipelineResult


def format_status(status: PipelineStatus, result: PipelineResult | None, is_paused: bool) -> str:
    """Describe the pipeline. Rates appear only while frames are flowing, and latency only for a camera."""
    if status.suspended:
        return (
            f"Camera {status.camera_fps:.0f} fps" if status.camera_fps and result and not result.source.length else ""
        )
    if status.device is None or result is None:
        return "" if status.error else "Preparing the model\N{HORIZONTAL ELLIPSIS}"
    is_camera = result.source.length is None
    is_still = is_paused or result.source.length == 1
    parts = []
    if is_still and status.busy:
        parts.append("Computing\N{HORIZONTAL ELLIPSIS}")
    if is_still:
        parts.append("Paused" if is_paused else "Still frame")
    if is_camera:
        parts.append(f"Camera {status.camera_fps:.0f} fps")
    if not is_still and status.model_fps:
        parts.append(f"Model {status.model_fps:.1f} fps")
        if is_camera:
            parts.append(f"Latency {1000 * result.latency_s:.0f} ms")
    if is_camera:
        parts.append(f"Dropped {status.dropped:,}")
    if status.timeouts:
        parts.append(f"Timeouts {status.timeouts:,}")
    if result.frame.depth_time_s is not None:
        parts.append(_format_skew(result.frame))
    parts.append(f"Device {status.device.upper()}")
    return "     ".join(parts)


def _format_skew(frame: Frame) -> str:
    if frame.skew_s is None:
        return "Skew unknown"
    text = f"Skew {1000 * frame.skew_s:.0f} ms"
    return text if frame.in_sync else f"{text} (out of sync)"
