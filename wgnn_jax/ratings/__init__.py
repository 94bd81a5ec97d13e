"""Completing a matrix of ratings, with optional graphs over its users and its items.

Start at `completer.py`, then read `auto.py` or `paper.py`. The other files are their steps.
"""
