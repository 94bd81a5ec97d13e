"""Reading and filling small files as the commands do, with no model in between."""

import pandas as pd

from wgnn_jax.io.fills import find_fills, write_filled
from wgnn_jax.io.reading import Reading
from wgnn_jax.io.tables import read_table
from wgnn_jax.io.values import attributes


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def listed(cells):
    return [None if pd.isna(cell) else cell for cell in cells.tolist()]


def read(path, **reading):
    """Each column as a list, with None in its holes."""
    frame = attributes(read_table(path, "input", Reading(**reading)))
    return {name: listed(cells) for name, cells in frame.items()}


def fill(path, output, values, **reading):
    """Write a copy of the file that has one of `values` in all the holes of each column."""
    table = read_table(path, "input", Reading(**reading))
    holed = attributes(table)
    filled = holed.fillna(values)
    write_filled(output, table, filled, find_fills(table, holed, filled))
    return output
