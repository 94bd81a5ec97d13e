import sys

import pytest

from wgnn_jax import memory

MB = 2**20


@pytest.mark.parametrize(("name", "left"), [("RLIMIT_AS", 20), ("RLIMIT_DATA", 70)])
def test_a_job_must_fit_in_what_a_ulimit_leaves(name, left, monkeypatch, tmp_path):
    resource = pytest.importorskip("resource")
    limits, pages = {getattr(resource, name): 100 * MB}, MB // resource.getpagesize()
    monkeypatch.setattr(resource, "getrlimit", lambda k: (limits.get(k, resource.RLIM_INFINITY), 0))
    (tmp_path / "statm").write_text(f"{80 * pages} 0 0 0 0 {30 * pages} 0")
    monkeypatch.setattr(memory, "_PROCESS_PAGES", tmp_path / "statm")
    assert memory.total_memory() == 100 * MB
    memory.check_memory(left * MB, "Reading")
    with pytest.raises(MemoryError, match="ulimit"):
        memory.check_memory(left * MB + 1, "Reading")


def test_a_platform_may_have_no_limits(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    memory.check_memory(1, "Reading")
