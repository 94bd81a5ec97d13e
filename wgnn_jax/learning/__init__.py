"""What every job learns with: a training loop, held-out data, blend weights and settings."""
