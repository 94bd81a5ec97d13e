"""How much memory there is, and refusing a job that can't fit before it starts."""

import os
from pathlib import Path

import jax

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PROCESS_PAGES = Path("/proc/self/statm")


def total_memory() -> float:
    """The least of the machine's, its container's and this process's; infinite if none is known."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = int(limit) if limit.isdigit() else physical
    return min(physical, container, *(allowed for allowed, _ in _process_limits()))


def device_memory() -> float:
    """What JAX may use on this process's first device. On a CPU, that is the machine's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or total_memory()


def check_memory(needed: float, job: str, advice: str = "", *, on_device: bool = False) -> None:
    """`on_device` says that the job's arrays live on the accelerator, if there is one."""
    total, holder = total_memory(), "this machine"
    if on_device and device_memory() < total:
        total, holder = device_memory(), "the accelerator"
    for allowed, used in _process_limits():
        if allowed - used < total:
            total, holder = max(allowed - used, 0), "under its ulimit this process still"
    if needed > total:
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GB of memory, and {holder} has "
            f"{total / 2**30:,.1f} GB. {advice}".strip()
        )


def _process_limits() -> list[tuple[int, int]]:
    """The bytes allowed and the bytes in use, under each of `ulimit -v` and `-d` that is set."""
    try:
        import resource
    except ImportError:  # Windows has no such limits.
        return []
    # Only Linux says what is in use: first the whole address space, and sixth the data.
    pages = _PROCESS_PAGES.read_text().split() if _PROCESS_PAGES.is_file() else ["0"] * 6
    limits = [
        (resource.getrlimit(kind)[0], int(used) * resource.getpagesize())
        for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5]))
    ]
    return [(allowed, used) for allowed, used in limits if allowed != resource.RLIM_INFINITY]
