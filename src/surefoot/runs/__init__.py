"""The run folder: checkpoints, metrics and the summary."""
