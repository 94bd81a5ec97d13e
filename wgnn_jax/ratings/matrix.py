"""A user's ratings, graphs and attributes, checked, with each pair once."""

import warnings
from typing import NamedTuple

import jraph
import numpy as np
from numpy.typing import ArrayLike

from wgnn_jax.arrays import check_choice, check_values
from wgnn_jax.columns.rows import align_together
from wgnn_jax.graph.construct import GraphLike, as_graph, count_nodes, make_graph, read_positions
from wgnn_jax.graph.ids import as_whole_numbers, node_ids
from wgnn_jax.ratings.attributes import Attributes, read_attributes
from wgnn_jax.ratings.feedback import KINDS, is_far_off, kind_of, usual_range
from wgnn_jax.ratings.layout import SIDES, Problem
from wgnn_jax.ratings.lists import by_user_and_item
from wgnn_jax.ratings.model import as_ratings

# Without a graph to say so, a position this far past the ratings' count is an id given by mistake.
_SPARE_POSITIONS = 2_000_000


class Rated(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray


def read_pairs(users: ArrayLike, items: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    users, items = align_together(users=users, items=items)
    users, items = read_positions("users", users), read_positions("items", items)
    if users.ndim != 1 or users.shape != items.shape:
        raise ValueError(
            f"users and items must be vectors of one length, got {users.shape} and {items.shape}."
        )
    return users, items


def read_rated(users: ArrayLike, items: ArrayLike, ratings: ArrayLike | None) -> Rated:
    users, items, ratings = align_together(users=users, items=items, ratings=ratings)
    users, items = read_pairs(users, items)
    check_values("ratings", values := as_ratings(ratings, len(users)), signed=True)
    return Rated(users, items, np.asarray(values))


def read_problem(
    rated: Rated,
    graphs: tuple[GraphLike | None, GraphLike | None] = (None, None),
    attributes: tuple[Attributes | None, Attributes | None] = (None, None),
    feedback: str | None = None,
) -> tuple[Problem, int]:
    """The problem, and how many pairs were repeats. A `feedback` of None is inferred."""
    check_choice("feedback", feedback, (*KINDS, None))
    kind = feedback or kind_of(rated.values)
    if feedback is None and kind == "ratings":
        _warn_of_strays(rated.values)
    sizes, read_graphs, tables = zip(
        *map(_read_side, SIDES, rated[:2], graphs, attributes), strict=True
    )
    distinct, repeats = each_pair_once(rated, kind)
    return Problem(*distinct, sizes, read_graphs, tables, kind), repeats


def _warn_of_strays(values: np.ndarray) -> None:
    if (strays := is_far_off(values, *usual_range(values))).any():
        warnings.warn(
            f"ratings[{strays.argmax()}] is {values[strays][0]:g}, far off the scale of the "
            'others, and will spoil the predictions. If it is right, pass feedback="ratings".',
            stacklevel=4,
        )


def each_pair_once(rated: Rated, feedback: str) -> tuple[Rated, int]:
    """The pairs, sorted, and how many were repeats. Ratings are averaged, and counts added up.

    A count of zero says that the item was not chosen, so its pair is left out.
    """
    if feedback == "counts":
        check_values("ratings", rated.values)
        if not rated.values.any():
            raise ValueError("Every count is zero, so no item was chosen.")
        rated = Rated._make(x[rated.values > 0] for x in rated)
    elif feedback == "clicks" and rated.values.min() < rated.values.max():
        rated = rated._replace(values=np.ones(len(rated.values)))
    order = by_user_and_item(rated.users, rated.items)
    users, items = (x.astype(np.int32)[order] for x in rated[:2])
    firsts = np.flatnonzero(np.diff(users, prepend=-1) | np.diff(items, prepend=-1))
    values = rated.values[order]
    if feedback == "clicks" or len(firsts) == len(order):
        values = values[firsts]
    else:
        values = np.add.reduceat(values, firsts)
        values /= np.diff(firsts, append=len(order)) if feedback == "ratings" else 1
    return Rated(users[firsts], items[firsts], values), len(order) - len(firsts)


def check_positions(side: str, positions: np.ndarray, known: int = 0) -> None:
    """`known` is how many of the side's positions are vouched for, as by a graph."""
    if positions.min() < 0 or positions.max() >= known + len(positions) + _SPARE_POSITIONS:
        raise ValueError(
            f"{side}s must be positions counted from 0, got {positions.min()} to "
            f"{positions.max()}. Number ids first, with pandas.factorize."
        )


def _read_side(
    side: str, positions: np.ndarray, given: GraphLike | None, x: Attributes | None
) -> tuple[int, jraph.GraphsTuple | None, np.ndarray | None]:
    """The number of users or of items, their graph and their attributes."""
    count, graph = int(positions.max()) + 1, None
    if given is None or positions.min() < 0:
        check_positions(side, positions)
    else:
        graph = _numbered(side, positions, as_graph(given))
        if count > count_nodes(graph):
            raise ValueError(
                f"{side}s holds position {count - 1}, but {side}_graph has {count_nodes(graph)} "
                "nodes. Build it with a node for each, even those with no edges."
            )
        count = count_nodes(graph)
    if x is None:
        return count, graph, None
    table = read_attributes(side, x, count, count + _SPARE_POSITIONS)
    return len(table), graph and graph._replace(n_node=np.array([len(table)])), table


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
