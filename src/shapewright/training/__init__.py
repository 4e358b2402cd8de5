"""The training loop, its checkpoints, and one objective per model."""
