"""Predicting a class or a number for the nodes of a graph whose attributes have holes.

`fit` and `predict` are the default method, as pure functions. Start at `classifier.py`, then read
`auto.py` or `paper.py`. The other files are their steps.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
