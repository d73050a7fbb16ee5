"""Depth-to-colour projection and occlusion."""
