"""Synthetic scenes, fake cameras and fake SDKs that the tests share."""
