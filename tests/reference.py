"""The paper's algorithms in plain float64 NumPy, and small problems to try them on."""

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr
from scipy.special import logsumexp, softmax

import wgnn_jax as wg


def algorithm_1(histograms, cost, epsilon, weights, steps, debiased=False):
    """One barycenter after `steps` steps from v = 1, in logs, normalised at the end."""
    with np.errstate(divide="ignore"):
        log_p = np.log(np.asarray(histograms, float))
    log_k = -np.asarray(cost, float) / epsilon
    weights = np.asarray(weights, float) / np.sum(weights, dtype=float)
    log_v, log_d = np.zeros((len(log_p), log_k.shape[1])), np.zeros(log_k.shape[1])
    for _ in range(steps):
        log_u = log_p - logsumexp(log_k[None] + log_v[:, None, :], axis=2)
        log_t = logsumexp(log_k[None] + log_u[:, :, None], axis=1)
        log_b = weights @ log_t
        if debiased:
            log_d += (log_b - logsumexp(log_k + log_d, axis=1)) / 2
            log_b += log_d
        log_v = log_b - log_t
    return softmax(log_b)


def each_segment(histograms, ids, cost, epsilon, weights, steps, debiased=False):
    return np.array(
        [
            algorithm_1(histograms[ids == i], cost, epsilon, weights[ids == i], steps, debiased)
            for i in range(ids.max() + 1)
        ]
    )


def gram_schmidt(a):
    q = np.zeros_like(a)
    for j in range(a.shape[1]):
        rest = a[:, j] - q @ (q.T @ a[:, j])
        rest -= q @ (q.T @ rest)
        q[:, j] = rest / np.linalg.norm(rest)
    return q


def signed_svd(x, rank):
    u, s, vt = np.linalg.svd(np.asarray(x, float), full_matrices=False)
    signs = np.sign(vt[np.arange(len(vt)), np.abs(vt).argmax(axis=1)])
    return (u * signs)[:, :rank], s[:rank], (vt * signs[:, None])[:rank]


def algorithm_2(graph, x, rank, layers, hops, epsilon=0.01, steps=100):
    u, s, vt = signed_svd(np.nan_to_num(x), rank)
    cost = np.abs(s[:, None] ** 2 - s[None] ** 2)
    around = [sorted({i, *graph.senders[graph.receivers == i]}) for i in range(len(x))]
    outputs = []
    for _ in range(layers):
        p = softmax(u, axis=1)
        for _ in range(hops):
            p = np.array([algorithm_1(p[j], cost, epsilon, np.ones(len(j)), steps) for j in around])
        u = gram_schmidt(np.log(p))
        outputs.append(u)
    return np.mean(outputs, axis=0) @ np.diag(s) @ vt


def random_histograms(rng, count, bins, kind="smooth"):
    """`kind` is "smooth", "gaps" (half the bins empty) or "spikes" (one bin each)."""
    histograms = np.eye(bins)[rng.integers(bins, size=count)]
    if kind != "spikes":
        kept = rng.random((count, bins)) < (0.5 if kind == "gaps" else 1)
        histograms = histograms + kept * rng.uniform(0.1, 1, (count, bins))
    return histograms / histograms.sum(axis=1, keepdims=True)


def random_graph(rng, num_nodes, edges, **options):
    return wg.make_graph(*rng.integers(num_nodes, size=(2, edges)), num_nodes, **options)


def l1(a, b):
    """The largest L1 distance between matching rows."""
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).sum(axis=-1).max()


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from equations(getattr(inner, "jaxpr", inner))
