"""A second call with the same shapes traces and compiles nothing."""

import jax
import numpy as np
import pytest

import wgnn_jax as wg

N = 80
NODE = np.arange(N)


def barycenters(graph, x, rng):
    def first_bin(histograms):
        return wg.neighbor_barycenters(graph, histograms, wg.line_cost(4), 0.1).histograms[0, 0]

    jax.grad(first_bin)(rng.dirichlet(np.ones(4), N))


JOBS = {
    "barycenters": barycenters,
    "classify": lambda graph, x, rng: (
        wg.WGNNClassifier(hidden=4, max_epochs=1)
        .fit(graph, x, NODE % 2, None, NODE > 60)
        .predict(graph, x)
    ),
    "paper": lambda graph, x, rng: wg.WGNNClassifier("paper", layers=1).fit(graph, x, NODE % 2),
    "fill": lambda graph, x, rng: wg.fill_attributes(graph, x),
    "complete": lambda graph, x, rng: (
        wg.WGNNCompleter(rank=2).fit(NODE, NODE % 7, rng.random(N), graph).recommend([0])
    ),
    "impute": lambda graph, x, rng: wg.GINNImputer(hidden=4, max_steps=9).fit_transform(x),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_second_call_traces_and_compiles_nothing(job, rng, compilations):
    def call(step):
        graph = wg.make_graph(NODE, (NODE + step) % N, N)
        JOBS[job](graph, wg.hide_attributes(rng.normal(size=(N, 3)), 0.3, seed=step), rng)

    def record(event, duration, fun_name=None, **_):
        if event == "/jax/core/compile/jaxpr_trace_duration":
            compilations.append(fun_name)

    call(1)
    assert compilations
    compilations.clear()
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        call(3)
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert compilations == []
