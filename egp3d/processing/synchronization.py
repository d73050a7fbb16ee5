"""Matching depth with colour by timestamp. No image is used twice, so none is ever stale."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

import numpy as np

StreamType = Literal["depth", "color", "infrared"]


def match_timestamps(first: Sequence[float], second: Sequence[float], limit_s: float) -> dict[int, int]:
    """Map indices of `first` to those of `second` that are mutually nearest and within `limit_s`. Both are sorted."""
    if not (len(first) and len(second)):
        return {}
    first_s = np.asarray(first)
    second_s = np.asarray(second)
    nearest_second = np.searchsorted((second_s[1:] + second_s[:-1]) / 2, first_s)
    nearest_first = np.searchsorted((first_s[1:] + first_s[:-1]) / 2, second_s)
    is_paired = (nearest_first[nearest_second] == np.arange(len(first))) & (
        np.abs(first_s - second_s[nearest_second]) <= limit_s
    )
    return {int(index): int(nearest_second[index]) for index in np.flatnonzero(is_paired)}


class FrameSynchronizer[Item]:
    """Pairs the images of live streams, which may arrive in any order, and sometimes twice."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._queues: dict[StreamType, deque[tuple[float, Item]]] = {
            stream_type: deque(maxlen=4) for stream_type in ("depth", "color", "infrared")
        }
        self.latest_s: dict[StreamType, float] = {}

    def add(self, stream_type: StreamType, time_s: float, item: Item) -> bool:
        """Queue an image, and return True, unless it repeats its stream's last timestamp."""
        if self.latest_s.get(stream_type) == time_s:
            return False
        self.latest_s[stream_type] = time_s
        self._queues[stream_type].append((time_s, item))
        return True

    def take(self) -> dict[StreamType, Item] | None:
        """Pop the oldest depth image that has a color match. Infrared is awaited only until the next depth image."""
        depths = self._queues["depth"]
        for depth_index, (time_s, _) in enumerate(depths):
            matches: dict[StreamType, int] = {
                stream_type: index
                for stream_type, images in self._queues.items()
                for index, (other_s, _) in enumerate(images)
                if abs(other_s - time_s) <= self._limit_s
            }
            matches["depth"] = depth_index
            awaits_infrared = (
                "infrared" in self.latest_s and "infrared" not in matches and depth_index == len(depths) - 1
            )
            if "color" in matches and not awaits_infrared:
                return {stream_type: self._pop_through(stream_type, index) for stream_type, index in matches.items()}
        return None

    def _pop_through(self, stream_type: StreamType, index: int) -> Item:
        """Discard the images before `index`, and pop that one."""
        for _ in range(index):
            self._queues[stream_type].popleft()
        return self._queues[stream_type].popleft()[1]
