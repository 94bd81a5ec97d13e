"""Run by test_sharding.py, since a process chooses its devices once: `MODE FOLDER [PORT INDEX]`.

It writes its results to the folder. The test gets one device's from the same functions.
"""

import gc
import os
import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec

import wgnn_jax as wg
from wgnn_jax.arrays import to_host

N, RNG = 61, np.random.default_rng(0)
Y = np.arange(N) % 2
ENDS = RNG.integers(N, size=200), (N * RNG.random(200) ** 3).astype(int)
GRAPH = wg.make_graph(*ENDS, N, weights=1 + RNG.random(200), directed=True, combine="sum")
HISTOGRAMS = RNG.dirichlet(np.ones(6), N).astype(np.float32)
X = wg.hide_attributes(Y[:, None] + RNG.normal(size=(N, 9)), 0.3)
LABELS = np.where(np.arange(N) < 30, Y, np.nan)


def barycenters(graph, histograms, cost, **options):
    out = wg.neighbor_barycenters(graph, histograms, cost, 0.1, 12, 0, **options)
    return jnp.sum(out.histograms**2), out.histograms


def classify(graph, **options):
    return wg.WGNNClassifier(rank=5, layers=1, hidden=4, max_epochs=1, estimate=False).fit(
        graph, X, LABELS, **options
    )


gradients = jax.jit(jax.grad(barycenters, (1, 2), has_aux=True))


def on_graph(graph):
    """Results by name, each with the tolerance that it is compared to."""
    return {
        "barycenters": (gradients(graph, HISTOGRAMS, wg.line_cost(6)), 1e-4),
        "classifier": (classify(graph).predict_proba(), 5e-3),
    }


def at_scale(mesh):
    """Results on a graph whose rows move in pieces, and the bytes that each takes on a device.

    It has no locality, a node that is joined to half of the others, and a count of nodes that eight
    does not divide. One device closes over it, so there the edges are not counted.
    """
    n, rng = 6004, np.random.default_rng(1)
    ends = np.hstack([rng.integers(n, size=(2, 3 * n)), [np.arange(n // 2), np.ones(n // 2, int)]])
    graph = wg.make_graph(*ends, n, weights=1 + rng.random(ends.shape[1]), combine="sum")
    x = rng.dirichlet(np.ones(16), n).astype(np.float32)
    x[:, 0] += 0.1 * (np.arange(n) % 2)
    known = np.eye(2, dtype=np.float32)[np.arange(n) % 2] * (np.arange(n) < 40)[:, None]
    conv = wg.nn.BarycenterConv(4, 16, "histograms", aggregator="mean")
    variables = {"params": {"readout": {"kernel": x[:16, :4], "bias": x[0, :4]}}}

    def convolved(graph, x):
        return jax.grad(
            lambda x: jnp.sum(conv.apply(variables, graph._replace(nodes=x)).nodes ** 2)
        )(x)

    def predicted(graph, x):
        params = wg.nodes.fit(jax.random.key(0), graph, x, known, layers=1)
        return wg.nodes.predict(params, graph, x, known)

    results, sizes = {}, {}
    for name, function, tolerance in [
        ("large barycenters", lambda graph, x: gradients(graph, x, wg.line_cost(16)), 1e-4),
        ("convolution", convolved, 1e-4),
        ("node model", predicted, 1e-3),
    ]:
        arguments = (x,) if mesh is None else (wg.shard_graph(graph, mesh), x)
        function = partial(function, graph) if mesh is None else function
        compiled = jax.jit(function).lower(*arguments).compile()
        results[name], used = (compiled(*arguments), tolerance), compiled.memory_analysis()
        sizes[name] = (
            used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
        )
    return results, sizes


def with_mesh(mesh):
    """The same, for the functions that take `mesh=`."""

    def by_weight(weights):
        options = {"max_iterations": 1, "tolerance": 0, "mesh": mesh}
        out = wg.segment_barycenters(HISTOGRAMS, 2 * Y, 3, wg.line_cost(6), 0.1, weights, **options)
        return out.histograms[:, 0].sum()

    def objective(histograms):
        out = wg.neighbor_barycenters(
            GRAPH, histograms, wg.line_cost(6), 0.05, mesh=mesh, full_output=True
        )
        return out.objective.sum() + out.histograms[:, 0].sum()

    def orthogonal(u):
        return wg.orthogonalize(u, mesh=mesh)[0, 1]

    paper = {"preset": "paper", "rank": 4, "layers": 2, "hops": 1, "max_iterations": 5}
    wide = scipy.sparse.random_array((301, 270), density=0.1, rng=0) * 0.8 ** np.arange(270)
    svds = [wg.truncated_svd(x, 3, jax.random.key(0), mesh=mesh) for x in (wide, wide.toarray())]
    return {
        "weights": (jax.grad(by_weight)(1.0 + HISTOGRAMS[:, 0]), 1e-4),
        "objective": (jax.jit(jax.value_and_grad(objective))(HISTOGRAMS), 1e-4),
        "embedding": (wg.embed(GRAPH, X, mesh=mesh, **paper).dense(), 1e-3),
        "svd": (svds, 1e-4),
        "orthogonal": (jax.jit(jax.grad(orthogonal))(HISTOGRAMS), 1e-4),
    }


def from_split_rows(mesh):
    """An array whose type says that it is split gives a result that is split in the same way."""
    u = HISTOGRAMS[:56]
    if mesh is None:
        return {"split rows": (wg.orthogonalize(u) * u, 1e-4)}
    rows = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    u = jax.make_array_from_callback(u.shape, rows, u.__getitem__)
    product = jax.jit(lambda u: wg.orthogonalize(u, mesh=mesh) * u)(u)
    assert product.sharding.is_equivalent_to(rows, 2), product.sharding
    return {"split rows": (to_host(product), 1e-4)}


def eight_devices(mesh):
    sharded = wg.shard_graph(GRAPH, mesh)
    members = np.asarray(sharded.segments.parts.starts)[:, -1]
    assert len(members) == 8
    assert members.max() < 1.35 * members.mean(), members
    assert sharded.segments.shared, "The graph must have a hub."
    results, sizes = at_scale(mesh)
    results["classifier"] = classify(sharded).predict_proba(), 5e-3
    return results | with_mesh(mesh), sizes


def own_half(mesh):
    owned = jax.process_index() == Y
    kept = owned[GRAPH.receivers]
    half = wg.make_graph(
        GRAPH.senders[kept], GRAPH.receivers[kept], N, None, GRAPH.edges[kept], True
    )
    return wg.shard_graph(half, mesh, owned=owned)


if __name__ == "__main__":
    mode, folder, *cluster = sys.argv[1:]
    gc.set_threshold(100_000, 20, 100)  # As in conftest.py.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 8)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(cluster[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=6 if mode == "death" else 100,
        )
    mesh = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))
    if mode != "death":
        results, sizes = (
            eight_devices(mesh) if mode == "devices" else (on_graph(own_half(mesh)), {})
        )
        written = jax.device_get(results | from_split_rows(mesh)), sizes
        Path(folder, str(jax.process_index())).write_bytes(pickle.dumps(written))
    else:

        def die(stage, done, total):
            if stage == "Training" and jax.process_index() == 1:
                os._exit(9)

        wg.save(classify(own_half(mesh), progress=die), Path(folder, "model"))
