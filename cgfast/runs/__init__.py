"""What a run folder holds: config, weights, checkpoints and metrics."""
