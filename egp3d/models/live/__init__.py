"""The `live` model: EGP3D in one forward pass."""
