"""Metrics, baselines and evaluation cases."""
