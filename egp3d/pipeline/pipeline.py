"""Capture and inference on their own threads. The model always takes the latest frame, so no backlog builds up."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from egp3d.drivers.camera import Camera
from egp3d.drivers.playback import Playback
from egp3d.errors import Cancelled, InputError
from egp3d.models.base import Upsampler
from egp3d.pipeline.capture import CameraSettings, Capture, FpsCounter, PendingFrame
from egp3d.pipeline.frame_subscriber import FrameSubscriber
from egp3d.pipeline.inference import FrameProcessor, InferenceJob, InferenceProgress
from egp3d.pipeline.methods import DEFAULT_METHODS, DEFAULT_MODEL, MethodPair, ModelCache
from egp3d.pipeline.preview import PreviewOptions
from egp3d.pipeline.recorder import Recorder
from egp3d.pipeline.result import PipelineResult
from egp3d.processing.segmentation import ObjectSegmenter

logger = logging.getLogger(__name__)


class PipelineStatus(NamedTuple):
    camera_fps: float
    model_fps: float
    dropped: int  # frames that a newer one replaced before the model took them
    timeouts: int
    device: str | None  # of the default model; None while it loads
    busy: bool
    suspended: bool
    progress: InferenceProgress | None
    error: Exception | None
    camera: CameraSettings | None  # of a real camera


class Pipeline:
    """No method waits for the camera or the model, except `close`. Workers' errors come back in `get_status`."""

    def __init__(
        self,
        load_model: Callable[[], Upsampler],
        options: PreviewOptions = PreviewOptions(),
        device: str | None = None,
    ) -> None:
        """`load_model` returns the default model. `device` is for the others that `select_methods` names."""
        self.segmenter = ObjectSegmenter()
        self.models = ModelCache(load_model, device)
        self._condition = threading.Condition()
        self._capture = Capture(self._condition)
        self._options = options
        self._methods = DEFAULT_METHODS
        self._options_revision = 0  # a prepared frame is reused only within one revision
        self._job: InferenceJob | None = None
        self._model_fps = FpsCounter()
        self._is_closed = False
        self._result: PipelineResult | None = None
        self._model_error: Exception | None = None
        self._frame_error: Exception | None = None
        self._threads: list[threading.Thread] = []
        self._start_thread("inference", self._run_inference)

    def open(self, open_camera: Callable[[], Camera]) -> None:
        """Replace the source, and play it."""
        with self._lock_and_notify() as previous_capture:
            self.cancel_inference()
            previous_capture.ended = True
            capture = self._capture = Capture(self._condition)
            capture.suspended = previous_capture.suspended
            self.segmenter.reset()
            self._result = None
            self._frame_error = None
            self._model_fps = FpsCounter()
        self._start_thread("capture", lambda: capture.run(open_camera))

    def configure(self, options: PreviewOptions) -> None:
        """Apply `options`, and the segmenter's current selection, to the current frame and those that follow."""
        with self._lock_and_notify():
            self._options = options
            self._options_revision += 1
            self._restart_inference()

    def select_methods(self, methods: MethodPair) -> None:
        with self._lock_and_notify():
            self._methods = methods
            self._restart_inference()

    def cancel_inference(self) -> None:
        """Stop the frame in progress at the model's next progress report."""
        if job := self._job:
            job.cancelled.set()

    def pause(self, paused: bool) -> None:
        with self._lock_and_notify() as capture:
            capture.paused = paused
            if paused and self._result and self._result.prepared.binning > 1:
                capture.requeue_last_frame()

    def seek(self, index: int) -> None:
        with self._lock_and_notify() as capture:
            capture.seek = index

    def suspend_inference(self, suspended: bool) -> None:
        """Suspend inference while `suspended` is true. Capture continues, and `take_latest_frame` gives its frames."""
        with self._lock_and_notify() as capture:
            if suspended == capture.suspended:
                return
            capture.suspended = suspended
            if self._options.isolate_object:  # another tab may change the segmenter's selection
                self._options_revision += 1
            self._restart_inference()

    def take_latest_frame(self) -> PendingFrame | None:
        """Return the latest frame, not yet decoded. While inference is suspended, this advances a sequence."""
        with self._lock_and_notify() as capture:
            if capture.suspended:
                capture.waiting = None
            return capture.last

    def reload_frame(self) -> None:
        """Read the current frame of a stored source again, after its calibration has changed."""
        with self._lock_and_notify() as capture:
            if capture.last and capture.last.source.length:
                capture.seek = capture.last.position

    @property
    def camera(self) -> Camera | None:
        """For its name and calibration. Any other access must go through `submit_command` or `subscribe`."""
        return self._capture.camera

    @property
    def has_live_camera(self) -> bool:
        return self.camera is not None and not isinstance(self.camera, Playback)

    @contextmanager
    def subscribe(self) -> Iterator[Camera]:
        """Yield a camera for another thread. It gives every frame from now on, while the preview continues."""
        capture = self._capture
        if capture.camera is None or isinstance(capture.camera, Playback):
            raise InputError("There is no live camera. Choose one as the source, on the Live tab.")
        subscriber = FrameSubscriber(capture.camera)
        capture.subscribers = [*capture.subscribers, subscriber]
        try:
            yield subscriber
        finally:
            capture.subscribers = [other for other in capture.subscribers if other is not subscriber]

    def submit_command(self, command: Callable[[Any], object]) -> None:
        """Call `command` with the live camera, on the thread that owns it."""
        with self._lock_and_notify() as capture:
            capture.error = None
            capture.commands.append(command)

    def record(self, path: Path) -> Recorder:
        """Record every frame of the camera until the recorder is stopped."""
        return self._capture.record(path)

    def get_latest_result(self) -> PipelineResult | None:
        return self._result

    def get_status(self) -> PipelineStatus:
        default_model = self.models.get_loaded(DEFAULT_MODEL)
        with self._condition:
            capture = self._capture
            return PipelineStatus(
                camera_fps=capture.rate.get_fps(),
                model_fps=self._model_fps.get_fps(),
                dropped=capture.dropped,
                timeouts=capture.timeouts,
                device=default_model.device if default_model else None,
                busy=self._job is not None or capture.waiting is not None,
                suspended=capture.suspended,
                progress=self._job.progress if self._job else None,
                error=self._model_error or capture.get_error() or self._frame_error,
                camera=capture.settings,
            )

    def close(self, timeout_s: float = 3) -> bool:
        """Stop and join the threads. Return False if one is still blocked in a camera or the model."""
        with self._lock_and_notify() as capture:
            self._is_closed = True
            capture.ended = True
            self.cancel_inference()
        if capture.recorder:
            capture.recorder.finish()
        deadline_s = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    @contextmanager
    def _lock_and_notify(self) -> Iterator[Capture]:
        with self._condition:
            yield self._capture
            self._condition.notify_all()

    def _restart_inference(self) -> None:
        self.cancel_inference()
        self._capture.requeue_last_frame()

    def _start_thread(self, name: str, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name=f"egp3d {name}", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _run_inference(self) -> None:
        try:
            self.models.load(DEFAULT_MODEL)  # while the source opens
        except Exception as error:
            logger.debug("The default model failed to load", exc_info=True)
            self._model_error = error
            return
        processor = FrameProcessor(self.models, self.segmenter)
        while job := self._wait_for_job():
            try:
                self._finish_job(job, result=processor.process(job))
            except Cancelled:
                self._finish_job(job)
            except Exception as error:
                logger.debug("Inference failed on frame %d", job.pending_frame.position, exc_info=True)
                self._finish_job(job, error=error)

    def _wait_for_job(self) -> InferenceJob | None:
        """Block until a frame is pending, and take it. Return None once the pipeline is closed."""
        with self._lock_and_notify():
            self._condition.wait_for(lambda: self._is_closed or (self._capture.waiting and not self._capture.suspended))
            capture = self._capture
            if self._is_closed or capture.waiting is None:
                return None
            self._job = InferenceJob(
                capture=capture,
                pending_frame=capture.waiting,
                options=self._options,
                options_revision=self._options_revision,
                methods=self._methods,
                is_streaming=capture.waiting.source.length is None and not capture.paused,
            )
            capture.waiting = None
            return self._job

    def _finish_job(
        self, job: InferenceJob, result: PipelineResult | None = None, error: Exception | None = None
    ) -> None:
        with self._lock_and_notify() as capture:
            self._job = None
            job.capture.warm = True
            if job.capture is not capture:
                return
            self._frame_error = error
            if result:
                self._result = result
                self._model_fps.tick()
