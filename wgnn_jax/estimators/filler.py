"""Filling node attributes along a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wgnn_jax.estimators.attributes import read_attributes, read_observed, with_holes
from wgnn_jax.estimators.blender import Blender
from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.estimators.presets import seed_of
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.graph.construct import as_graph, count_nodes
from wgnn_jax.memory import check_memory


def fill_attributes(
    graph: Any,
    x: Any,
    *,
    columns: Sequence[Any] | None = None,
    observed: Any = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Any:
    """`x` with its holes filled; observed cells come back bit for bit.

    Several guesses, from a node's neighbours and from its other attributes, are blended by how well
    they restore cells hidden for the purpose. Fills stay within each column's observed range.

    Args:
        graph, x, observed: As for `embed`. A DataFrame comes back as one, with its dtypes; its
            ids and free text are left alone. Anything else comes back as a dense array.
        columns: Fill and return these only: positions, or a DataFrame's names. All columns still
            inform them.
    """
    graph = as_graph(graph)
    nodes = count_nodes(graph)
    if columns is not None and len(columns) == 0:
        raise ValueError("columns is empty. Pass None to fill them all.")
    if not hasattr(x, "todense") and not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
    if isinstance(x, pd.DataFrame) or x.dtype.kind not in "biuf":
        table = with_holes(pd.DataFrame(x), *read_observed(observed, x.shape))
        if columns is not None and (absent := [c for c in columns if c not in table.columns]):
            raise ValueError(f"columns names {absent[0]!r}, which is not a column of x.")
        encoder = ColumnEncoder.fit(table)
        values = encoder.read(table)
        values = fill_table(graph, values, encoder, seed_of(random_state), progress or ignore)
        table = encoder.write(table, values)
        table = table if columns is None else table[list(columns)]
        return table if isinstance(x, pd.DataFrame) else table.to_numpy()
    attributes = read_attributes(x, nodes, observed)
    everything = np.arange(x.shape[1])
    try:
        wanted = everything if columns is None else everything[list(columns)]
    except IndexError as error:
        raise ValueError(f"columns must be positions among the {x.shape[1]} of x.") from error
    size = nodes * len(wanted) * attributes.values.dtype.itemsize
    check_memory(size, "The filled array", "Ask for some of its columns= at a time.")
    filler = Blender(graph, attributes, wanted, np.arange(len(wanted)), seed_of(random_state))
    return filler.fill(progress or ignore)


def fill_table(
    graph: Any, values: np.ndarray, encoder: ColumnEncoder, seed: int, progress: Progress
) -> np.ndarray:
    """`values`, from `encoder.read`, with their holes filled."""
    if not encoder.modelled:
        raise ValueError("Nothing is observed: x has no column with numbers or categories.")
    attributes = read_attributes(encoder.one_hot(values), count_nodes(graph))
    wanted = np.arange(len(encoder.owners))
    return encoder.collapse(Blender(graph, attributes, wanted, encoder.owners, seed).fill(progress))
