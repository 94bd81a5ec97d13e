"""Other libraries' frames, such as those of Polars and PyArrow, as pandas' and back."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def to_pandas(data: Any) -> Any:
    """Another library's frame or series as pandas'. Anything else is returned as it is.

    Integers and booleans with holes get pandas' nullable dtypes, and so keep their exact values.
    """
    other = _wrapped(data)
    if other is None:
        return data
    if isinstance(other, nw.Series):
        return _series(other)
    return pd.DataFrame({name: _series(other[name]) for name in other.columns})


def like(original: Any, table: Any) -> Any:
    """`table`, which has some or all columns of the frame `original`, as that kind of frame.

    The columns keep their types, and those whose cells have not changed are the original's own.
    If `original` is pandas' or is not a frame, `table` is returned as it is.
    """
    frame = _wrapped(original)
    if frame is None:
        return table
    frame = frame[:, list(table.columns)]
    changed = [name for name in frame.columns if not table[name].equals(_series(frame[name]))]
    if not changed:
        return frame.to_native()
    is_arrow = frame.implementation.is_pyarrow()
    columns = (frame if is_arrow else frame[:, changed]).to_arrow()
    for name in changed:
        place, field = columns.schema.get_field_index(name), columns.field(name)
        cells = _cast(table[name], field.type)
        columns = columns.set_column(place, field.with_type(cells.type), cells)
    if is_arrow:  # Narwhals would drop the fields' metadata.
        return columns
    written = nw.from_arrow(columns, backend=frame.implementation)
    return frame.with_columns(written[name] for name in changed).to_native()


def _wrapped(data: Any) -> Any:
    """Narwhals' view of another library's frame or series, or None for anything else."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return None
    other = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(other, nw.LazyFrame):
        raise TypeError(f"A {type(data).__name__} is a query. Collect its rows into a frame first.")
    return other if isinstance(other, nw.DataFrame | nw.Series) else None


def _series(cells: nw.Series) -> pd.Series:
    if cells.null_count() and (cells.dtype.is_integer() or cells.dtype == nw.Boolean):
        dtype = "boolean" if cells.dtype == nw.Boolean else str(cells.dtype)
        exact = pd.arrays.ArrowExtensionArray(cells.to_arrow())
        return pd.Series(exact, name=cells.name).astype(dtype)
    if cells.implementation.is_pyarrow():
        # Narwhals goes through NumPy, which drops time zones and turns holes into categories.
        array = cells.to_native()
        if pa.types.is_dictionary(kind := array.type):  # Older PyArrow converts only signed codes.
            array = array.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
        return array.to_pandas(date_as_object=False).rename(cells.name)
    return cells.to_pandas()


def _cast(cells: pd.Series, wanted: pa.DataType) -> pa.Array:
    """A column that had only holes had no type, and takes that of its fills."""
    array = pa.array(cells, from_pandas=True)
    if pa.types.is_null(wanted):
        return array
    if pa.types.is_decimal(wanted):
        array = pc.round(array, wanted.scale)
    return array.cast(wanted, safe=False)
