"""Training tiles and patches, and sensor augmentation."""
