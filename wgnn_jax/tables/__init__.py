"""Filling the holes in a table.

Start at `imputer.py`, then read `auto.py` or `paper.py`. The other files are their steps.
"""
