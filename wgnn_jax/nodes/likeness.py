"""How like the unlabelled nodes each held-out one is, and so how much it says about them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from wgnn_jax.arrays import to_host
from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes.neighbours import from_others
from wgnn_jax.nodes.padding import resized

# What a node lacks. The last is the sum of the two before it.
NOTHING, EDGES, ATTRIBUTES, BOTH = range(4)
# It keeps the weights from piling on a few nodes where the two groups barely overlap.
_PENALTY = 0.1
# For the same reason, this many nodes share the largest tilt, unless that is over a tenth of them.
_TIED = 20


def surroundings(walk: Diffusion, holes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """`[nodes, 4]`: what makes a node easy or hard to predict, whatever its target.

    That is the log of its neighbourhood's size, its share of `holes`, the share of its neighbours
    that are `labelled`, and whether any is.
    """
    size, near = (
        to_host(_counted(walk, resized(labelled, len(walk.root)))).astype(float)[: len(holes)].T
    )
    return np.stack([np.log(size.round()), holes, near, near * size > 0.01], axis=1)


def lacks(around: np.ndarray) -> np.ndarray:
    """From `surroundings`, what each node lacks."""
    return EDGES * (around[:, 0] == 0) + ATTRIBUTES * (around[:, 1] == 1)


def deprived(around: np.ndarray, lacking: int) -> np.ndarray:
    """The `surroundings` that these nodes would have without their edges, attributes or both."""
    around = around * ([0, 1, 0, 0] if lacking & EDGES else 1)
    around[:, 1] = 1 if lacking & ATTRIBUTES else around[:, 1]
    return around


def balanced(around: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`weights`, tilted until the mean of `around` nears that of `wanted`. They then sum to 1.

    This is entropy balancing (Hainmueller 2012), with a penalty.
    """
    both = np.vstack([around, wanted])
    z = (around - wanted.mean(axis=0)) / (both.std(axis=0) + 0.05)
    tilt, logs = np.zeros(z.shape[1]), np.log(weights + 1e-12)
    for _ in range(30):  # Newton's method, with steps no longer than 1.
        weights = softmax(logs + z @ tilt)
        mean = weights @ z
        curvature = (z.T * weights) @ z - np.outer(mean, mean) + _PENALTY * np.eye(len(mean))
        step = np.linalg.solve(curvature, mean + _PENALTY * tilt)
        tilt -= step / max(1, np.linalg.norm(step))
    tilts = z @ tilt
    return softmax(logs + np.minimum(tilts, np.sort(tilts)[-1 - min(_TIED, len(z) // 10)]))


@quick_jit(optimize=False)
def _counted(walk: Diffusion, labelled: Array) -> Array:
    near = from_others(walk, labelled[:, None].astype(walk.root.dtype))
    return jnp.hstack([walk.root**2, near])
