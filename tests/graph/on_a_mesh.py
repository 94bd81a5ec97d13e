"""Run by test_sharding.py, since a process chooses its devices once: `MODE [PORT INDEX FOLDER]`."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import wgnn_jax as wg

N, RNG = 61, np.random.default_rng(0)
Y = np.arange(N) % 2
ENDS = RNG.integers(N, size=200), (N * RNG.random(200) ** 3).astype(int)
GRAPH = wg.make_graph(*ENDS, N, weights=1 + RNG.random(200), directed=True, combine="sum")
HISTOGRAMS = RNG.dirichlet(np.ones(6), N).astype(np.float32)
X = wg.hide_attributes(Y[:, None] + RNG.normal(size=(N, 9)), 0.3)
LABELS = np.where(np.arange(N) < 30, Y, np.nan)


def close(found, wanted, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance * max(1, np.abs(b).max()))


def barycenters(graph, histograms, cost, **options):
    out = wg.neighbor_barycenters(graph, histograms, cost, 0.1, 12, 0, **options)
    return jnp.sum(out.histograms**2), out.histograms


def classify(graph, **options):
    return wg.WGNNClassifier(rank=5, layers=1, estimate=False).fit(graph, X, LABELS, **options)


def check_graph(sharded):
    step = jax.jit(jax.grad(barycenters, (1, 2), has_aux=True))
    close(*(step(graph, HISTOGRAMS, wg.line_cost(6)) for graph in (sharded, GRAPH)))
    close(classify(sharded).predict_proba(), classify(GRAPH).predict_proba(), 5e-3)


def four_devices(mesh):
    sharded = wg.shard_graph(GRAPH, mesh)
    members = np.asarray(sharded.segments.parts.starts)[:, -1]
    assert len(members) == 4
    assert members.max() < 1.35 * members.mean(), members
    check_graph(sharded)

    def by_weight(weights, mesh):
        options = {"max_iterations": 5, "tolerance": 0, "mesh": mesh}
        out = wg.segment_barycenters(HISTOGRAMS, 2 * Y, 3, wg.line_cost(6), 0.1, weights, **options)
        return out.histograms[:, 0].sum()

    close(*(jax.grad(by_weight)(1.0 + HISTOGRAMS[:, 0], m) for m in (mesh, None)))

    def objective(histograms, mesh):
        out = wg.neighbor_barycenters(
            GRAPH, histograms, wg.line_cost(6), 0.05, mesh=mesh, full_output=True
        )
        return out.objective.sum() + out.histograms[:, 0].sum()

    differentiate = jax.jit(jax.value_and_grad(objective), static_argnums=1)
    close(*(differentiate(HISTOGRAMS, m) for m in (mesh, None)))
    paper = {"preset": "paper", "rank": 4, "layers": 2, "hops": 1, "max_iterations": 5}
    close(*(wg.embed(GRAPH, X, mesh=m, **paper).dense() for m in (mesh, None)), 1e-3)
    wide = scipy.sparse.random_array((301, 270), density=0.1, rng=0) * 0.8 ** np.arange(270)
    for x in (wide, wide.toarray()):
        close(*(wg.truncated_svd(x, 3, jax.random.key(0), mesh=m) for m in (mesh, None)))
    close(
        *(
            jax.grad(lambda u, m=m: wg.orthogonalize(u, mesh=m)[0, 1])(HISTOGRAMS)
            for m in (mesh, None)
        )
    )


def own_half(mesh):
    owned = jax.process_index() == Y
    kept = owned[GRAPH.receivers]
    half = wg.make_graph(
        GRAPH.senders[kept], GRAPH.receivers[kept], N, None, GRAPH.edges[kept], True
    )
    return wg.shard_graph(half, mesh, owned=owned)


if __name__ == "__main__":
    mode, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(cluster[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=10 if mode == "death" else 100,
        )
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    if mode == "devices":
        four_devices(mesh)
    elif mode == "hosts":
        check_graph(own_half(mesh))
    else:

        def die(stage, done, total):
            if stage == "Training" and jax.process_index() == 1:
                os._exit(9)

        wg.save(classify(own_half(mesh), progress=die), os.path.join(cluster[2], "model"))
