"""Value types: intrinsics, rigs, frames and point clouds."""
