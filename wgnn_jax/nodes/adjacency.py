"""Ridge regression on the adjacency's rows, which learns from who a node's neighbours are.

It finds classes that friends of friends share though friends do not. Its weights belong to nodes,
so it is solved afresh on each graph, from the targets that are known there.
"""

import jax.numpy as jnp
from jax import Array

from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.loops import bounded_while
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes.neighbours import from_others, to_others
from wgnn_jax.nodes.targets import Targets

_PENALTY = 2.0  # For rows of unit length.
# Conjugate gradients stop after this many steps, or once the residual has shrunk by this factor.
_MOST_STEPS, _TOLERANCE = 12, 0.05


@quick_jit()
def scores(walk: Diffusion, targets: Targets, prior: Array) -> Array:
    """`[1, nodes, outputs]`: the regression's estimate of the targets less their `prior`."""

    def step(given: tuple, state: tuple) -> tuple:
        (walk, shown, _), (done, fitted, residual, direction, size) = given, state
        image = walk.root * from_others(walk, to_others(walk, walk.root * direction))
        pushed = shown * image + _PENALTY * direction
        length = size / (jnp.vdot(direction, pushed) + 1e-12)
        residual -= length * pushed
        following = jnp.vdot(residual, residual)
        direction = residual + following / (size + 1e-12) * direction
        return done + 1, fitted + length * image, residual, direction, following

    def unfinished(given: tuple, state: tuple) -> Array:
        return (state[0] < _MOST_STEPS) & (state[-1] > _TOLERANCE**2 * given[2])

    # The dual form has a weight for each known node. Only their image, the estimate, is kept.
    centred = targets.values - targets.shown * prior[None]
    size = jnp.vdot(centred, centred)
    start = jnp.int32(0), jnp.zeros_like(centred), centred, centred, size
    return bounded_while(unfinished, step, _MOST_STEPS, (walk, targets.shown, size), start)[1][None]
