"""The `wgnn` command."""
