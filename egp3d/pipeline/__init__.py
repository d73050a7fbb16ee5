"""The real-time threads: capture, inference, preview and recording."""
