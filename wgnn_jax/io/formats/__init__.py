"""Each file format: how its table is read, and how a copy is written with some holes filled."""

import os
from pathlib import Path

from wgnn_jax.io.formats.files import suffix_of
from wgnn_jax.io.formats.typed import of_frame, read_parquet, read_stata
from wgnn_jax.io.reading import Contents, Expected, Reading, Source

GRAPH_SUFFIXES = (".graphml", ".gml", ".gexf", ".json", ".mtx")


def read_contents(source: Source, reading: Reading, expected: Expected) -> Contents:
    """By the file's suffix. Any other file, a pipe too, is text with separators."""
    if not isinstance(source, str | os.PathLike):
        return of_frame(source)
    path = Path(source)
    suffix = suffix_of(path)
    # Each format's libraries are imported only for a file that needs them.
    if suffix in (".xlsx", ".xlsm"):
        from wgnn_jax.io.formats.workbook import read_workbook

        return read_workbook(path, reading, expected)
    if reading.sheet is not None:
        raise ValueError(f"--{reading.prefix}sheet is for a workbook, and {path} is not one.")
    if suffix in (".parquet", ".pq", ".dta"):
        return (read_stata if suffix == ".dta" else read_parquet)(path)
    if suffix == ".arff":
        from wgnn_jax.io.formats.arff import read_arff

        return read_arff(path)
    if suffix in GRAPH_SUFFIXES:
        from wgnn_jax.io.formats.graphs import read_graph_format

        return read_graph_format(path, expected)
    from wgnn_jax.io.formats.delimited import read_delimited

    return read_delimited(path, reading, expected)
