"""WGNN and the paper's variants of it, composed from the library's functions.

Each takes a data set with holes and a seed, and returns every node's class scores.
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import wgnn_jax as wg
from wgnn_jax.graph.means import diffusion
from wgnn_jax.learning.training import train
from wgnn_jax.nodes import paper
from wgnn_jax.nodes.labels import read_labels
from wgnn_jax.nodes.reading import read_attributes

RANK = 64


def wgnn(data: wg.Dataset, seed: int, preset: str = "paper", **settings: Any) -> np.ndarray:
    return (
        wg.WGNNClassifier(preset, seed, estimate=False, **settings).fit(*data[:5]).predict_proba()
    )


def prob(data: wg.Dataset, seed: int) -> np.ndarray:
    """On each node's histogram of its own observed values, in 100 bins along a line."""
    edges = np.linspace(np.nanmin(data.x), np.nanmax(data.x), 101)
    counts = np.stack([np.histogram(row[~np.isnan(row)], edges)[0] for row in data.x])
    u = wg.wasserstein_layers(data.graph, np.log(counts + 0.1), wg.line_cost(100), *_depth(data))
    return _head(data, _as_it_is(u), seed)


def rand(data: wg.Dataset, seed: int) -> np.ndarray:
    """With random orthonormal factors in place of the SVD's."""
    x = np.nan_to_num(data.x)
    basis = wg.orthogonalize(np.random.default_rng(seed).normal(size=(x.shape[1], RANK)))
    s = np.linalg.norm(x @ basis, axis=0)
    u = wg.wasserstein_layers(data.graph, x @ basis / s, wg.spectral_cost(s), *_depth(data))
    return _head(data, wg.pull_back(u, s, basis.T), seed)


def hd(data: wg.Dataset, seed: int) -> np.ndarray:
    """One bin an attribute, at cost 1 between any two.

    At ε = 0.01 that kernel is the identity, so a barycenter is the mean of the logs.
    """
    return _head(
        data, _as_it_is(_mean_layers(data, np.nan_to_num(data.x), jax.nn.log_softmax)), seed
    )


def mean_u(data: wg.Dataset, seed: int) -> np.ndarray:
    u, s, vt = _svd(data, seed)
    return _head(data, wg.pull_back(_mean_layers(data, u, lambda u: u), s, vt), seed)


def svd_u(data: wg.Dataset, seed: int) -> np.ndarray:
    """With no pull-back."""
    u, s, _ = _svd(data, seed)
    u = wg.wasserstein_layers(data.graph, u, wg.spectral_cost(s), *_depth(data))
    return _head(data, _as_it_is(u), seed)


def gcn_u(data: wg.Dataset, seed: int) -> np.ndarray:
    """Two trained graph convolutions in place of the Wasserstein layers."""
    (u, s, vt), (means, root, _) = _svd(data, seed), diffusion(data.graph, len(data.x))
    y, key = np.nan_to_num(data.y).astype(int), jax.random.key(seed)

    class Network(nn.Module):
        @nn.compact
        def __call__(self, training: bool = False) -> jax.Array:
            hidden = nn.relu(root * (means @ (nn.Dense(len(s))(u) / root)))
            updated = root * (means @ (nn.Dense(len(s))(hidden) / root))
            return wg.nn.MLP(int(y.max()) + 1)(wg.pull_back(updated, s, vt), training=training)

    def loss(params: Any, key: jax.Array) -> jax.Array:
        logits = Network().apply(params, True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)[data.train_mask].mean()

    def score(params: Any) -> jax.Array:
        return (Network().apply(params).argmax(axis=1) == y)[data.val_mask].mean()

    trained = train(loss, Network().init(key), optax.adam(0.01), key, 1000, score)
    return np.asarray(Network().apply(trained.params))


def _svd(data: wg.Dataset, seed: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    return wg.truncated_svd(np.nan_to_num(data.x), RANK, jax.random.key(seed))


def _settings(data: wg.Dataset) -> paper.Settings:
    return paper.choose_settings(read_attributes(data.x, len(data.x)).missingness(), {})


def _depth(data: wg.Dataset) -> tuple[int, int]:
    settings = _settings(data)
    return settings.layers, settings.hops


def _mean_layers(data: wg.Dataset, u: Any, enter: Any) -> jax.Array:
    (layers, hops), means, total = _depth(data), diffusion(data.graph, len(u)).means, 0
    hop = jax.jit(means.__matmul__)
    for _ in range(layers):
        u = enter(u)
        for _ in range(hops):
            u = hop(u)
        u = wg.orthogonalize(u)
        total += u
    return total / layers


def _as_it_is(u: jax.Array) -> wg.Embedding:
    return wg.Embedding(u, np.eye(u.shape[1], dtype=np.float32))


def _head(data: wg.Dataset, embedding: wg.Embedding, seed: int) -> np.ndarray:
    labels = read_labels(data.y, len(data.y), data.train_mask, data.val_mask)
    _, probabilities = paper.fit_head(_settings(data), embedding, labels, seed, labels.training)
    return probabilities
