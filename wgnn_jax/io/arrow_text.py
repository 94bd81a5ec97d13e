"""Shortcuts on a column of Arrow text, which spare most columns a copy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A column's style is judged on this many of its cells.
_SAMPLED_CELLS = 200


def first_values(texts: pa.Array) -> list[str]:
    """The first cells that are not null."""
    top = texts[: 4 * _SAMPLED_CELLS].drop_null()
    values = top if len(top) >= _SAMPLED_CELLS else texts.drop_null()
    return values[:_SAMPLED_CELLS].to_pylist()


def with_nulls(texts: pa.Array, nulls: np.ndarray) -> pa.Array:
    """`texts`, which has no null yet, with one wherever `nulls` is True."""
    valid = np.packbits(np.pad(~nulls, (texts.offset, 0)), bitorder="little")
    buffers = [pa.py_buffer(valid), *texts.buffers()[1:]]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def starts_and_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, and the last one ends, in the bytes of them all; and those bytes."""
    _, offsets, content = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return starts, np.frombuffer(content or b"", np.uint8)[: starts[-1]]


def trimmed(texts: pa.Array) -> pa.Array:
    """Less the spaces around each cell."""
    # As signed numbers, the bytes of every kind of space are at most that of the plain one.
    lowest = starts_and_bytes(texts)[1].view(np.int8).min(initial=127)
    return pc.utf8_trim_whitespace(texts) if lowest <= ord(" ") else texts
