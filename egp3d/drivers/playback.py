"""Sources that play stored frames, in order and without skipping any."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from egp3d.core.frame import Frame
from egp3d.core.raw_frame import RawFrame
from egp3d.core.rig import Rig
from egp3d.drivers.camera import Camera
from egp3d.errors import EndOfStream, InputError
from egp3d.io.frame_listing import FrameListing
from egp3d.io.mcap_recording import RecordingReader


class Playback(Camera):
    """A finite sequence. Subclasses load a frame by its index."""

    replacement_rig: Rig | None = None  # replaces the stored rig of every frame

    def __init__(self, name: str, frame_names: Sequence[str]) -> None:
        self.name = name
        self.frame_names = frame_names
        self.position = 0  # the index of the frame that `read` returns next

    @abstractmethod
    def _load_frame(self, index: int) -> Frame | RawFrame: ...

    def __len__(self) -> int:
        return len(self.frame_names)

    def seek(self, index: int) -> None:
        """Make frame `index` the next one that is read."""
        if not 0 <= index < len(self):
            raise InputError(f"{self.name} has no frame {index}. Use 0 to {len(self) - 1}.")
        self.position = index

    def sample_frames(self, max_count: int) -> Iterator[tuple[str, Frame]]:
        for index in range(0, len(self), math.ceil(len(self) / max_count)):
            self.seek(index)
            yield self.frame_names[index], self.read()

    def grab(self) -> RawFrame:
        frame = self._load_next_frame()
        return RawFrame.from_frame(frame) if isinstance(frame, Frame) else frame

    def read(self) -> Frame:
        return _decode_frame(self._load_next_frame())

    def _load_next_frame(self) -> Frame | RawFrame:
        if self.position == len(self):
            raise EndOfStream(f"{self.name} has no more frames. Seek back, or open it again.")
        self.position += 1  # first, so that reading again skips a damaged frame
        frame = self._load_frame(self.position - 1)
        rig, _ = self.calibration.resolve_rig(self.replacement_rig or frame.rig)
        return frame if rig is frame.rig else _decode_frame(frame).with_rig(rig)


class ListedCamera(Playback):
    """Plays a `FrameListing`."""

    def __init__(self, name: str, listing: FrameListing) -> None:
        super().__init__(name, list(listing.frames))
        self.notes = listing.notes
        self._listing = listing

    def close(self) -> None:
        if self._listing.close:
            self._listing.close()

    def _load_frame(self, index: int) -> Frame:
        return self._listing.frames[self.frame_names[index]]()


class StillCamera(ListedCamera):
    """Plays one frame that is already in memory."""

    def __init__(self, frame: Frame, name: str) -> None:
        super().__init__(name, FrameListing({name: lambda: frame}))


class RecordingCamera(Playback):
    """Plays an MCAP file from `egp3d record`."""

    def __init__(self, path: Path) -> None:
        self.recording = RecordingReader(path)
        super().__init__(path.name, make_frame_names(len(self.recording)))
        self.simulated = self.recording.simulated
        self.notes = []
        if self.recording.dropped:
            self.notes.append(f"{self.recording.dropped:,} frames were dropped while this was recorded.")
        if damaged_count := self.recording.damaged_frame_count:
            total_count = len(self) + damaged_count
            self.notes.append(
                f"The end of the recording is damaged: {damaged_count} of {total_count:,} frames left out."
            )
        if not self.recording.finished:
            self.notes.append("The recording was cut short, and plays up to its last whole frame.")

    def _load_frame(self, index: int) -> RawFrame:
        return self.recording[index]


def make_frame_names(frame_count: int) -> list[str]:
    """Return the names of a recording's frames: "000000", "000001", and so on."""
    return [f"{index:06}" for index in range(frame_count)]


def _decode_frame(frame: Frame | RawFrame) -> Frame:
    return frame if isinstance(frame, Frame) else frame.decode()
