"""Colormaps, point sprites and overlays, without Qt."""
