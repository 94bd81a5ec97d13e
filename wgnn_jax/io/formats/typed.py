"""Tables whose columns have types of their own: DataFrames, Parquet files and Stata files."""

import dataclasses
import io
import struct
from collections.abc import Hashable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from wgnn_jax.io.formats.files import read_bytes, suffix_of
from wgnn_jax.io.reading import Contents, Fills


def of_frame(frame: pd.DataFrame, format: str = "DataFrame") -> Contents:
    """An index that holds more than row numbers becomes the first columns."""
    rows = np.arange(1, len(frame) + 1) if format != "DataFrame" else frame.index.to_numpy()
    names, columns = list(frame.columns), [cells for _, cells in frame.items()]
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level in reversed(range(frame.index.nlevels)):
            if (name := frame.index.names[level] or "") not in names:
                names.insert(0, name)
                columns.insert(0, frame.index.get_level_values(level).to_series())
    columns = [cells.reset_index(drop=True) for cells in columns]
    index = names[: len(names) - frame.shape[1]] if format == "DataFrame" else []
    return Contents(names=names, columns=columns, rows=rows, index=index, facts={"format": format})


def read_parquet(path: Path) -> Contents:
    content = read_bytes(path)
    try:
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is cut off, or is not a Parquet file.") from error
    contents = of_frame(frame.rename(columns=str), "Parquet")
    write_back = partial(_write_parquet, content, contents.names)
    return dataclasses.replace(
        contents, write_back=write_back, suffixes=(".parquet", suffix_of(path))
    )


def _write_parquet(content: bytes, names: list[Hashable], path: Path, fills: Fills) -> None:
    """Through Arrow, so that the index, every type and the metadata stay."""
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(pa.BufferReader(content))
    for place, fill in fills.items():
        field = table.schema.field(index := table.column_names.index(names[place]))
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        values = pa.array(fill.values.astype(object).tolist()).cast(kind, safe=False)
        cells = pa.concat_arrays([*table[index].cast(kind).chunks, values])
        order = np.arange(len(table))
        order[fill.rows] = len(table) + np.arange(len(values))
        cells = cells.take(order)
        if pa.types.is_dictionary(field.type):  # Its categories keep their order, used or not.
            known = table[index].combine_chunks().dictionary
            known = pa.concat_arrays([known, values]).unique()
            codes = pa.compute.index_in(cells, known).cast(field.type.index_type)
            cells = pa.DictionaryArray.from_arrays(codes, known, ordered=field.type.ordered)
        table = table.set_column(index, field, cells)
    pyarrow.parquet.write_table(table, path)


def read_stata(path: Path) -> Contents:
    content = read_bytes(path)
    try:
        frame = pd.read_stata(io.BytesIO(content))
    except (ValueError, struct.error) as error:
        raise ValueError(
            f"{path} is cut off, or is not a Stata file that pandas reads: {error}"
        ) from error
    contents = of_frame(frame.mask(frame.isin([""])), "Stata")  # Stata's hole in text is "".
    return dataclasses.replace(
        contents, write_back=partial(_write_stata, content, frame), suffixes=(".dta",)
    )


def _write_stata(content: bytes, labelled: pd.DataFrame, path: Path, fills: Fills) -> None:
    """A column with value labels keeps the codes behind them."""
    with pd.read_stata(io.BytesIO(content), convert_categoricals=False, iterator=True) as reader:
        frame, titles, title = reader.read(), reader.variable_labels(), reader.data_label
    codes = {
        name: dict(zip(cells.dropna(), frame[name].dropna(), strict=True))
        for name, cells in labelled.select_dtypes("category").items()
    }
    for place, fill in fills.items():
        name = frame.columns[place]
        values = fill.values.astype(object).map(codes[name]) if name in codes else fill.values
        frame.iloc[fill.rows, place] = values.astype(frame[name].dtype).to_numpy()
    labels = {
        name: {int(code): label for label, code in pairs.items() if isinstance(label, str)}
        for name, pairs in codes.items()
    }
    days = {
        name: "td"
        for name, x in frame.select_dtypes("datetime").items()
        if x.equals(x.dt.normalize())
    }
    frame.to_stata(
        path,
        convert_dates=days,
        write_index=False,
        data_label=title,
        variable_labels=titles,
        value_labels=labels,
        version=118,
    )
