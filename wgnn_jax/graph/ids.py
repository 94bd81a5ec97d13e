"""The ids that a graph's nodes had in NetworkX, and finding ids among other ids."""

import warnings
import weakref
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from wgnn_jax.graph.segments import Graph


class NodeIds(NamedTuple):
    names: Sequence[Hashable]  # of the node at each position
    chosen: bool = False  # True if the caller has said which node goes at each position

    def warn_if_unsorted(self, entries: str, graph: str, by_id: bool = False) -> None:
        """`entries` may follow the nodes' own order or their sorted one. Say which was taken."""
        if not (self.chosen or _are_sorted(self.names)):
            taken = "their own numbers, and not the order" if by_id else "the order"
            warn_of_other_reading(
                f"Matching {entries} to the nodes by {taken} of {graph}.nodes, which starts with "
                f"{list(self.names[:3])}. To confirm or change that, pass "
                f"as_graph({graph}, ids=...) with the ids in their order, such as list({graph}) "
                f"or sorted({graph})."
            )


# A `GraphsTuple` has no field for ids: `jit` would trace them, and `jraph.batch` would join them.
# So they are kept here, under the identity of the graph's `n_node`, for as long as that lives.
_IDS: dict[int, NodeIds] = {}


def remember_ids(graph: Graph, ids: NodeIds) -> None:
    """Have `node_ids` give `ids` for this graph, and for any that shares its `n_node` array."""
    _IDS[id(graph.n_node)] = ids
    weakref.finalize(graph.n_node, _IDS.pop, id(graph.n_node), None)


def node_ids(graph: Graph) -> NodeIds | None:
    """None if the graph is not from NetworkX, so that its nodes are only positions."""
    return _IDS.get(id(graph.n_node))


def find(wanted: Sequence[Hashable], among: Sequence[Hashable]) -> np.ndarray:
    """The position of each wanted id, or -1.

    If the two share no id, they are compared as text, since many readers make "12" of 12.
    """
    place = {name: i for i, name in enumerate(among)}
    found = np.array([place.get(name, -1) for name in wanted], np.int64)
    if (found < 0).all():
        written = {str(name): i for name, i in place.items()}
        found = np.array([written.get(str(name), -1) for name in wanted], np.int64)
    return found


def as_whole_numbers(ids: Sequence[Hashable]) -> np.ndarray | None:
    """The ids as distinct integers, if each is one that is not negative, or is the text of one."""
    texts = [str(name).removesuffix(".0") for name in ids]
    if not all(text.isdecimal() and len(text) < 19 for text in texts):
        return None
    numbers = np.array([int(text) for text in texts], np.int64)
    return numbers if len(np.unique(numbers)) == len(numbers) else None


def are_positions(ids: Collection[Hashable]) -> bool:
    """Whether the ids are 0, 1, 2 and so on, each once and in any order."""
    return set(ids) == set(range(len(ids)))


def warn_of_other_reading(message: str) -> None:
    """For input that has a documented reading, but that is often passed with another in mind."""
    warnings.warn(message, UserWarning, stacklevel=2)


def _are_sorted(ids: Sequence[Hashable]) -> bool:
    """Whether the ids ascend, either as they are or with shorter text first, as n9 and n10 do."""
    listed: list = list(ids)
    try:
        return listed in (sorted(listed), sorted(listed, key=lambda x: (len(str(x)), x)))
    except TypeError:  # Ids of several types have no order.
        return False
