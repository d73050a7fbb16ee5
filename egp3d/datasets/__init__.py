"""The store of captured samples, and its exports."""
