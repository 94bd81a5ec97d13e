"""Refusing a job that can't fit, before it starts."""

import os
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> float:
    """The machine's, or its container's; infinite where the system doesn't say."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, int(limit)) if limit.isdigit() else physical


def check_memory(needed: float, job: str, advice: str = "") -> None:
    if needed > (total := total_memory()):
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GB of memory, and this machine has "
            f"{total / 2**30:,.1f} GB. {advice}".strip()
        )
