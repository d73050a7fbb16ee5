"""Recordings: MCAP files with one chunk for each frame, so that a truncated file ends at a whole frame."""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Metadata
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from egp3d.core.raw_frame import RawFrame
from egp3d.errors import InputError, WriteError
from egp3d.io.mcap_writer import MAX_CHUNK_BYTES, LogClock, McapFrameWriter
from egp3d.io.ros_messages import MESSAGE_TYPES, METADATA_TOPIC, FrameMetadata, decode_frame, encode_frame
from egp3d.utils.filesystem import check_not_exists

_RECORD_PREFIX = struct.Struct("<BQ")  # opcode and length


def is_recording(path: Path) -> bool:
    """Return whether `path` is an MCAP file, unless its index shows that another program wrote or rewrote it."""
    if path.suffix.lower() != ".mcap" or not path.is_file():
        return False
    with path.open("rb") as stream:
        try:
            summary = SeekingReader(stream).get_summary()
        except Exception:  # an unfinished or damaged file has no index; `RecordingReader` needs none
            return True
    if summary is None or summary.statistics is None:
        return False
    frame_count = sum(
        summary.statistics.channel_message_counts.get(channel.id, 0)
        for channel in summary.channels.values()
        if channel.topic == METADATA_TOPIC
    )
    return frame_count > 0 and frame_count == summary.statistics.chunk_count


class RecordingWriter:
    """Writes a new recording. Each frame is handed to the operating system before `write` returns."""

    def __init__(self, path: Path, camera: str, simulated: bool) -> None:
        if path.suffix.lower() != ".mcap":
            raise InputError(f"{path} cannot be a recording. Give it the extension .mcap.")
        check_not_exists(path)
        self._path = path
        self._camera_name = camera
        self._simulated = simulated
        self._frame_count = 0
        self._clock = LogClock(time.time_ns())
        with self._translate_write_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = path.open("xb")
        self._writer = McapFrameWriter(self._stream, MESSAGE_TYPES)

    def write(self, raw: RawFrame, dropped_count: int = 0) -> None:
        """Append a frame. `dropped_count` is the number of frames lost since the recording began."""
        time_ns = self._clock.convert_time(raw.depth_time_s)
        metadata = FrameMetadata(self._camera_name, self._simulated, dropped_count)
        with self._translate_write_errors():
            self._writer.write_frame(encode_frame(raw, time_ns, metadata), time_ns)
        self._frame_count += 1

    def finish(self, dropped_count: int = 0) -> None:
        """Write the final counts and the index, and wait until the file is on disk."""
        with self._translate_write_errors():
            self._writer.finish({"frames": str(self._frame_count), "dropped": str(dropped_count)})
            self._stream.flush()
            os.fsync(self._stream.fileno())

    def close(self) -> None:
        """Close the file, and remove it if it has no frames."""
        try:
            with self._translate_write_errors():
                self._stream.close()
        finally:
            if not self._frame_count:
                self._path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            saved = f" Its first {self._frame_count:,} frames are safe." if self._frame_count else ""
            raise WriteError(
                f"Cannot write {self._path}: {error.strerror}.{saved} Free disk space, or choose another directory."
            ) from error


class _FileIndex(NamedTuple):
    chunk_offsets: list[int]  # of every complete chunk
    final_counts: dict[str, str] | None  # "frames" and "dropped", if the recording was finished


class RecordingReader:
    """Reads any frame directly. It needs no index, so it also reads a recording that was never finished."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._topics: dict[int, str] = {}  # by channel ID
        with path.open("rb") as stream:
            if stream.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                raise InputError(f"{path} is not an MCAP file. Give a ROS 2 bag, or a recording from `egp3d record`.")
            self._chunk_offsets, final_counts = _scan_records(stream, path.stat().st_size)
        if not self._chunk_offsets:
            raise InputError(f"{path} holds no whole frame. Record it again.")
        _, metadata = self._read_chunk(0)  # defines the channels
        self.damaged_frame_count = 0  # at the end of the file. These frames are left out
        while len(self) > 1:
            try:
                _, metadata = self._read_chunk(len(self) - 1)
                break
            except InputError:  # a power cut can leave the last chunks their full length, but not their contents
                self._chunk_offsets.pop()
                self.damaged_frame_count += 1
        self.finished = final_counts is not None
        self.dropped = int(final_counts["dropped"]) if final_counts else metadata.dropped_count
        self.simulated = metadata.simulated

    def __len__(self) -> int:
        return len(self._chunk_offsets)

    def __getitem__(self, index: int) -> RawFrame:
        raw, _ = self._read_chunk(index)
        return raw

    def _read_chunk(self, index: int) -> tuple[RawFrame, FrameMetadata]:
        offset = self._chunk_offsets[index]
        try:
            with self._path.open("rb") as stream:
                stream.seek(offset)
                chunk = Chunk.read(ReadDataStream(stream))
            if chunk.uncompressed_size > MAX_CHUNK_BYTES:
                raise ValueError(f"The chunk has {chunk.uncompressed_size} bytes; the limit is {MAX_CHUNK_BYTES}")
            records = breakup_chunk(chunk, validate_crc=True)
            self._topics |= {record.id: record.topic for record in records if isinstance(record, Channel)}
            messages = [record for record in records if isinstance(record, Message)]
            topics = [self._topics[message.channel_id] for message in messages]
            if topics.count(METADATA_TOPIC) != 1:
                raise InputError("This bag was not finished, so it has no index. Repair it with `mcap recover`.")
            return decode_frame({topic: message.data for topic, message in zip(topics, messages, strict=True)})
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from error
        except Exception as error:  # the decompressor and each decoder have their own exceptions
            raise InputError(f"{self._path}: Frame {index + 1} is damaged. Copy the file again.") from error


def _scan_records(stream: BinaryIO, file_size: int) -> _FileIndex:
    """Walk the records from the stream's position, up to the first that is incomplete."""
    chunk_offsets = []
    final_counts = None
    while len(prefix := stream.read(_RECORD_PREFIX.size)) == _RECORD_PREFIX.size:
        opcode, length = _RECORD_PREFIX.unpack(prefix)
        offset = stream.tell()
        if opcode in (0, Opcode.DATA_END) or offset + length > file_size:
            break
        if opcode == Opcode.CHUNK:
            chunk_offsets.append(offset)
        elif opcode == Opcode.METADATA and (record := Metadata.read(ReadDataStream(stream))).name == "egp3d":
            final_counts = record.metadata
        stream.seek(offset + length)
    return _FileIndex(chunk_offsets, final_counts)
