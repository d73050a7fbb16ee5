"""The Calibration tab: alignment, the calibration wizard and depth quality."""
