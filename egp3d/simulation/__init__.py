"""Simulated scenes and sensors with exact ground truth, for the demo camera and for training."""
