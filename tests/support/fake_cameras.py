"""Cameras and models whose frames and timing a test controls."""

import queue
import threading
from dataclasses import replace

import numpy as np

from egp3d import Frame, PointCloud, Rig
from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.camera import Camera
from tests.support.synthetic_scenes import make_intrinsics

BOX_INTRINSICS = make_intrinsics(160, 128, 300)
Y, X = np.mgrid[:128, :160]


def make_box_mask(left=50, side=60):
    return (np.abs(X - left - side / 2 + 0.5) < side / 2) & (np.abs(Y - 63.5) < side / 2)


class ScriptedCamera(Camera):
    """A box before a wall. `change(number, frame)` makes each frame."""

    name = "Scripted"

    def __init__(self, change=lambda number, frame: frame, noise_m=0.001):
        self._change, self._noise_m, self._rng, self.count = change, noise_m, np.random.default_rng(0), 0

    def grab(self):
        color = np.where(make_box_mask()[..., None], (200, 60, 60), (120, 120, 120)).astype(np.uint8)
        frame = self._change(
            self.count, Frame(np.where(make_box_mask(), 0.5, 0.8), color, Rig(BOX_INTRINSICS, BOX_INTRINSICS))
        )
        self.count += 1
        return RawFrame.from_frame(replace(frame, depth=frame.depth + self._rng.normal(0, self._noise_m, X.shape)))


class QueueCamera(Camera):
    """Gives the frames that the test feeds it."""

    name = "fed"

    def __init__(self):
        self._frames, self._asking = queue.Queue(), threading.Semaphore(0)
        self.closed = False

    def grab(self):
        self._asking.release()
        if isinstance(item := self._frames.get(), Exception):
            raise item
        return RawFrame(item.depth, None, item.color, item.rig)

    def feed(self, item):
        """Returns once the pipeline has taken the frame and asks for another."""
        assert self._asking.acquire(timeout=60)
        self._frames.put(item)
        if not isinstance(item, Exception):
            assert self._asking.acquire(timeout=60)
            self._asking.release()

    def close(self):
        self.closed = True

    def end(self):
        self._frames.put(EOFError())


class BlockingModel:
    """As slow as the test likes: each frame waits for a permit."""

    name = "blocking"
    device = "cpu"
    uses_grid = True

    def __init__(self, permits=0):
        self.permits, self.entered = threading.Semaphore(permits), 0

    def upsample(self, frame, rate, progress=None):
        self.entered += 1
        assert self.permits.acquire(timeout=60)
        return PointCloud.from_frame(frame)


class OffsetModel:
    """Returns the sensor's cloud, `offset_m` farther away. Until `can_finish` is set, it only reports progress."""

    device = "cpu"
    uses_grid = True

    def __init__(self, name, offset_m=0.0, blocked=False):
        self.name = name
        self.call_count = 0
        self.can_finish = threading.Event()
        self._offset_m = offset_m
        if not blocked:
            self.can_finish.set()

    def upsample(self, frame, rate, progress):
        self.call_count += 1
        while not self.can_finish.wait(0.02):
            progress(3, 10)
        return PointCloud.from_frame(frame.with_depth(frame.depth + self._offset_m))
