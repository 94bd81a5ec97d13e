"""A user's ratings and graphs, checked, with each pair once."""

import dataclasses
from functools import cached_property

import jraph
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from wgnn_jax.arrays import check_values
from wgnn_jax.columns.rows import align_together
from wgnn_jax.graph.construct import GraphLike, as_graph, count_nodes, make_graph, read_positions
from wgnn_jax.graph.ids import as_whole_numbers, node_ids

# Without a graph to say so, a position this far past the ratings' count is an id given by mistake.
_SPARE_POSITIONS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Ratings:
    """Each pair once, sorted by user and then item."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray
    graphs: tuple[jraph.GraphsTuple, jraph.GraphsTuple]  # with no edges, where none was given
    repeats: int

    @property
    def shape(self) -> tuple[int, int]:
        return count_nodes(self.graphs[0]), count_nodes(self.graphs[1])

    @cached_property
    def counts(self) -> list[np.ndarray]:
        """Of each user's ratings, and of each item's."""
        ends = zip((self.users, self.items), self.shape, strict=True)
        return [np.bincount(positions, minlength=size) for positions, size in ends]

    def matrix(self, values: np.ndarray) -> csr_array:
        """Users × items, with one of the `values` at each rated pair."""
        starts = np.searchsorted(self.users, np.arange(self.shape[0] + 1)).astype(np.int32)
        return csr_array((values, self.items, starts), self.shape)

    def known_items(self) -> np.ndarray:
        """The items that have a rating or an edge."""
        edges = np.bincount(np.asarray(self.graphs[1].receivers), minlength=self.shape[1])
        return np.flatnonzero(self.counts[1] + edges)


def read_pairs(users: ArrayLike, items: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    users, items = align_together(users=users, items=items)
    users, items = read_positions("users", users), read_positions("items", items)
    if users.ndim != 1 or users.shape != items.shape:
        raise ValueError(
            f"users and items must be vectors of one length, got {users.shape} and {items.shape}."
        )
    return users, items


def read_ratings(
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike,
    user_graph: GraphLike | None,
    item_graph: GraphLike | None,
) -> Ratings:
    """A pair that is listed more than once gets the mean of its ratings."""
    users, items, ratings = align_together(users=users, items=items, ratings=ratings)
    (users, items), values = read_pairs(users, items), np.asarray(ratings, float)
    if values.shape != users.shape or values.size == 0:
        raise ValueError(
            f"ratings must have one value for each of the {len(users)} pairs, and at least one; "
            f"got shape {values.shape}."
        )
    check_values("ratings", values, signed=True)
    graphs = _graph("user", users, user_graph), _graph("item", items, item_graph)
    keys, pair = np.unique(users * count_nodes(graphs[1]) + items, return_inverse=True)
    users, items = (x.astype(np.int32) for x in np.divmod(keys, count_nodes(graphs[1])))
    means = np.bincount(pair, values) / np.bincount(pair)
    return Ratings(users, items, means, graphs, len(values) - len(keys))


def _graph(side: str, positions: np.ndarray, graph: GraphLike | None) -> jraph.GraphsTuple:
    needed = int(positions.max()) + 1
    if positions.min() < 0 or (graph is None and needed > len(positions) + _SPARE_POSITIONS):
        raise ValueError(
            f"{side}s must be positions counted from 0, got {positions.min()} to {needed - 1}. "
            "Number ids first, with pandas.factorize."
        )
    if graph is None:
        return make_graph([], [], needed)
    graph = _numbered(side, positions, as_graph(graph))
    if needed > count_nodes(graph):
        raise ValueError(
            f"{side}s holds position {needed - 1}, but {side}_graph has {count_nodes(graph)} "
            "nodes. Build it with a node for each, even those with no edges."
        )
    return graph


def _numbered(side: str, positions: np.ndarray, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """If the ratings name a NetworkX graph's nodes, the graph with node k at position k.

    Otherwise they count along `graph.nodes`, and the graph is returned as it is.
    """
    if (ids := node_ids(graph)) is None or ids.chosen:
        return graph
    nodes, could_count = as_whole_numbers(ids.names), positions.max() < len(ids.names)
    named = np.isin(positions, [] if nodes is None else nodes)
    if could_count:
        ids.warn_if_unsorted(f"the {side}s", f"{side}_graph", by_id=bool(named.all()))
    if nodes is None or not named.any() or (could_count and not named.all()):
        return graph
    size = int(max(nodes.max(), positions.max())) + 1
    shifted = positions.min() == 0 < nodes.min()
    if size <= len(positions) + len(nodes) + _SPARE_POSITIONS and not shifted:
        ends = nodes[graph.senders], nodes[graph.receivers]
        return make_graph(*ends, size, weights=graph.edges, directed=True)
    raise ValueError(
        f"The nodes of {side}_graph are numbered from {nodes.min()} to {nodes.max()}, and the "
        f"{side}s from {positions.min()} to {positions.max()}, so it is not clear which node is "
        f"whose. Number the {side}s from 0, and pass as_graph({side}_graph, ids=...) with the id "
        "at each position."
    )
