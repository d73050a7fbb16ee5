"""Measuring and correcting a depth-colour rig: edge alignment, board calibration and depth quality."""
