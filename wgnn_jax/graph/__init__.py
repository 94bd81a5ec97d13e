"""Graph construction, neighbourhoods, tiling and sparse products."""
