"""A job's pairs, graphs and attributes: first as they were given, then laid out for programs."""

from typing import NamedTuple

import jax.numpy as jnp
import jraph
import numpy as np
from jax.typing import ArrayLike

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.ratings.evaluation import Held
from wgnn_jax.ratings.lists import FIRST, LAST, Lists, by_user_and_item, padded_rows, stable_order
from wgnn_jax.ratings.model import Scale
from wgnn_jax.ratings.sides import Given

SIDES = ("user", "item")


class Problem(NamedTuple):
    """Each pair once, sorted by user and then item. Tuples are for the users, then the items."""

    users: AnyArray
    items: AnyArray
    values: AnyArray
    shape: tuple[int, int]
    graphs: tuple[jraph.GraphsTuple | None, ...]
    attributes: tuple[ArrayLike | None, ...]
    feedback: str

    @classmethod
    def sorted(cls, users: AnyArray, items: AnyArray, values: AnyArray, *rest: object) -> "Problem":
        """From pairs in any order. `rest` are the other fields."""
        xp, order = namespace(users, items, values), by_user_and_item(users, items)
        columns = users.astype(np.int32), items.astype(np.int32), values
        return cls._make((*(xp.asarray(x)[order] for x in columns), *rest))

    def standardised(self) -> tuple[Scale, AnyArray]:
        scale = Scale.of(self.values, self.feedback == "counts")
        return scale, scale.standardised(self.values)


class Layout(NamedTuple):
    """Tuples are for the users, then the items."""

    lists: tuple[Lists, Lists]
    counts: tuple[AnyArray, AnyArray]  # [stages, rows]: of each row's pairs
    given: tuple[Given, ...]
    candidates: AnyArray  # [items]: True for those with a pair, an edge or an attribute

    @classmethod
    def of(cls, problem: Problem, z: AnyArray, held: Held) -> "Layout":
        """`z` holds the standardised ratings."""
        xp, (rows, columns) = namespace(problem[:3], held), map(padded_rows, problem.shape)
        users, items, z = map(xp.asarray, (problem.users, problem.items, z))
        if xp is np:
            stages: AnyArray = np.full(len(z), FIRST, np.int8)
            stages[held.places[held.real]] = LAST
        else:
            marks = jnp.where(held.real, LAST, FIRST).astype(np.int8)
            stages = jnp.full(len(z), FIRST, np.int8).at[held.places].max(marks)
        order = stable_order(items)
        lists = (
            Lists.of(users, rows, items, z, stages),
            Lists.of(items[order], columns, users[order], z[order], stages[order]),
        )
        of_users, of_items = (xp.stack([side.counts(FIRST), side.counts(LAST)]) for side in lists)
        given = tuple(map(Given.of, SIDES, problem.shape, problem.graphs, problem.attributes))
        return cls(lists, (of_users, of_items), given, (of_items[LAST] > 0) | given[1].known)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows of the users' tables and of the items', with their padding."""
        return self.lists[0].rows, self.lists[1].rows
