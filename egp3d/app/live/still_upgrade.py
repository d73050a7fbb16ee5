"""Replacing the default model's output for a still frame with that of a slower, better model."""

import time
from dataclasses import replace

from egp3d.app.background_task import BackgroundTask
from egp3d.pipeline.methods import DEFAULT_MODEL, ModelCache
from egp3d.pipeline.preview import PreparedFrame
from egp3d.pipeline.result import PipelineResult

_START_DELAY_S = 0.4  # stepping through a sequence does not start a job for every frame


class StillFrameUpgrade(BackgroundTask):
    """Runs the model `method` on a still frame, if the default model is another one and runs on the CPU."""

    def __init__(self, models: ModelCache, method: str | None) -> None:
        """If `method` is None, results pass through unchanged."""
        super().__init__()
        self._models = models
        self._method = method
        self._result: PipelineResult | None = None
        self._best_result: PipelineResult | None = None
        self._received_at_s = 0.0
        self._attempted_frame: PreparedFrame | None = None  # not tried again after Cancel or a failure

    def get_best_result(self, result: PipelineResult, can_run: bool) -> PipelineResult:
        """Call periodically. Return `result`, with the better model's cloud once that is ready.

        The job is cancelled when the frame changes, or `can_run` becomes false.
        """
        if result is not self._result:
            self._result = result
            self._best_result = None
            self._received_at_s = time.monotonic()
        is_useful = self._method is not None and self._is_upgradable(result)
        if self.busy and not (is_useful and can_run and result.prepared is self._attempted_frame):
            self.interrupt()
        if not is_useful or self._method is None:
            return result
        self._best_result = self._best_result or self._substitute_cached_cloud(result, self._method)
        is_due = time.monotonic() - self._received_at_s > _START_DELAY_S
        if can_run and is_due and not (self._best_result or self.busy or result.prepared is self._attempted_frame):
            self._start_job(result.prepared, self._method)
        return self._best_result or result

    def interrupt(self) -> None:
        """Cancel the job. Unlike after the Cancel button, it starts again when it can."""
        if self.busy and not self.cancelled.is_set():
            self.cancelled.set()
            self._attempted_frame = None

    def _is_upgradable(self, result: PipelineResult) -> bool:
        return result.prepared.binning == 1 and any(
            output.method == DEFAULT_MODEL
            and output.model
            and output.model.device == "cpu"
            and output.name != self._method
            for output in result.outputs
        )

    def _substitute_cached_cloud(self, result: PipelineResult, method: str) -> PipelineResult | None:
        model = self._models.get_loaded(method)
        cloud = result.prepared.get_cached_cloud(model) if model else None
        if cloud is None:
            return None
        outputs = tuple(
            output._replace(model=model, cloud=cloud) if output.method == DEFAULT_MODEL else output
            for output in result.outputs
        )
        return replace(result, outputs=outputs)

    def _start_job(self, prepared: PreparedFrame, method: str) -> None:
        self._attempted_frame = prepared
        self.start(
            f"Computing {method}",
            lambda progress: prepared.upsample(self._models.load(method), progress),
            lambda _: None,  # `prepared` has cached the cloud
            cancelled_message="",
        )
