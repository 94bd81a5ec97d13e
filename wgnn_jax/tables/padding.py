"""Padding a table to one of a few shapes, so that tables of about one size share their programs.

Each step pads what it hands to its program and cuts the result back, so a model holds no padding.
Padding changes no result beyond rounding: no random number depends on it, and no sum counts it.
"""

from typing import NamedTuple, Self

from wgnn_jax.arrays import LANES, AnyArray, namespace, round_size, round_up
from wgnn_jax.tables.host import fetched

# Tables of up to this many rows share one size, since their work hardly depends on it.
_FEWEST_ROWS = 1536
# Past this many rows, doubling the width would cost more than compiling does.
_MANY_ROWS = 3072
# Past this width, so would any padding.
_WIDEST = 96


class Room(NamedTuple):
    """The shape that the programs see."""

    rows: int
    width: int

    @classmethod
    def of(cls, rows: int, width: int, traced: bool = False) -> Self:
        """A `traced` table is part of its caller's program, and gains nothing by padding."""
        if traced or width > _WIDEST:
            return cls(rows, width)
        columns = round_size(width) if rows <= _MANY_ROWS else round_up(width, LANES)
        return cls(round_size(max(rows, _FEWEST_ROWS)), columns)

    @property
    def block(self) -> int:
        """How many rows to guess at a time."""
        return min(512, 1 << self.rows.bit_length(), max(8, 2**16 // self.width))


def resized(x: AnyArray, *sizes: int, fill: float = 0) -> AnyArray:
    """`x` with its last axes cut to these `sizes`, or padded to them with `fill`."""
    x = fetched(x)[..., *map(slice, sizes)]
    shape = (*x.shape[: -len(sizes)], *sizes)
    padding = [(0, size - length) for size, length in zip(shape, x.shape, strict=True)]
    return x if shape == x.shape else namespace(x).pad(x, padding, constant_values=fill)
