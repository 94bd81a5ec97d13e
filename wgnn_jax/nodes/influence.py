"""The labelled nodes behind a prediction, found by hiding their labels one at a time."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from wgnn_jax.arrays import to_host
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes import auto
from wgnn_jax.nodes.base_models import Seen
from wgnn_jax.nodes.known import is_known, only
from wgnn_jax.nodes.neighbours import to_others

# Labels are tried if they are within this many hops, the closest first: this many for each wanted.
_HOPS, _TRIED = 6, 2


def influences(
    params: auto.Params, seen: Seen, known: np.ndarray, nodes: np.ndarray, top: int
) -> Iterator[tuple[int, int, float]]:
    """For each of the `nodes`, up to `top` labelled ones, and what each adds to its prediction.

    That is to its number, or to the probability of its likeliest class. A node's own label is
    hidden throughout.
    """
    for node in nodes.tolist():
        labelled = np.setdiff1d(np.flatnonzero(is_known(known)), node)

        def without(hidden: int, node: int = node, labelled: np.ndarray = labelled) -> np.ndarray:
            shown = only(known, labelled[labelled != hidden])
            return np.atleast_1d(np.asarray(auto.predict_from(params, seen, shown))[node])

        closeness = to_host(_closeness(seen.features.walk, node))[labelled]
        closest = np.argsort(-closeness, kind="stable")[: _TRIED * top]
        whole, tried = without(node), labelled[closest[closeness[closest] > 1e-7]].tolist()
        effects = {other: float((whole - without(other))[whole.argmax()]) for other in tried}
        for other in sorted(effects, key=lambda other: -abs(effects[other]))[:top]:
            yield node, other, effects[other]


@quick_jit()
def _closeness(walk: Diffusion, node: int) -> Array:
    """How much of each node's value reaches `node` in the first few hops."""

    def hop(x: Array, _: None) -> tuple[Array, Array]:
        x = to_others(walk, x)
        return x, x[:, 0]

    start = jax.numpy.zeros_like(walk.root).at[node].set(1)
    return jax.lax.scan(hop, start, length=_HOPS)[1].sum(axis=0)
