"""Sources of frames, behind one interface. The SDK process imports this package, so it imports nothing."""
