"""Geometry on plain arrays: lens models, transforms, neighbors and morphology."""
