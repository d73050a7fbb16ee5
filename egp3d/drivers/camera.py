"""The interface that every source of frames has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

from egp3d.core.frame import Frame
from egp3d.core.raw_frame import RawFrame
from egp3d.drivers.errors import NoValidDepth, OutOfSync
from egp3d.errors import EndOfStream
from egp3d.io.calibration_store import CalibrationStore, InMemoryCalibrationStore

_SETTLING_FRAMES = 20


class Camera(ABC):
    """A source of frames: a physical camera, the demo, or stored frames. Iterating over it reads its frames."""

    name: str
    simulated = False
    notes: Sequence[str] = ()  # what the user should know about this source

    @cached_property
    def calibration(self) -> CalibrationStore | InMemoryCalibrationStore:
        """The user's calibration: `apply(rig)`, `revert()`, `applied` and `factory`. Devices store it by serial."""
        return InMemoryCalibrationStore()

    @abstractmethod
    def grab(self) -> RawFrame:
        """Return the next frame, undecoded."""

    def read(self) -> Frame:
        """Wait for the next frame. Stored frames raise `EndOfStream` after the last."""
        return self.grab().decode()

    def burst(self, count: int) -> list[Frame]:
        """Return `count` consecutive frames. Raise if any is out of sync or has no depth; unknown skew is accepted."""
        raw_frames = [self.grab() for _ in range(count)]  # decoding between reads could lose frames
        frames = [raw.decode() for raw in raw_frames]
        for frame in frames:
            if not frame.in_sync:
                raise OutOfSync(format_skew_message(frame.skew_s or 0))
            if not (frame.depth > 0).any():
                raise NoValidDepth("A frame has no valid depth. Point the camera at something within its range.")
        return frames

    def sample_frames(self, max_count: int) -> Iterator[tuple[str, Frame]]:
        """Yield up to `max_count` representative (name, frame). A camera yields one, after its exposure settles."""
        for _ in range(0 if self.simulated else _SETTLING_FRAMES):
            self.grab()
        yield self.name, self.read()

    def close(self) -> None:  # noqa: B027
        """Release the device, if there is one."""

    def __iter__(self) -> Iterator[Frame]:
        while True:
            try:
                yield self.read()
            except EndOfStream:
                return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def format_skew_message(skew_s: float) -> str:
    return (
        f"Depth and colour are {1000 * abs(skew_s):.0f} ms apart. "
        "Add light or shorten the exposure, and use a USB 3 port without a hub."
    )
