"""Keeping compiled programs from one command to the next, in JAX's persistent cache.

JAX reads and writes the entries. This chooses their folder, bounds its size, and removes damaged
entries, which JAX would never replace. JAX's own bound is not used: it takes a lock, so it can't
read a read-only folder, and it stops all writing once one of its time stamps is lost.
"""

import contextlib
import os
import re
import stat
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

_MOST_BYTES = 2**28
# JAX names an entry PROGRAM-HASH-cache, and warns like this if it can't use one.
_ENTRY = "-*-cache"
_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")
_SETTINGS = {
    # A job has many small programs, which together take longer than its few large ones.
    "jax_persistent_cache_min_compile_time_secs": 0,
    # XLA's own files for GPUs would grow outside the bound.
    "jax_persistent_cache_enable_xla_caches": "none",
}


@contextlib.contextmanager
def kept_programs() -> Iterator[None]:
    """Turn the cache on for this process, unless the user has set up JAX's or turned it off."""
    import jax

    config = jax.config.values
    is_left_to_us = (
        config["jax_enable_compilation_cache"] and config["jax_compilation_cache_dir"] is None
    )
    if not is_left_to_us or (folder := private_folder()) is None:
        yield
        return
    given_bound = config["jax_compilation_cache_max_size"]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", -1)
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    _mend_on_failures(folder)
    try:
        yield
    finally:
        trim(folder, _MOST_BYTES if given_bound < 0 else given_bound)


def private_folder() -> Path | None:
    """The cache's folder; None if it is turned off, can't be made, or is open to other users.

    An entry is machine code, so whoever can write one can run anything as this user.
    """
    if (given := os.environ.get("WGNN_CACHE")) == "off":
        return None
    try:
        root = Path(given or platformdirs.user_cache_dir("wgnn-jax")).expanduser()
        folder = (root / "compiled").resolve()
        for part in [*reversed(folder.parents), folder]:
            if not part.is_dir():
                part.mkdir(mode=0o700, exist_ok=True)
            if _is_open_to_others(part, holds_entries=part == folder):
                return None
    except (OSError, RuntimeError):  # The second is for a user with no home.
        return None
    return folder


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the entries that have gone unused for longest, until the rest fit in `most_bytes`."""
    total, entries = 0, _entries(folder)
    for path in sorted(entries, key=lambda x: -max(entries[x].st_atime, entries[x].st_mtime)):
        total += entries[path].st_size
        if total > most_bytes:
            _remove(path)


def _is_open_to_others(folder: Path, holds_entries: bool) -> bool:
    if sys.platform == "win32":  # A user's own folders are private there, and have no such modes.
        return False
    status, owners = folder.stat(), (0, os.geteuid())
    is_shared = bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    if holds_entries:
        # Another user may have left an entry while the folder was open.
        is_shared |= any(entry.st_uid not in owners for entry in _entries(folder).values())
    elif status.st_mode & stat.S_ISVTX:  # As in /tmp, where only its owner can replace a folder.
        is_shared = False
    elif is_shared and not status.st_mode & stat.S_IWOTH:
        # Many systems give each user a group of their own name, which may write to their folders.
        with contextlib.suppress(KeyError):
            is_shared = folder.group() != folder.owner()
    return is_shared or status.st_uid not in owners


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    entries = {}
    for path in folder.glob(f"*{_ENTRY}"):
        with contextlib.suppress(OSError):  # Another command may just have removed it.
            entries[path] = path.lstat()
    return entries


def _mend_on_failures(folder: Path) -> None:
    """In place of JAX's warning, remove the program's entries. JAX then compiles and writes it."""
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **named: Any) -> None:
        if (failure := _FAILURE.match(str(message))) is None:
            show(message, *details, **named)
        elif failure[1] == "reading":
            for path in folder.glob(failure[2] + _ENTRY):
                _remove(path)

    warnings.filterwarnings("always", _FAILURE.pattern)
    warnings.showwarning = mend


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
