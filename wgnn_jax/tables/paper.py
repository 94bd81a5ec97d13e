"""GINN as published by Spinelli, Scardapane and Uncini (2019).

It takes and returns one-hot encoded rows. The numbered steps are those of docs/method.md.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax.typing import VariableDict
from jax import Array
from scipy.special import expit

from wgnn_jax.graph.construct import make_graph
from wgnn_jax.graph.means import diffusion
from wgnn_jax.graph.similarity import similar_rows
from wgnn_jax.learning.progress import Progress
from wgnn_jax.learning.settings import override
from wgnn_jax.nn.ginn import GINN
from wgnn_jax.tables import adversarial
from wgnn_jax.tables.draws import draw_tables
from wgnn_jax.tables.held_cells import Encoded, Findings, standardise
from wgnn_jax.tables.links import Links
from wgnn_jax.tables.neighbours import MOST_ANCHORS


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    hidden: int = 128  # As published.
    max_steps: int = 3000  # Epochs, among which the held-out cells choose.
    # The parts of the method. Its ablations switch them off.
    graph: bool = True
    skip: bool = True
    global_term: bool = True
    critic: bool = True


class Params(NamedTuple):
    settings: Settings
    low: np.ndarray  # [width]: a scaled cell is (cell - low) / span
    span: np.ndarray
    anchors: np.ndarray  # [rows, width]: the fitted rows, scaled
    edges: tuple[np.ndarray, np.ndarray]  # senders and receivers among the anchors
    cut: float  # the similarity above which two rows may be linked
    means: np.ndarray  # [width], scaled
    weights: VariableDict


def choose_settings(given: Mapping[str, object]) -> Settings:
    return override(Settings(), given, "paper")


def fit_and_check(
    seed: int,
    table: Encoded,
    held: np.ndarray,
    settings: Settings,
    links: Sequence[Links],
    progress: Progress,
) -> tuple[Params, Findings]:
    """Learn to fill the table. The cells marked in `held` only stop the training.

    The published method looks for no `links` between rows, so it is given none.
    """
    progress("Training", 0, 1)
    (x, owner, categorical, _), dtype = table, jax.dtypes.canonicalize_dtype(float)

    # 1. Scale each column to [0, 1].
    low, shown = np.nanmin(x, axis=0), np.where(held, np.nan, x)
    span, rows = np.nanmax(x, axis=0) - low, np.random.default_rng(seed).permutation(len(x))
    anchors = _scaled(shown[rows[:MOST_ANCHORS]], low, span, dtype)
    truth = _scaled(np.where(held, x, np.nan)[rows[:MOST_ANCHORS]], low, span, dtype)
    means = _scaled(np.nanmean(x, axis=0), low, span, dtype)

    # 2. Link each row to those most like it.
    senders, receivers, cut = similar_rows(anchors, anchors)

    # 3. Train the graph autoencoder against a critic.
    trained = adversarial.fit_autoencoder(
        _autoencoder(settings),
        _row_graph(anchors, senders, receivers, means),
        truth,
        numerical=~categorical,
        alpha=np.mean(np.bincount(owner, categorical) == 0, dtype=dtype),
        with_critic=settings.critic,
        max_steps=settings.max_steps,
        key=jax.random.key(seed),
    )
    weights = jax.device_get(trained.params)
    params = Params(settings, low, span, anchors, (senders, receivers), cut, means, weights)
    progress("Training", 1, 1)
    tried = np.flatnonzero(held.any(axis=1))
    return params, Findings(tried, predict(params, shown[tried]), trained.history)


def predict(params: Params, x: np.ndarray) -> np.ndarray:
    """Numbers and category scores, like `x`.

    Edges go from the anchors to the new rows only, so that no new row affects another.
    """
    filled, known = np.empty(x.shape), len(params.anchors)
    for start in range(0, len(x), MOST_ANCHORS):
        part = slice(start, start + MOST_ANCHORS)
        rows = _scaled(x[part], params.low, params.span, params.anchors.dtype)
        senders, receivers, _ = similar_rows(rows, params.anchors, params.cut)
        senders, receivers = np.hstack([params.edges, (senders, receivers + known)])
        graph = _row_graph(np.vstack([params.anchors, rows]), senders, receivers, params.means)
        logits = adversarial.reconstruct(_autoencoder(params.settings), params.weights, graph)
        filled[part] = params.low + params.span * expit(np.asarray(logits)[known:])
    return filled


def sample(key: Array, params: Params, table: Encoded, count: int) -> list[np.ndarray]:
    """`count` copies of the table's rows, with their holes drawn.

    The paper gives no way to draw, so this draws from the fitted rows with no network.
    """
    centre, unit, rows, layout = standardise(
        table._replace(x=params.low + params.span * params.anchors), np
    )
    x = ((table.x - centre) / unit).astype(rows.dtype)
    return [drawn * unit + centre for drawn in draw_tables(key, layout, rows, x, count)]


def _autoencoder(settings: Settings) -> GINN:
    return GINN(
        settings.hidden,
        convolve=settings.graph,
        skip=settings.skip,
        global_term=settings.global_term,
    )


def _scaled(x: np.ndarray, low: np.ndarray, span: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.clip((x - low) / np.where(span > 0, span, 1), -1e6, 1e6).astype(dtype)


def _row_graph(
    x: np.ndarray, senders: np.ndarray, receivers: np.ndarray, means: np.ndarray
) -> adversarial.RowGraph:
    walk = diffusion(make_graph(senders, receivers, len(x), directed=True), len(x))
    return adversarial.RowGraph._make((walk, x, means))
