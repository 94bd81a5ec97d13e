"""Putting off an import that a library makes at once, and that no command's work needs."""

import importlib
import sys
from types import ModuleType
from typing import Any


def put_off(name: str) -> None:
    """Make `import name` cost nothing until something in that module is used.

    The standard `LazyLoader` won't do, since a second `import` statement makes it load.
    """
    stand_in = ModuleType(name)

    def forward(attribute: str) -> Any:
        if attribute == "__file__":  # `inspect` asks every module for this.
            raise AttributeError(attribute)
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(importlib.import_module(name), attribute)

    vars(stand_in)["__getattr__"] = forward
    sys.modules.setdefault(name, stand_in)
