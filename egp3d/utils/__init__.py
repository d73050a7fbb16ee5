"""General utilities, independent of cameras and point clouds."""
