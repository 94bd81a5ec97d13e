"""What the base models for many labels also see: each node set apart from its neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wgnn_jax.graph.compiling import quick_jit
from wgnn_jax.graph.means import Diffusion
from wgnn_jax.nodes.features import Features, dense
from wgnn_jax.nodes.neighbours import TwoHops, from_others, log_degree, nearby_means
from wgnn_jax.nodes.padding import is_real
from wgnn_jax.nodes.targets import Standard, Targets

# A wide table's columns are stood for by this many factors.
_FACTORS = 32
# The scaler's asinh bends even a normal column. Here it bends only beyond this many spreads.
_KNEE = 8.0
# A column that varies less than this is not blown up to unit variance.
_LEAST_DEVIATION = 0.02
# The first columns are also given as ranks, by this many quantiles of this many nodes.
RANKED_COLUMNS, QUANTILES, _SAMPLED_NODES = 32, 16, 2048
# A factor mixes many columns, so it has few bends for its ranks to show.
_RANKED_FACTORS = 8


class Context(NamedTuple):
    """The part that needs no label."""

    degree: Array  # [nodes, 2]: the log degree, and the neighbours' mean of it
    own: Array  # [nodes, columns]
    nearby: Array  # [nodes, 2 columns]: their means one hop away and two
    ranks: Array  # [nodes, up to RANKED_COLUMNS]: of `own`, from 0 to 1
    two_hops: TwoHops


class ContextScale(NamedTuple):
    standard: Standard
    quantiles: Array  # [QUANTILES + 1, ranked columns]


def context_of(
    features: Features, mean: Array, narrow: bool, scale: ContextScale | None
) -> tuple[Context, ContextScale]:
    """Standardised by `scale`, or by one fitted here. `mean` is that of the scaled columns.

    A fit and a prediction share all but one of these programs, and so round alike.
    """
    columns, own, seen, two_hops = _columns(features, mean, narrow)
    if scale is None:
        ranked = RANKED_COLUMNS if narrow else _RANKED_FACTORS
        scale = _fit_scale(columns, own, seen, features.nodes, ranked)
    return Context(*_standardised(columns, own, scale), two_hops), scale


@quick_jit("narrow", optimize=False)
def _columns(features: Features, mean: Array, narrow: bool) -> tuple[Array, Array, Array, TwoHops]:
    """All the columns side by side; a node's own; and how far each of those was observed."""
    walk, own, seen = features.walk, features.factors[:, :_FACTORS], 1 - features.pattern[:, :1]
    if narrow:
        straight = _straightened(dense(features.own) + mean[None]) - _straightened(mean)[None]
        own, seen = straight, 1 - features.pattern[:, 1:]
    degree = log_degree(walk)
    around = from_others(walk, degree) / jnp.maximum(1 - walk.itself, 0.5)
    columns = jnp.hstack([degree, around, own, *nearby_means(walk, own, seen)])
    return columns, own, seen, TwoHops.of(walk)


@quick_jit("ranked", optimize=False)
def _fit_scale(columns: Array, own: Array, seen: Array, nodes: int, ranked: int) -> ContextScale:
    standard = Standard.fit(columns, is_real(len(own), nodes))
    return ContextScale(standard, _quantiles(own[:, :ranked], seen[:, :ranked], nodes))


@quick_jit(optimize=False)
def _standardised(
    columns: Array, own: Array, scale: ContextScale
) -> tuple[Array, Array, Array, Array]:
    standard = jnp.clip(scale.standard(columns, _LEAST_DEVIATION), -8, 8)
    degree, scaled, nearby = jnp.split(standard, [2, 2 + own.shape[1]], axis=1)
    return degree, scaled, nearby, _ranks(own[:, : scale.quantiles.shape[1]], scale.quantiles)


@quick_jit()
def nearby_targets(walk: Diffusion, two_hops: TwoHops, targets: Targets, prior: Array) -> Array:
    """`[nodes, any]`: what is known one hop away and two, none of it from the node's own target.

    For each distance, it is the targets' mean less the `prior`, and the share of the weight that
    the known ones have. It is all zeros where nothing is known.
    """
    centred = targets.values - targets.shown * prior[None]
    first, second = two_hops.means(walk, centred, targets.shown)
    return jnp.hstack([*first, *second])


def _straightened(scaled: Array) -> Array:
    return _KNEE * jnp.arcsinh(jnp.sinh(scaled) / _KNEE)


def _quantiles(x: Array, seen: Array, nodes: int) -> Array:
    """Of the `seen` cells in evenly spaced rows. A column that has none gets zeros."""
    rows = jnp.arange(min(len(x), _SAMPLED_NODES)) * -(-nodes // _SAMPLED_NODES)
    x = jnp.where((rows < nodes)[:, None] & (seen[rows] > 0), x[rows], jnp.inf)
    x = jax.lax.sort(x, dimension=0, is_stable=False)
    last = jnp.maximum(jnp.sum(x < jnp.inf, axis=0) - 1, 0)
    places = jnp.arange(QUANTILES + 1)[:, None] * last[None] // QUANTILES
    return jnp.nan_to_num(jnp.take_along_axis(x, places, axis=0), posinf=0)


def _ranks(x: Array, quantiles: Array) -> Array:
    """Linear between the quantiles. Where those are tied it rises just after them."""
    widths = jnp.maximum(jnp.diff(quantiles, axis=0), 1e-2)

    def add(i: Array, total: Array) -> Array:
        return total + jnp.clip((x - quantiles[i][None]) / widths[i][None], 0, 1) / QUANTILES

    return jax.lax.fori_loop(0, QUANTILES, add, jnp.zeros_like(x))
