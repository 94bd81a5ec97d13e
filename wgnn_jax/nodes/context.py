"""What the base models for many labels also see: each node set apart from its neighbours."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes.features import Features, dense
from wgnn_jax.nodes.neighbours import TwoHops, from_others, nearby_means
from wgnn_jax.nodes.targets import Standard, Targets

# A wide table's columns are stood for by this many factors.
_FACTORS = 32
# The scaler's asinh bends even a normal column. Here it bends only beyond this many spreads.
_KNEE = 8.0
# A column that varies less than this is not blown up to unit variance.
_LEAST_DEVIATION = 0.02


class Context(NamedTuple):
    """The part that needs no label."""

    degree: Array  # [nodes, 2]: the log degree, and the neighbours' mean of it
    own: Array  # [nodes, columns]
    nearby: Array  # [nodes, 2 columns]: their means one hop away and two
    two_hops: TwoHops


@quick_jit("narrow")
def context_of(
    features: Features, mean: Array, narrow: bool, scale: Standard | None
) -> tuple[Context, Standard]:
    """Standardised by `scale`, or by one fitted here. `mean` is that of the scaled columns."""
    walk, own, seen = features.walk, features.factors[:, :_FACTORS], 1 - features.pattern[:, :1]
    if narrow:
        straight = _straightened(dense(features.own) + mean[None]) - _straightened(mean)[None]
        own, seen = straight, 1 - features.pattern[:, 1:]
    degree = 2 * jnp.log(walk.root)
    around = from_others(walk, degree) / jnp.maximum(1 - walk.itself, 0.5)
    columns = jnp.hstack([degree, around, own, *nearby_means(walk, own, seen)])
    scale = scale or Standard.fit(columns)
    standard = jnp.clip(scale(columns, _LEAST_DEVIATION), -8, 8)
    parts = jnp.split(standard, [2, 2 + own.shape[1]], axis=1)
    return Context(*parts, TwoHops.of(walk)), scale


@quick_jit()
def nearby_targets(walk: Diffusion, two_hops: TwoHops, targets: Targets, prior: Array) -> Array:
    """`[nodes, any]`: what is known one hop away and two, none of it from the node's own target.

    For each distance, it is the targets' mean less the `prior`, shrunk by one more node's weight,
    and the share of the weight that the known ones have. It is all zeros where nothing is known.
    """
    sent = jnp.hstack([targets.values - targets.shown * prior[None], targets.shown])
    one_node = 1 / walk.root**2, two_hops.echo + 1e-4
    parts = []
    for sums, weight in zip((from_others(walk, sent), two_hops(walk, sent)), one_node, strict=True):
        known = sums[:, -1:]
        parts += [sums[:, :-1] / (known + weight), known]
    return jnp.hstack(parts)


def _straightened(scaled: Array) -> Array:
    return _KNEE * jnp.arcsinh(jnp.sinh(scaled) / _KNEE)
