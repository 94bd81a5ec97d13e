"""What an accelerator would run, checked on whatever device is here."""

from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax.extend.core import jaxpr_as_fun
from ott.geometry.grid import Grid
from reference import random_graph

import wgnn_jax as wg
from benchmarks.accelerator import CHECKS
from wgnn_jax.memory import check_memory

N, RNG = 60, np.random.default_rng(0)
NODE, GRAPH = np.arange(N), random_graph(RNG, N, 90)
X = wg.hide_attributes(NODE[:, None] % 2 + RNG.normal(size=(N, 5)), 0.2)
HISTOGRAMS = RNG.dirichlet(np.ones(6), N)
LABELS = np.where(NODE < 40, NODE % 2, np.nan)


def gradient(cost, **options):
    def loss(histograms, epsilon):
        out = wg.neighbor_barycenters(GRAPH, histograms, cost, epsilon, **options)
        return (out.histograms**2).sum()

    return jax.grad(loss)(HISTOGRAMS, 0.03)


JOBS = {
    "gradient": lambda: gradient(wg.line_cost(6)),
    "steps on a grid": lambda: gradient(Grid(grid_size=(2, 3)), max_iterations=4, tolerance=0),
    "distances": lambda: wg.wasserstein_distances(HISTOGRAMS, [0], [1], wg.line_cost(6)).distances,
    "classify": lambda: (
        wg.WGNNClassifier(hidden=4, max_epochs=1, estimate=False)
        .fit(GRAPH, X, LABELS)
        .predict_proba()
    ),
    "paper": lambda: wg.WGNNClassifier("paper", layers=1).fit(GRAPH, X, LABELS).embedding_.dense(),
    "fill": lambda: wg.fill_attributes(GRAPH, X),
    "complete": lambda: (
        wg.WGNNCompleter(rank=2).fit(NODE, NODE % 7, NODE % 5, GRAPH).predict([0], [1])
    ),
    "impute": lambda: wg.GINNImputer(hidden=4, max_steps=9).fit_transform(X),
}


@pytest.fixture
def programs(monkeypatch):
    """Every program that is compiled during the test. JAX has no public hook that gives them."""
    found, lower = [], mlir.lower_jaxpr_to_module

    def record(name, jaxpr, **options):
        found.append(jaxpr)
        return lower(name, jaxpr, **options)

    monkeypatch.setattr(mlir, "lower_jaxpr_to_module", record)
    yield found
    jax.clear_caches()


@pytest.mark.parametrize("job", JOBS)
def test_the_accelerator_branches_agree_and_lower_for_cuda_and_tpu(job, programs, monkeypatch):
    here = np.asarray(JOBS[job]())
    jax.clear_caches()
    programs.clear()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(JOBS[job](), here, atol=5e-3 * np.abs(here).max())
    assert programs
    for jaxpr in programs.copy():
        traced = jax.jit(jaxpr_as_fun(jaxpr)).trace(*jaxpr.in_avals)
        assert "callback" not in traced.lower(lowering_platforms=("cuda", "tpu")).as_text()


def test_buffers_follow_the_job_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    graph, shape = random_graph(RNG, 2700, 5300), jax.ShapeDtypeStruct((2700, 64), "float32")
    for options, megabytes in (({}, 250), ({"max_iterations": 100, "tolerance": 0}, 500)):

        def loss(histograms, options=options):
            return wg.neighbor_barycenters(
                graph, histograms, wg.line_cost(64), **options
            ).histograms[0, 0]

        memory = jax.jit(jax.grad(loss)).lower(shape).compile().memory_analysis()
        assert memory.temp_size_in_bytes < megabytes * 1e6


def test_a_job_is_judged_by_the_devices_memory(monkeypatch):
    monkeypatch.setattr("wgnn_jax.memory.device_memory", lambda: 1000)
    check_memory(2000, "Reading")
    with pytest.raises(MemoryError, match="the accelerator has"):
        wg.WGNNClassifier().fit(GRAPH, X, LABELS)


@pytest.mark.parametrize("check", CHECKS)
def test_the_gpu_command_names_tests_that_exist(check):
    path, _, name = check.partition("::")
    source = (Path(__file__).parent.parent / path).read_text("utf-8")
    assert not name or f"def {name}(" in source
