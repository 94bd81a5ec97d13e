"""Filling the holes in nodes' attributes, and giving a histogram to nodes that have none."""
