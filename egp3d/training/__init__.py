"""The trainer, the losses, and a training task for each model."""
