"""Public and synthetic data to try the library on."""
