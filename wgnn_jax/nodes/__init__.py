"""Classifying and embedding the nodes of a graph whose attributes have holes.

Start at `classifier.py`, then read `auto.py` or `paper.py`. The other files are their steps.
"""
