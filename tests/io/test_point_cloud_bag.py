"""Point clouds as a ROS 2 bag, read back with rosbags."""

from dataclasses import replace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from egp3d import Egp3dError, PointCloud
from egp3d.io.point_cloud_bag import open_cloud_bag
from tests.support.synthetic_scenes import make_small_frame


def read_messages(path):
    """Return the bag's messages by topic."""
    messages = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            messages.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return messages


def parse_point_cloud2(message):
    layout = {
        "names": [field.name for field in message.fields],
        "offsets": [field.offset for field in message.fields],
        "formats": ["<u4" if field.name == "rgb" else "<f4" for field in message.fields],
        "itemsize": message.point_step,
    }
    assert (message.height, message.row_step) == (1, message.width * message.point_step)
    return np.frombuffer(message.data, np.dtype(layout))


def make_enlarged_cloud(frame):
    rig = replace(frame.rig, depth=frame.rig.depth.upscale(2))
    depth = frame.depth.repeat(2, 0).repeat(2, 1)
    return PointCloud.from_frame(replace(frame, depth=depth, rig=rig, infrared=None))


def test_bag_has_points_depth_and_camera_info_for_each_frame(tmp_path):
    frames = [replace(make_small_frame(), depth_time_s=1.7e9 + index / 4) for index in range(3)]
    cloud = make_enlarged_cloud(frames[0])
    with open_cloud_bag(tmp_path / "a.mcap") as bag:
        for frame in frames:
            bag.write_cloud(cloud, frame)
    messages = read_messages(tmp_path / "a.mcap")
    for topic in ("/points", "/depth/image_raw", "/depth/camera_info"):
        stamps_s = [each.header.stamp.sec + each.header.stamp.nanosec / 1e9 for each in messages[topic]]
        assert stamps_s == pytest.approx([frame.depth_time_s for frame in frames], abs=1e-6)
    table = parse_point_cloud2(messages["/points"][2])
    points = np.column_stack([table["x"], table["y"], table["z"]])
    np.testing.assert_array_equal(points, cloud.points)
    np.testing.assert_array_equal(table["rgb"], cloud.colors.astype(np.uint32) @ [65536, 256, 1])
    image, info = messages["/depth/image_raw"][2], messages["/depth/camera_info"][2]
    assert (image.encoding, image.width, image.height) == ("32FC1", info.width, info.height)
    depth_m = np.frombuffer(image.data, "<f4").reshape(image.height, image.width)
    rows, columns = np.nonzero(np.isfinite(depth_m))
    rays = np.column_stack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(info.k.reshape(3, 3)).T
    np.testing.assert_allclose(rays * depth_m[rows, columns, None], points, atol=1e-6)


def test_save_writes_depth_and_camera_info_of_a_grid_cloud(tmp_path):
    cloud = make_enlarged_cloud(make_small_frame())
    cloud.save(tmp_path / "a.mcap")
    messages = read_messages(tmp_path / "a.mcap")
    np.testing.assert_array_equal(messages["/depth/image_raw"][0].data.view("<f4"), cloud.to_depth_image().ravel())
    assert messages["/depth/camera_info"][0].k[0] == cloud.rig.depth.fx


def test_frames_without_times_get_increasing_stamps(tmp_path):
    frame = replace(make_small_frame(), depth_time_s=None)
    with open_cloud_bag(tmp_path / "a.mcap") as bag:
        for point_count in (5, 0):
            bag.write_cloud(PointCloud(np.ones((point_count, 3))), frame)
    first, second = read_messages(tmp_path / "a.mcap")["/points"]
    assert (second.header.stamp.sec, second.header.stamp.nanosec) > (first.header.stamp.sec, first.header.stamp.nanosec)
    assert (len(parse_point_cloud2(first)), second.width) == (5, 0)


def test_failed_write_leaves_no_file(tmp_path):
    survey_cloud = PointCloud(np.ones((5, 3)), origin=np.array([5e5, 4e6, 0]))
    with pytest.raises(Egp3dError, match="float32"), open_cloud_bag(tmp_path / "a.mcap") as bag:
        bag.write_cloud(survey_cloud)
    assert not list(tmp_path.iterdir())
