"""The rows that each training step takes, and the cells of them that it hides.

They are drawn before the training, whose program then needs no random numbers: those would be a
fifth of its kernels.
"""

from typing import NamedTuple

import numpy as np

from wgnn_jax.arrays import AnyArray, namespace
from wgnn_jax.tables.hiding import hide_in_patterns
from wgnn_jax.tables.padding import resized
from wgnn_jax.tables.randomness import Key, split, uniform

_HIDDEN_SHARE = 0.25  # Of a minibatch's cells, which the network then learns to restore.
# The ways to hide a row's cells, or fewer if they would have more than this many cells.
_MASKS, _MOST_CELLS = 2**14, 2**23


class Minibatches(NamedTuple):
    rows: AnyArray  # [steps, batch]: positions in the table
    picks: AnyArray  # [steps, batch]: for each of those, a position among the masks
    masks: AnyArray  # [masks, width]: True for the cells to hide

    def padded(self, steps: int, width: int) -> "Minibatches":
        rows, picks = (resized(x, steps, x.shape[1]) for x in (self.rows, self.picks))
        return Minibatches(rows, picks, resized(self.masks, width))


def draw_minibatches(
    key: Key, x: AnyArray, owner: np.ndarray, steps: int, batch: int
) -> Minibatches:
    """Where columns of `x` go missing together, half of the masks hide them as its holes fall.

    The encoded columns of one `owner` are hidden together.
    """
    xp, keys, count = namespace(key, x), split(key, 4), min(_MASKS, _MOST_CELLS // len(owner))

    def positions(key: Key, shape: tuple[int, ...], among: int) -> AnyArray:
        return xp.minimum((uniform(key, shape) * among).astype(np.int32), among - 1)

    holes = xp.isnan(x[:, np.unique(owner, return_index=True)[1]])
    examples = hide_in_patterns(keys[0], holes, 1.0)
    mask_key, example_key = split(keys[1], 2)
    masks = xp.where(
        examples.patterned[None] & (np.arange(count) % 2 == 0)[:, None],
        xp.asarray(examples.cells)[positions(example_key, (count,), len(x))],
        uniform(mask_key, (count, holes.shape[1])) < _HIDDEN_SHARE,
    )
    rows, picks = (
        positions(keys[2], (steps, batch), len(x)),
        positions(keys[3], (steps, batch), count),
    )
    return Minibatches(rows, picks, masks[:, owner])
