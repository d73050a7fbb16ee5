"""The work of the inference thread on one frame."""

import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from egp3d.errors import Cancelled
from egp3d.pipeline.capture import Capture, PendingFrame
from egp3d.pipeline.methods import SENSOR, MethodOutput, MethodPair, ModelCache
from egp3d.pipeline.preview import PreparedFrame, Preview, PreviewOptions
from egp3d.pipeline.result import PipelineResult
from egp3d.processing.segmentation import ObjectSegmenter


class InferenceProgress(NamedTuple):
    method: str
    done: int
    total: int  # 0 until the model reports
    started_at_s: float  # `time.monotonic` at the start of the frame


@dataclass
class InferenceJob:
    capture: Capture
    pending_frame: PendingFrame
    options: PreviewOptions
    options_revision: int
    methods: MethodPair
    is_streaming: bool  # the frame is from a camera that is not paused
    started_at_s: float = field(default_factory=time.monotonic)
    cancelled: threading.Event = field(default_factory=threading.Event)
    progress: InferenceProgress | None = None

    def report_progress(self, method: str, done: int, total: int) -> None:
        self.progress = InferenceProgress(method, done, total, self.started_at_s)
        if self.cancelled.is_set():
            raise Cancelled


class FrameProcessor:
    def __init__(self, models: ModelCache, segmenter: ObjectSegmenter) -> None:
        self._models = models
        self._segmenter = segmenter
        self._preview = Preview(segmenter)
        self._last_job: InferenceJob | None = None
        self._last_result: PipelineResult | None = None

    def process(self, job: InferenceJob) -> PipelineResult:
        """Compute each method's cloud. Raises `Cancelled` once `job.cancelled` is set."""
        if self._last_job and self._last_job.capture is not job.capture:
            self._preview = Preview(self._segmenter)
        if self._last_job and self._last_job.methods != job.methods:
            self._preview.reset_binning()
        pending = job.pending_frame
        if reusable := self._get_reusable_result(job):
            frame = reusable.frame
            prepared = reusable.prepared
        else:
            frame = pending.decode().within(job.options.near_m, job.options.far_m)
            prepared = self._preview.prepare(frame, job.options, job.is_streaming)
        outputs = tuple(self._run_method(job, prepared, method) for method in job.methods)
        now_s = time.monotonic()
        if job.is_streaming:
            self._preview.update_binning(prepared, now_s - job.started_at_s, job.capture.rate.get_fps())
        result = PipelineResult(pending.source, pending.position, frame, prepared, outputs, now_s - pending.received_at)
        self._last_job = job
        self._last_result = result
        return result

    def _get_reusable_result(self, job: InferenceJob) -> PipelineResult | None:
        """Return the last result if it holds the same frame, at full resolution and with the same options."""
        last_job = self._last_job
        if last_job is None or self._last_result is None or self._last_result.prepared.binning > 1:
            return None
        is_same_frame = last_job.pending_frame.decode is job.pending_frame.decode
        return self._last_result if is_same_frame and last_job.options_revision == job.options_revision else None

    def _run_method(self, job: InferenceJob, prepared: PreparedFrame, method: str) -> MethodOutput:
        if method == SENSOR:
            return MethodOutput(method, None, prepared.sensor)
        job.report_progress(method, 0, 0)
        model = self._models.load(method)
        return MethodOutput(method, model, prepared.upsample(model, partial(job.report_progress, method)))
