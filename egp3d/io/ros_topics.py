"""Selects the depth, color and infrared topics of a ROS bag."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from egp3d.errors import AmbiguousSourceError, InputError
from egp3d.io.ros_images import classify_encoding

_STREAM_WORDS = r"depth|colou?r|rgb|infra|(?<![a-z])ir(?![a-z])|image"
_INFRARED_WORDS = r"infra|(?<![a-z])ir(?![a-z])|amplitude"
_OTHER_WORDS = r"confidence|disparity|mask|label|segment|fisheye"
_RESAMPLED_WORDS = r"aligned|registered|_to_"


@dataclass(frozen=True)
class ImageTopic:
    name: str
    encoding: str
    frame_id: str

    @property
    def base_name(self) -> str:
        """The name without its image_transport suffix."""
        return re.sub(r"/compressed(Depth)?$", "", self.name)

    @property
    def camera_name(self) -> str:
        """The namespace before the part that names the stream: "/front" for "/front/depth/image_raw"."""
        parts = self.base_name.split("/")
        stream_parts = [
            index
            for index, part in enumerate(parts)
            if re.match(rf"(aligned_|left_|right_)?({_STREAM_WORDS})(?!.*cam)", part, re.IGNORECASE)
        ]
        return "/".join(parts[: min(stream_parts, default=len(parts) - 1)])

    @property
    def is_resampled(self) -> bool:
        """Whether the driver has warped this image into another camera's view."""
        return self._has_word(_RESAMPLED_WORDS)

    @property
    def is_aligned_to_color(self) -> bool:
        return self._has_word(r"depth_to_(colou?r|rgb)|depth_registered")

    @property
    def is_rectified(self) -> bool:
        return self._has_word(r"(?<![a-z])rect")

    @property
    def stream_type(self) -> str | None:
        """One of "depth", "color", "infrared" and "gray", or None for any other image."""
        encoding_class = classify_encoding(self.encoding)
        if encoding_class is None or self._has_word(_OTHER_WORDS):
            return None
        if encoding_class == "color":
            return "color"
        if self._has_word(_INFRARED_WORDS) and not (encoding_class == "wide" and self._has_word("depth_to_")):
            return "infrared"
        return "depth" if encoding_class == "wide" else "gray"

    def _has_word(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.base_name.removeprefix(self.camera_name), re.IGNORECASE))


class TopicSelection(NamedTuple):
    depth: ImageTopic
    color: ImageTopic
    infrared: ImageTopic | None


def select_topics(
    topics: Sequence[ImageTopic],
    requested_names: Sequence[str],
    has_extrinsics: Callable[[ImageTopic, ImageTopic], bool],
) -> TopicSelection:
    """Return the topics to read. `requested_names` may name the depth topic, the color topic, or both.

    Within one camera, calibrated pairs are preferred, then the sensors' own images to resampled ones. Any choice
    that remains raises `AmbiguousSourceError`.
    """
    by_name = {topic.name.lstrip("/"): topic for topic in topics}
    for name in requested_names:
        if name.lstrip("/") not in by_name:
            raise InputError(f"There is no image topic {name}. The image topics are: {_format_topics(topics)}.")
    requested = [by_name[name.lstrip("/")] for name in requested_names]
    # A raw topic replaces its compressed copy.
    distinct = list({each.base_name: each for each in sorted(topics, key=lambda each: -len(each.name))}.values())
    depths = [each for each in requested if classify_encoding(each.encoding) == "wide"]
    depths = depths or _filter_topics(distinct, "depth")
    colors = [each for each in requested if classify_encoding(each.encoding) != "wide"]
    colors = colors or _filter_topics(distinct, "color") or _filter_topics(distinct, "gray")
    if not (depths and colors):
        missing_stream = "colour" if depths else "depth"
        raise InputError(f"There is no {missing_stream} topic. The image topics are: {_format_topics(topics)}.")

    pairs = [(depth, color) for depth in depths for color in colors]
    pairs = [(depth, color) for depth, color in pairs if depth.camera_name == color.camera_name] or pairs
    if len({depth.camera_name for depth, _ in pairs}) == 1:
        ranks = [(not has_extrinsics(depth, color), color.is_resampled, depth.is_resampled) for depth, color in pairs]
        pairs = [pair for pair, rank in zip(pairs, ranks, strict=True) if rank == min(ranks)]
    if len(pairs) > 1:
        raise AmbiguousSourceError("pairs of depth and colour topics", [(d.name, c.name) for d, c in pairs])
    depth, color = pairs[0]
    infrareds = [each for each in _filter_topics(distinct, "infrared") if each.frame_id == depth.frame_id]
    has_infrared = len(infrareds) == 1 and infrareds[0] not in (depth, color) and not depth.is_resampled
    return TopicSelection(depth, color, infrareds[0] if has_infrared else None)


def _filter_topics(topics: Sequence[ImageTopic], stream_type: str) -> list[ImageTopic]:
    return sorted((topic for topic in topics if topic.stream_type == stream_type), key=lambda topic: topic.name)


def _format_topics(topics: Sequence[ImageTopic]) -> str:
    return ", ".join(f"{topic.name} ({topic.encoding})" for topic in topics) or "none"
