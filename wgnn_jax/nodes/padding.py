"""Padding a graph and its attributes to round sizes, so that like graphs share their programs.

The added nodes have no edges, attributes or labels, and the added columns are all holes. Neither
changes a result. Inside `jit` the caller's shapes decide what is compiled, so nothing is added.
On a mesh, nodes are added only to fill the devices' blocks of rows.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from wgnn_jax.arrays import AnyArray, is_traced, namespace, round_size, round_up
from wgnn_jax.graph.boundary import join_rows, split_rows
from wgnn_jax.graph.segments import (
    Graph,
    ShardedGraph,
    check_count_of,
    check_edges,
    with_more_nodes,
)
from wgnn_jax.graph.sparse import SparseMatrix
from wgnn_jax.nodes.cells import Cells

# Up to this many dense cells, doubling the rows costs less than compiling again would.
_FEW_CELLS = 2**23
# Beyond this many nodes, the padding would take longer than compiling does.
_MOST_NODES = 2**18


class Padded(NamedTuple):
    graph: Graph
    cells: Cells
    nodes: int  # the real ones, which come first
    width: int  # the same for the columns


def pad(graph: Graph, cells: Cells, widest_unpadded: int, traced: bool) -> Padded:
    """A table up to `widest_unpadded` keeps its columns, since each has parameters of its own."""
    nodes, width = cells.shape
    if isinstance(graph, ShardedGraph):
        check_count_of(graph, nodes)
        cells = _split(cells, graph.segments.mesh)
        return Padded(with_more_nodes(graph, cells.shape[0] - nodes), cells, nodes, width)
    if traced:
        return Padded(graph, jax.device_put(cells), nodes, width)
    check_edges(graph, nodes)
    if nodes > _MOST_NODES:  # Each program copies the cells, so that no copy outlives the scaling.
        return Padded(graph, cells, nodes, width)
    rows, columns = round_size(nodes), width if width <= widest_unpadded else _close_size(width)
    if isinstance(cells.values, SparseMatrix):
        assert cells.blank is not None
        left, right = resized(cells.values.left, rows), resized(cells.values.right, columns)
        matrix = dataclasses.replace(cells.values, left=left, right=right)
        cells = Cells(matrix, resized(cells.blank, rows, fill=True))
    else:
        rows = rows if rows * columns <= _FEW_CELLS else min(rows, _close_size(nodes))
        added = (0, rows - nodes), (0, columns - width)
        cells = Cells(np.pad(np.asarray(cells.values), added, constant_values=np.nan), None)
    return Padded(graph._replace(n_node=np.array([rows])), jax.device_put(cells), nodes, width)


def unpadded(x: Array, nodes: int, mesh: Mesh | None) -> Array:
    """The real nodes' rows of a result."""
    return resized(x, nodes) if mesh is None else join_rows(x, nodes, mesh)


def resized(x: AnyArray, size: int, axis: int = 0, fill: float = 0) -> Any:
    """`x` cut or padded to `size` along an axis. The host does it, since that compiles nothing."""
    if x.shape[axis] == size:
        return x
    values = x if is_traced(x) else np.asarray(x)
    if size < x.shape[axis]:
        return values[(slice(None),) * axis + (slice(size),)]
    added = [(0, size - length if i == axis else 0) for i, length in enumerate(x.shape)]
    return namespace(x).pad(values, added, constant_values=fill)


def is_real(rows: int, nodes: Array | int) -> Array:
    """`[rows, 1]` booleans: True for the first `nodes`, and False in the padding."""
    return jnp.arange(rows)[:, None] < nodes


def _split(cells: Cells, mesh: Mesh) -> Cells:
    if isinstance(cells.values, SparseMatrix):
        return Cells(cells.values.split(mesh), split_rows(cells.blank, mesh, fill=True))
    return Cells(split_rows(cells.values, mesh, fill=np.nan), None)


def _close_size(size: int) -> int:
    """One of four sizes between two powers of two."""
    return round_up(size, max(1, 2 ** size.bit_length() // 8))
