"""The workloads and timers behind `egp3d bench`."""
