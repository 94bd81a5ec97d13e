"""Costs, the barycenter iteration, its gradient, and distances."""
