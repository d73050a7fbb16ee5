"""One module for each point cloud file format. `point_cloud_reader` and `point_cloud_writer` register them."""
