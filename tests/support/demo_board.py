"""Pacing the demo camera's board."""

from egp3d.calibration.view_collector import ViewCollector
from egp3d.simulation.calibration_target import POSE_COUNT, SimulatedBoard


def advance_board_when_processed(monkeypatch):
    """Hold each pose of the demo board until the collector has dealt with it, however slow the machine is."""
    process_frame = ViewCollector.process_frame
    pose_index = 0
    last_moved_s = -1.0

    def process_and_advance(collector, frame):
        nonlocal pose_index, last_moved_s
        step = process_frame(collector, frame)
        if step.accepted or (step.message != "Hold it still." and frame.depth_time_s > last_moved_s + 1):
            pose_index += 1
            last_moved_s = frame.depth_time_s
        return step

    monkeypatch.setattr(ViewCollector, "process_frame", process_and_advance)
    monkeypatch.setattr(SimulatedBoard, "get_trajectory_time", lambda *_: pose_index % POSE_COUNT)
