"""Writing a user's table again with only its holes changed, in its own format or in another."""

from pathlib import Path

import numpy as np
import pandas as pd

from wgnn_jax.io.formats.files import suffix_of
from wgnn_jax.io.holes import QUOTED
from wgnn_jax.io.output import FORMATS, TEXT_FORMATS, replacing, write_table
from wgnn_jax.io.reading import Fill, Fills
from wgnn_jax.io.tables import Table


def output_formats(source: Path) -> tuple[str, ...]:
    """The suffixes that a filled copy of `source` may have."""
    return tuple(filter(None, dict.fromkeys([*FORMATS, suffix_of(source), source.suffix.lower()])))


def find_fills(
    table: Table, holed: pd.DataFrame, filled: pd.DataFrame, as_text: bool = True
) -> Fills:
    """`holed` is some of the table's columns as they were read, and `filled` the same, filled.

    With `as_text`, each fill is also written as the file writes its column.
    """
    fills = {}
    for place, name in enumerate(table.columns):
        if name in filled:
            changed = (holed[name].isna() & filled[name].notna()).to_numpy(copy=True)
            changed[table.contents.locked.get(place, [])] = False
            if changed.any():
                values, write = filled[name][changed], table.styles[name].write
                texts = write(values) if write and as_text else []
                fills[place] = Fill(np.flatnonzero(changed), values, texts)
    return fills


def write_filled(path: Path, table: Table, filled: pd.DataFrame, fills: Fills) -> None:
    contents, suffix = table.contents, suffix_of(path)
    if contents.write_back is not None and (suffix in contents.suffixes or suffix not in FORMATS):
        with replacing(path) as draft:
            contents.write_back(draft, fills)
        return
    write_table(path, _whole(table, filled, fills, suffix in TEXT_FORMATS))


def write_draws(path: Path, table: Table, holed: pd.DataFrame, draws: list[pd.DataFrame]) -> None:
    """One long table, as R's `mice::as.mids` takes it: draw 0 is the table with its holes."""
    if taken := {".imp", ".id"}.intersection(table.columns):
        raise ValueError(
            f"{table.name} has a column {min(taken)!r}, which the draws need. Rename it."
        )
    parts = [
        _whole(table, x, find_fills(table, holed, x, as_text=False), as_typed=False)
        for x in (holed, *draws)
    ]
    long = pd.concat(parts, keys=range(len(parts)), names=[".imp", ".id"]).reset_index()
    write_table(path, long.assign(**{".id": long[".id"] + 1}))


def _whole(table: Table, filled: pd.DataFrame, fills: Fills, as_typed: bool) -> pd.DataFrame:
    """All the table's columns. Numbers and dates that came as text stay so if `as_typed`."""
    columns = {}
    for place, (name, cells) in enumerate(table.columns.items()):
        kind = table.styles[name].kind if name in filled else "categories"
        if isinstance(cells, pd.Series):
            columns[name] = filled[name].array if name in filled else cells.array
        elif kind != "categories" and not as_typed:
            columns[name] = filled[name].array
        else:
            texts = cells.to_pandas().replace(QUOTED).to_numpy(object, copy=True)
            if name in filled:
                texts[filled[name].isna().to_numpy()] = None
            if (fill := fills.get(place)) is not None:
                texts[fill.rows] = fill.texts if as_typed else list(map(str, fill.values))
            columns[name] = texts
    return pd.DataFrame(columns)
