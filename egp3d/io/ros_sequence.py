"""Frames from a ROS 1 or ROS 2 bag that an ordinary camera driver recorded.

Opening reads the bag once to list its images' timestamps. Images are then read as they are needed.
"""

import json
import logging
from bisect import bisect_right
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.plausibility import check_float_depth_scale, check_rig_intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.io.frame_directory import make_aligned_rig
from egp3d.io.frame_listing import FrameListing, describe_unpaired_frames
from egp3d.io.ros_bag import TF_TYPES, BagReader, TopicCursor
from egp3d.io.ros_calibration import CAMERA_INFO_TYPE, TransformTree, get_frame_id, parse_camera_info
from egp3d.io.ros_images import IMAGE_TYPES, decode_color_image, decode_gray_image, get_encoding
from egp3d.io.ros_messages import METADATA_TOPIC, ROS_DEPTH_UNIT_M
from egp3d.io.ros_topics import ImageTopic, select_topics
from egp3d.io.source_options import SourceOptions
from egp3d.processing.synchronization import match_timestamps
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors

logger = logging.getLogger(__name__)

_MAX_SKEW_S = 0.035


def list_bag_frames(path: Path, options: SourceOptions) -> FrameListing:
    """List the depth images that have a color image. `options.streams` names the topics if there are several."""
    bag = BagReader(path)
    try:
        with add_path_to_errors(path):
            return _BagSequence(bag, options).list_frames()
    except BaseException:
        bag.close()
        raise


class _ImageStream:
    """One image topic: its timestamps, and its intrinsics over time."""

    def __init__(self, bag: BagReader, topic: ImageTopic) -> None:
        self.topic = topic
        self.info_topic = _find_info_topic(bag, topic)
        self.times_s: list[float] = []  # in the bag's order
        self._log_times_ns: list[int] = []
        self._intrinsics: list[Intrinsics] = []  # each change
        self._intrinsics_times_s: list[float] = []
        self.cursor = TopicCursor(bag, topic.name, self._log_times_ns)

    def add_image(self, message: Any, log_time_ns: int) -> None:
        self.times_s.append(_get_time_s(message, log_time_ns))
        self._log_times_ns.append(log_time_ns)

    def add_camera_info(self, message: Any, log_time_ns: int) -> None:
        intrinsics = parse_camera_info(message, self.topic.is_rectified)
        if intrinsics and self._intrinsics[-1:] != [intrinsics]:
            self._intrinsics.append(intrinsics)
            self._intrinsics_times_s.append(_get_time_s(message, log_time_ns))

    def get_intrinsics(self, index: int) -> Intrinsics:
        """Return the intrinsics that were current when image `index` was taken."""
        if not self._intrinsics:
            raise InputError(
                f"{self.topic.name} has no calibrated camera_info. Add --rig, or --intrinsics for aligned images."
            )
        return self._intrinsics[max(bisect_right(self._intrinsics_times_s, self.times_s[index]) - 1, 0)]

    def match_stream(self, other: "_ImageStream") -> dict[int, int]:
        """Map this stream's image indices to the simultaneous ones of `other`, in the order of time."""
        times_s, indices = np.unique(self.times_s, return_index=True)
        other_times_s, other_indices = np.unique(other.times_s, return_index=True)
        matches = match_timestamps(times_s.tolist(), other_times_s.tolist(), _MAX_SKEW_S)
        return {int(indices[first]): int(other_indices[second]) for first, second in matches.items()}


class _BagSequence:
    def __init__(self, bag: BagReader, options: SourceOptions) -> None:
        self._bag = bag
        self._options = options
        self._transforms = TransformTree()
        self._tf_topics = [topic for topic, message_type in bag.topic_types.items() if message_type in TF_TYPES]
        for message in bag.iter_messages(self._tf_topics):
            self._transforms.add_message(message.content)
        selection = select_topics(
            _list_image_topics(bag), options.streams, lambda *pair: self._find_extrinsics(*pair) is not None
        )
        logger.info("%s: reading %s", bag.path, selection)
        self._color_from_depth = self._find_extrinsics(selection.depth, selection.color)
        self._depth, self._color = _ImageStream(bag, selection.depth), _ImageStream(bag, selection.color)
        self._infrared = _ImageStream(bag, selection.infrared) if selection.infrared else None
        self._streams = [stream for stream in (self._depth, self._color, self._infrared) if stream]
        self._depth_unit_m = options.depth_unit_m or self._read_recorded_unit() or ROS_DEPTH_UNIT_M
        self._scan_messages()
        self._infrared_indices = self._depth.match_stream(self._infrared) if self._infrared else {}

    def list_frames(self) -> FrameListing:
        pairs = self._depth.match_stream(self._color)
        depth_name, color_name = self._depth.topic.name, self._color.topic.name
        if not pairs:
            offset_s = self._color.times_s[0] - self._depth.times_s[0]
            raise InputError(
                f"No image on {depth_name} has one on {color_name} within {1000 * _MAX_SKEW_S:.0f} ms; "
                f"their first stamps are {offset_s:.3f} s apart. Record with synchronized clocks."
            )
        frames = {f"{number:06}": partial(self._read_frame, *pair) for number, pair in enumerate(pairs.items())}
        notes = [f"Depth is {depth_name}, and colour is {color_name}."]
        notes += describe_unpaired_frames(len(self._depth.times_s), len(pairs))
        return FrameListing(frames, notes, self._close)

    def _close(self) -> None:
        for stream in self._streams:
            stream.cursor.close()
        self._bag.close()

    def _scan_messages(self) -> None:
        topics = {name for stream in self._streams for name in (stream.topic.name, stream.info_topic) if name}
        for topic, log_time_ns, message in self._bag.iter_messages(topics):
            for stream in self._streams:
                if topic == stream.topic.name:
                    stream.add_image(message, log_time_ns)
                elif topic == stream.info_topic and self._options.camera is None:
                    stream.add_camera_info(message, log_time_ns)

    def _read_recorded_unit(self) -> float | None:
        """Return the unit of an egp3d recording that another tool has rewritten. Format 1 did not use millimetres."""
        message = self._bag.read_first_message(METADATA_TOPIC)
        return json.loads(message.data).get("depth_unit_m") if message else None

    def _find_extrinsics(self, depth: ImageTopic, color: ImageTopic) -> Array | None:
        if depth.frame_id and color.frame_id:
            if depth.frame_id == color.frame_id:
                return np.eye(4)
            if not depth.is_aligned_to_color:
                return self._transforms.find_transform(color.frame_id, depth.frame_id)
        return np.eye(4) if depth.is_aligned_to_color else None

    def _read_frame(self, depth_index: int, color_index: int) -> Frame:
        with add_path_to_errors(self._bag.path):
            depth = decode_gray_image(self._depth.cursor.read_message(depth_index))
            color = decode_color_image(self._color.cursor.read_message(color_index))
            rig = self._options.rig
            if self._options.intrinsics:
                rig = make_aligned_rig(self._options.intrinsics, depth.shape, color.shape)
            rig = rig or self._make_rig(depth_index, color_index)
            check_rig_intrinsics(rig)
            extras: dict[str, Any] = {
                "depth_time_s": self._depth.times_s[depth_index],
                "color_time_s": self._color.times_s[color_index],
            }
            if self._infrared and depth_index in self._infrared_indices:
                infrared = decode_gray_image(self._infrared.cursor.read_message(self._infrared_indices[depth_index]))
                extras["infrared"] = infrared if infrared.shape == depth.shape and infrared.dtype.kind == "u" else None
            if depth.dtype.kind != "f":
                return Frame.from_raw(depth, self._depth_unit_m, color, rig, **extras)
            unit_m = self._options.depth_unit_m or 1.0
            frame = Frame.from_raw(depth, unit_m, color, rig, **extras)
            check_float_depth_scale(frame.depth, unit_m)
            return frame

    def _make_rig(self, depth_index: int, color_index: int) -> Rig:
        depth, color = self._depth.topic, self._color.topic
        if self._color_from_depth is None:
            raise InputError(
                f"tf does not connect the depth frame {depth.frame_id!r} to the colour frame {color.frame_id!r}. "
                "Record /tf_static too, or add --rig."
            )
        color_intrinsics = self._color.get_intrinsics(color_index)
        if depth.is_aligned_to_color and self._depth.info_topic is None:
            return Rig(color_intrinsics, color_intrinsics)
        return Rig(self._depth.get_intrinsics(depth_index), color_intrinsics, self._color_from_depth)


def _list_image_topics(bag: BagReader) -> list[ImageTopic]:
    topics = []
    for name, message_type in sorted(bag.topic_types.items()):
        if message_type in IMAGE_TYPES and (message := bag.read_first_message(name)):
            topics.append(ImageTopic(name, get_encoding(message), get_frame_id(message.header)))
    return topics


def _find_info_topic(bag: BagReader, topic: ImageTopic) -> str | None:
    """Return the image's camera_info topic: its sibling by ROS convention, or else the only one of its tf frame."""
    info_topics = [name for name, message_type in bag.topic_types.items() if message_type == CAMERA_INFO_TYPE]
    namespace = topic.base_name.rpartition("/")[0]
    for name in (f"{topic.base_name}/camera_info", f"{topic.base_name}_camera_info"):
        if name in info_topics:
            return name
    candidates = {name: message for name in info_topics if (message := bag.read_first_message(name))}
    same_frame = [name for name, message in candidates.items() if get_frame_id(message.header) == topic.frame_id]
    sibling = f"{namespace}/camera_info"
    if sibling in same_frame or (sibling in candidates and (topic.is_resampled or not same_frame)):
        return sibling
    return same_frame[0] if len(same_frame) == 1 else None


def _get_time_s(message: Any, log_time_ns: int) -> float:
    """Return the header's stamp, or the log time if the driver left it zero."""
    stamp = message.header.stamp
    return float(stamp.sec + stamp.nanosec / 1e9) or log_time_ns / 1e9
