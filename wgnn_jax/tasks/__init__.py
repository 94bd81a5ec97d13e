"""Learning tasks as pure functions, on one training loop."""
