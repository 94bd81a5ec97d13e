"""Learning from graphs with missing attributes, on a differentiable Wasserstein barycenter.

Each name is imported on first use, so that a program pays only for the libraries it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wgnn_jax import nn
    from wgnn_jax.datasets.graphs import Dataset, load_dataset
    from wgnn_jax.datasets.ratings import load_ratings
    from wgnn_jax.datasets.synthetic import hide_attributes, synthetic_graph
    from wgnn_jax.embedding.layers import to_histograms, wasserstein_layers
    from wgnn_jax.embedding.orthogonal import orthogonalize
    from wgnn_jax.embedding.pullback import Embedding, pull_back
    from wgnn_jax.embedding.svd import truncated_svd
    from wgnn_jax.graph.construct import as_graph, make_graph, shard_graph
    from wgnn_jax.graph.similarity import similarity_graph
    from wgnn_jax.io.graph_files import read_graph
    from wgnn_jax.io.models import load, save
    from wgnn_jax.nodes.classifier import WGNNClassifier
    from wgnn_jax.nodes.embed import embed
    from wgnn_jax.nodes.filling.attributes import fill_attributes
    from wgnn_jax.nodes.filling.histograms import fill_histograms
    from wgnn_jax.ratings.completer import WGNNCompleter
    from wgnn_jax.tables.imputer import GINNImputer
    from wgnn_jax.transport.barycenters import (
        Barycenters,
        ConvergenceWarning,
        FullBarycenters,
        neighbor_barycenters,
        segment_barycenters,
    )
    from wgnn_jax.transport.costs import grid_cost, line_cost, spectral_cost
    from wgnn_jax.transport.distances import Distances, wasserstein_distances
    from wgnn_jax.transport.potentials import Potentials

_HOMES = {
    "Barycenters": "transport.barycenters",
    "ConvergenceWarning": "transport.barycenters",
    "Dataset": "datasets.graphs",
    "Distances": "transport.distances",
    "Embedding": "embedding.pullback",
    "FullBarycenters": "transport.barycenters",
    "GINNImputer": "tables.imputer",
    "Potentials": "transport.potentials",
    "WGNNClassifier": "nodes.classifier",
    "WGNNCompleter": "ratings.completer",
    "as_graph": "graph.construct",
    "embed": "nodes.embed",
    "fill_attributes": "nodes.filling.attributes",
    "fill_histograms": "nodes.filling.histograms",
    "grid_cost": "transport.costs",
    "hide_attributes": "datasets.synthetic",
    "line_cost": "transport.costs",
    "load": "io.models",
    "load_dataset": "datasets.graphs",
    "load_ratings": "datasets.ratings",
    "make_graph": "graph.construct",
    "neighbor_barycenters": "transport.barycenters",
    "orthogonalize": "embedding.orthogonal",
    "pull_back": "embedding.pullback",
    "read_graph": "io.graph_files",
    "save": "io.models",
    "segment_barycenters": "transport.barycenters",
    "shard_graph": "graph.construct",
    "similarity_graph": "graph.similarity",
    "spectral_cost": "transport.costs",
    "synthetic_graph": "datasets.synthetic",
    "to_histograms": "embedding.layers",
    "truncated_svd": "embedding.svd",
    "wasserstein_distances": "transport.distances",
    "wasserstein_layers": "embedding.layers",
}

__all__ = [*_HOMES, "nn"]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("wgnn_jax.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'wgnn_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"wgnn_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
