"""Filling node attributes along a graph."""

from collections.abc import Hashable, Sequence

import jraph
import numpy as np
import pandas as pd

from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.frames import like
from wgnn_jax.columns.graph_rows import join_graph
from wgnn_jax.graph.construct import GraphLike, as_graph, count_nodes
from wgnn_jax.graph.means import diffusion
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import key_of, seed_of
from wgnn_jax.memory import check_memory
from wgnn_jax.nodes.filling.blocks import ColumnBlocks
from wgnn_jax.nodes.filling.guesses import guesses, with_nearby
from wgnn_jax.nodes.filling.trials import hidden_cell_moments
from wgnn_jax.nodes.filling.weights import blend_weights
from wgnn_jax.nodes.reading import (
    Matrix,
    align_observed,
    as_cells,
    read_attributes,
    read_observed,
    with_holes,
)


def fill_attributes(
    graph: GraphLike,
    x: Matrix,
    *,
    columns: Sequence[Hashable] | None = None,
    observed: Matrix | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> np.ndarray | pd.DataFrame:
    """Fill the holes in the nodes' attributes.

    Several guesses, from a node's neighbours and from its other attributes, are blended by how well
    they restore cells hidden for the purpose. Fills stay within each column's observed range.

    Args:
        graph: Anything that `as_graph` takes. NetworkX nodes are joined to a DataFrame's index.
        x: `[nodes, attributes]`: an array, a DataFrame or a sparse matrix, with NaN in the holes.
        columns: Fill and return these only: positions, or a DataFrame's names. All columns still
            inform them.
        observed: Booleans for each node or each cell; False makes a hole.
        random_state: Seeds the hidden cells. None takes a fresh seed.
        progress: Called with a stage's name, the parts of it that are done, and their total.

    Returns:
        `[nodes, columns]`, with the observed cells bit for bit. A frame of pandas, Polars or
        PyArrow comes back as the same kind, with its order of rows and its dtypes, and its ids and
        free text are left alone. Anything else comes back dense.

    Raises:
        ValueError: If `x` disagrees with the graph, has an infinite value or has no observed one;
            or if `columns` names one that `x` lacks.
        MemoryError: If the dense result can't fit in memory.

    Example:
        >>> import wgnn_jax as wg
        >>> path = wg.make_graph([0, 1, 2, 3], [1, 2, 3, 4])
        >>> filled = fill_attributes(path, [[0.0], [1.0], [np.nan], [3.0], [4.0]])
        >>> filled.round().ravel().tolist()
        [0.0, 1.0, 2.0, 3.0, 4.0]
    """
    graph, rows = join_graph(as_graph(graph), x)
    nodes, observed = count_nodes(graph), align_observed(observed, x, rows)
    if columns is not None and len(columns) == 0:
        raise ValueError("columns is empty. Pass None to fill them all.")
    cells = as_cells(x)
    if isinstance(cells, pd.DataFrame) or cells.dtype.kind not in "biuf":
        table: pd.DataFrame = with_holes(pd.DataFrame(cells), *read_observed(observed, cells.shape))
        if columns is not None and (absent := [c for c in columns if c not in table.columns]):
            raise ValueError(f"columns names {absent[0]!r}, which is not a column of x.")
        kinds = None if rows.id_column is None else {rows.id_column: "unmodelled"}
        encoder = ColumnEncoder.fit(table, kinds)
        values = encoder.read(table)
        values = fill_table(graph, values, encoder, seed_of(random_state), progress or ignore)
        table = encoder.write(table, values)
        table = table if columns is None else table[list(columns)]
        return like(x, table) if isinstance(cells, pd.DataFrame) else table.to_numpy()
    attributes = read_attributes(cells, nodes, observed)
    everything = np.arange(cells.shape[1])
    try:
        wanted = everything if columns is None else everything[np.array(columns)]
    except IndexError as error:
        raise ValueError(f"columns must be positions among the {len(everything)} of x.") from error
    size = nodes * len(wanted) * attributes.values.dtype.itemsize
    check_memory(size, "The filled array", "Ask for some of its columns= at a time.")
    blocks = ColumnBlocks(attributes, wanted, groups=np.arange(len(wanted)))
    return _fill(graph, blocks, seed_of(random_state), progress or ignore)


def fill_table(
    graph: jraph.GraphsTuple,
    values: np.ndarray,
    encoder: ColumnEncoder,
    seed: int,
    progress: Progress,
) -> np.ndarray:
    """`values`, from `encoder.read`, with their holes filled."""
    if not encoder.modelled:
        raise ValueError("Nothing is observed: x has no column with numbers or categories.")
    attributes = read_attributes(encoder.one_hot(values), count_nodes(graph))
    blocks = ColumnBlocks(attributes, np.arange(len(encoder.owners)), groups=encoder.owners)
    return encoder.collapse(_fill(graph, blocks, seed, progress))


def _fill(
    graph: jraph.GraphsTuple, columns: ColumnBlocks, seed: int, progress: Progress
) -> np.ndarray:
    # Weigh the guesses on hidden cells: for nodes that have some attributes, and for blank ones.
    blank, walk = columns.blank, diffusion(graph, len(columns.blank))
    moments, counts = hidden_cell_moments(walk, columns, seed, progress)
    weights = np.stack([blend_weights(*kind) for kind in zip(moments, counts, strict=True)])

    # Then guess again with nothing hidden, and blend.
    nobody = np.zeros_like(blank)
    svd = columns.factorise(key_of(seed), nobody, nobody)
    factors = with_nearby(walk, svd.scores, svd.share, svd.s)
    filled = np.empty((len(blank), len(columns.wanted)), columns.attributes.values.dtype)
    for done, block in enumerate(columns.blocks):
        progress("Filling", done, len(columns.blocks))
        cells, loadings = columns.cells(block, svd.vt)
        guessed = np.asarray(guesses(walk, cells, factors, loadings, columns.regressed_groups))
        guessed = guessed[..., : block.stop - block.start]
        for_others, for_blank = (w[block].T.astype(guessed.dtype, order="C") for w in weights)
        blend = np.einsum("gnj,gj->nj", guessed, for_others)
        blend[blank] = np.einsum("gnj,gj->nj", guessed[:, blank], for_blank)
        filled[:, block] = columns.with_fills(block, blend)
    progress("Filling", len(columns.blocks), len(columns.blocks))
    return filled
