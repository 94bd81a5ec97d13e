"""Padding a table to one of a few shapes, so that tables of about one size share their programs.

Each step pads what it hands to its program and cuts the result back, so a model holds no padding.
Padding changes no result beyond rounding: no random number depends on it, and no sum counts it.
"""

from typing import NamedTuple, Self

from wgnn_jax.arrays import LANES, AnyArray, namespace, round_size, round_up
from wgnn_jax.tables.host import fetched

# Tables of up to this many rows share one size, since their work hardly depends on it.
_FEWEST_ROWS = 1536
# A width is rounded to a multiple of the first, which most tables are within. Past the rows of the
# second, so much padding would cost more than compiling does; and past the third width, any would.
_WIDTH_STEP, _MANY_ROWS, _WIDEST = 32, 3072, 96


class Room(NamedTuple):
    """The shape that the programs see."""

    rows: int
    width: int

    @classmethod
    def of(cls, rows: int, width: int, traced: bool = False) -> Self:
        """A `traced` table is part of its caller's program, and gains nothing by padding."""
        if traced or width > _WIDEST:
            return cls(rows, width)
        columns = round_up(width, _WIDTH_STEP if rows <= _MANY_ROWS else LANES)
        return cls(round_size(max(rows, _FEWEST_ROWS)), columns)

    @property
    def block(self) -> int:
        """How many rows to guess at a time."""
        return min(512, 1 << self.rows.bit_length(), max(8, 2**16 // self.width))


def resized(x: AnyArray, *sizes: int, fill: float = 0) -> AnyArray:
    """`x` with its last axes cut to these `sizes`, or padded to them with `fill`."""
    shape = (*x.shape[: -len(sizes)], *sizes)
    x = fetched(x)[tuple(map(slice, shape))]
    padding = [(0, size - length) for size, length in zip(shape, x.shape, strict=True)]
    return x if shape == x.shape else namespace(x).pad(x, padding, constant_values=fill)
