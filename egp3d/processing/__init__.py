"""Algorithms on frames: segmentation, synchronization, temporal filtering and burst averaging."""
