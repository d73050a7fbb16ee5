import numpy as np
import pytest

from egp3d.errors import InputError, WriteError
from egp3d.fusion.keyframe_store import KeyframeStore
from egp3d.fusion.tracker import Tracker, TrackingState
from tests.support.scan_sequences import make_orbit_frames


@pytest.fixture
def tracker(tmp_path):
    tracker = Tracker(KeyframeStore.create(tmp_path / "scan", False, "test", True))
    for frame in make_orbit_frames(4):
        tracker.track(frame)
    return tracker


def test_reopened_store_has_same_poses_and_frames(tracker):
    store = KeyframeStore(tracker.store.directory)
    assert np.array_equal(store.get_poses(), tracker.store.get_poses())
    assert np.array_equal(store.read_frame(3).depth, make_orbit_frames(4)[3].depth, equal_nan=True)


def test_truncate_removes_keyframes_from_disk_and_tracking_continues(tracker):
    tracker.truncate(2)
    store = KeyframeStore(tracker.store.directory)
    assert store.read_frame_records()["keyframe"].tolist() == [0, 1]
    assert len(store) == 2
    assert tracker.track(make_orbit_frames(4)[2]).state is TrackingState.TRACKING
    assert len(KeyframeStore(store.directory)) == 3


def test_create_does_not_overwrite_scan(tracker):
    with pytest.raises(WriteError, match="already exists"):
        KeyframeStore.create(tracker.store.directory, False, "test", True)


def test_damaged_keyframe_is_named_in_error(tracker):
    (tracker.store.directory / "keyframes" / "000002" / "keyframe.json").write_text("{}")
    with pytest.raises(InputError, match=r"000002.keyframe\.json"):
        KeyframeStore(tracker.store.directory)
