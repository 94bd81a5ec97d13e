"""Predicting ratings and recommending items, with optional graphs and attributes on either side.

`fit`, `predict`, `recommend` and `add_users` are the default method, as pure functions. Start at
`completer.py`, then read `auto.py` or `paper.py`. The other files are their steps.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
