"""Upsamplers for clouds without a grid, and the parts that they share."""
