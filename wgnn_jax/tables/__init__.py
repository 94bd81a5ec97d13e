"""Filling the holes in a table.

`fit` and `predict` are the default method, as pure functions. Start at `imputer.py`, then read
`auto.py` or `paper.py`. The other files are their steps.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
