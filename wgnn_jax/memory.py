"""How much memory there is, and refusing a job that can't fit before it starts."""

import os
from pathlib import Path

import jax

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> float:
    """The machine's, or its container's; infinite where the system doesn't say."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, int(limit)) if limit.isdigit() else physical


def device_memory() -> float:
    """What JAX may use on this process's first device. On a CPU, that is the machine's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or total_memory()


def check_memory(needed: float, job: str, advice: str = "", *, on_device: bool = False) -> None:
    """`on_device` says that the job's arrays live on the accelerator, if there is one."""
    total, holder = total_memory(), "this machine"
    if on_device and device_memory() < total:
        total, holder = device_memory(), "the accelerator"
    if needed > total:
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GB of memory, and {holder} has "
            f"{total / 2**30:,.1f} GB. {advice}".strip()
        )
