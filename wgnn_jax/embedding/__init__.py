"""The stages of Algorithm 2, as pure functions."""
