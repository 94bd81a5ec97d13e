"""The paper's layers in a form that can be fitted to one graph and then applied to another.

Gram-Schmidt depends on every row, so a new node would move the old ones. Here each layer keeps
the matrix that orthogonalised the fitted graph, and applies that same matrix to any other.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wgnn_jax.embedding.layers import PAPER_EPSILON, PAPER_STEPS, barycenter_hop, run_layers
from wgnn_jax.embedding.orthogonal import orthogonalizer
from wgnn_jax.graph.boundary import on_mesh
from wgnn_jax.graph.segments import Graph, mesh_of
from wgnn_jax.transport.costs import spectral_cost


def fitted_layers(
    graph: Graph,
    u: np.ndarray,
    s: np.ndarray,
    *,
    layers: int,
    hops: int,
    collect: Callable[[np.ndarray, np.ndarray], np.ndarray],
    collected: np.ndarray,
    report: Callable[[int, int], None],
    orthogonalizers: Sequence[np.ndarray] = (),
    squared: bool = True,
    epsilon: float = PAPER_EPSILON,
    max_iterations: int = PAPER_STEPS,
    tolerance: float = 0.0,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The outputs of `run_layers` on the SVD factors `u` and `s`, and each layer's matrix.

    With no `orthogonalizers`, they are fitted. `report` is told the layers done, and their total.
    """
    cost = np.minimum(spectral_cost(s, squared), jnp.finfo(s.dtype).max)
    hop = barycenter_hop(graph, u.shape, cost, epsilon, max_iterations, tolerance)
    mesh, used = mesh_of(graph), list[np.ndarray]()
    if mesh is not None:
        hop = Partial(on_mesh, hop, mesh, out=len(u))

    def orthogonalized(log_b: np.ndarray) -> np.ndarray:
        logs = np.asarray(log_b)
        used.append(orthogonalizers[len(used)] if orthogonalizers else orthogonalizer(logs, mesh))
        report(len(used), layers)
        # Orthonormal columns lie within ±1. New nodes beyond that would grow layer by layer.
        return np.clip(logs @ used[-1], -1, 1).astype(u.dtype)

    report(0, layers)
    return run_layers(hop, u, layers, hops, orthogonalized, collect, collected), used
