"""The training loop, its schedule, batches and checkpoints."""
