"""Multi-view scanning: pose estimation, TSDF integration and mesh extraction."""
