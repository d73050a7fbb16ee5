"""Streams the messages of a ROS 1 or ROS 2 bag. No ROS installation is needed."""

import logging
from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from egp3d.errors import Egp3dError, InputError

logger = logging.getLogger(__name__)

TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")  # both have the same fields
_MAX_SKIPPED_MESSAGES = 30  # a cursor reads forward over this many messages; beyond that it seeks


class BagMessage(NamedTuple):
    topic: str
    log_time_ns: int
    content: Any


@cache
def get_typestore(is_ros1: bool = False) -> Any:
    """Return the standard message types of ROS 1 Noetic or ROS 2 Humble."""
    from rosbags import typesys

    typestore = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_ros1 else typesys.Stores.ROS2_HUMBLE)
    for name in TF_TYPES:
        if name not in typestore.types:
            typestore.register(typesys.get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return typestore


def is_bag_path(path: Path) -> bool:
    """Return whether `path` is a .bag, .db3 or .mcap file, or a ROS 2 bag directory."""
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(path.glob("*.db3*")) | any(path.glob("*.mcap*"))
    return path.is_file() and path.suffix.lower() in (".bag", ".db3", ".mcap")


def has_topic(path: Path, topic: str) -> bool:
    """Return whether the bag has `topic`. Reading the index here also keeps a damaged bag from crashing an SDK."""
    with BagReader(path) as bag:
        return topic in bag.topic_types


class BagReader:
    """An open bag. `topic_types` maps each topic to its message type."""

    def __init__(self, path: Path) -> None:
        from rosbags import rosbag1, rosbag2

        self.path = path
        self._is_ros1 = path.is_file() and path.suffix.lower() == ".bag"
        with self._translate_errors():
            self._reader: Any = rosbag1.Reader(path) if self._is_ros1 else rosbag2.Reader(path)
            self._reader.open()
        self.topic_types: dict[str, str] = {each.topic: each.msgtype for each in self._reader.connections}
        logger.debug("%s has %d topics", path, len(self.topic_types))

    def iter_messages(self, topics: Collection[str], start_ns: int | None = None) -> Generator[BagMessage, None, None]:
        """Yield the messages of `topics` in the order of their log times, from `start_ns` on."""
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        if not connections:
            return
        typestore = get_typestore(self._is_ros1)
        deserialize = typestore.deserialize_ros1 if self._is_ros1 else typestore.deserialize_cdr
        with self._translate_errors():
            for connection, log_time_ns, data in self._reader.messages(connections, start=start_ns):
                yield BagMessage(connection.topic, log_time_ns, deserialize(data, connection.msgtype))

    def read_first_message(self, topic: str) -> Any | None:
        with closing(self.iter_messages([topic])) as messages:
            return next((message.content for message in messages), None)

    def get_index_times(self, topic: str) -> list[int]:
        """Return the log times in nanoseconds of a ROS 1 topic, without reading its messages."""
        connections = [connection for connection in self._reader.connections if connection.topic == topic]
        return sorted(entry.time for connection in connections for entry in self._reader.indexes[connection.id])

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (Egp3dError, MemoryError):
            raise
        except Exception as error:  # each storage format and decompressor has its own exceptions
            repair_command = "rosbag reindex" if self._is_ros1 else "ros2 bag reindex"
            raise InputError(
                f"{self.path} is not a whole ROS bag ({error}). Copy it again, or run `{repair_command}`."
            ) from error


class TopicCursor:
    """Reads one topic's messages by index. Reading in order streams the bag once; any other access seeks."""

    def __init__(self, bag: BagReader, topic: str, log_times_ns: list[int]) -> None:
        self._bag = bag
        self._topic = topic
        self._log_times_ns = log_times_ns
        self._messages: Generator[BagMessage, None, None] | None = None
        self._next_index = 0

    def read_message(self, index: int) -> Any:
        if self._messages is None or not 0 <= index - self._next_index <= _MAX_SKIPPED_MESSAGES:
            self.close()
            self._messages = self._bag.iter_messages([self._topic], self._log_times_ns[index])
            self._next_index = bisect_left(self._log_times_ns, self._log_times_ns[index])  # times can repeat
        messages, self._messages = self._messages, None  # a generator that raises cannot be resumed
        message = next(islice(messages, index - self._next_index, None), None)
        if message is None:
            raise InputError(f"{self._bag.path}: {self._topic} has no message {index}. Run a reindex on the bag.")
        self._messages = messages
        self._next_index = index + 1
        return message.content

    def close(self) -> None:
        if self._messages:
            self._messages.close()
        self._messages = None
