"""Reads a stage, which is a query's result stored as one or more Parquet files (its parts)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.stage import Part, let_duckdb_read, parts_of, schema_of, source_of
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.values.names import ColumnNames

if TYPE_CHECKING:
    import duckdb

_BATCH_BYTES = 64 * 2**20  # A batch of rows aims at this size in memory.
_MAX_BATCH_ROWS = 131_072


class Dataset:
    """The rows of all parts of a stage, in order. `title` names the rows in error messages.

    A Dataset holds no open file, so it can be sent to another process.
    """

    def __init__(self, path: Path, title: str = "The query") -> None:
        with _reading(path):
            self.parts = parts_of(path)
            self.schema = schema_of(path)
        self.path = path
        self.title = title
        self.rows = sum(part.rows for part in self.parts)
        self.columns = ColumnNames(self.schema.names)
        self._groups: list[int] | None = None  # The row groups to read, or None for all

    def batches(self, columns: Iterable[str]) -> Iterator[dict[str, pa.Array]]:
        """Yields the named columns in batches of bounded size, under the names that were asked for.

        Text columns may come dictionary-encoded.
        """
        names = self.columns.bind_all(columns, self.title)
        stored = list(dict.fromkeys(names.values()))
        for part in self.parts:
            with _opened(part) as (source, metadata):
                coded = _dictionary_coded(metadata)
                file = pq.ParquetFile(
                    source, metadata=metadata, pre_buffer=False, read_dictionary=coded
                )
                size = _batch_rows(metadata)
                # Each row group has its own dictionaries, so a batch cannot span two groups.
                for group in self._groups_in(metadata):
                    for batch in file.iter_batches(size, [group], stored):
                        yield {
                            name: self._typed(batch.column(stored_name), stored_name)
                            for name, stored_name in names.items()
                        }

    def table(self, columns: Iterable[str] | None = None) -> pa.Table:
        """Reads all rows at once. Names among `columns` that the stage lacks are skipped."""
        names = self.columns.names
        if columns is not None:
            names = list(filter(None, map(self.columns.find, columns)))
        names = list(dict.fromkeys(names))
        tables = []
        schema = pa.schema(self.schema.field(name) for name in names)
        for part in self.parts:
            with _opened(part) as (source, metadata):
                file = pq.ParquetFile(source, metadata=metadata, pre_buffer=False)
                table = file.read_row_groups(self._groups_in(metadata), names)
                tables.append(table if table.schema == schema else table.cast(schema, safe=False))
        return pa.concat_tables(tables)

    def take(self, columns: list[str], rows: np.ndarray) -> pa.Table:
        """Reads the named columns of some rows, whose numbers must be in ascending order.

        Only one batch of the other rows is in memory at a time.
        """
        tables = []
        start = 0
        for batch in self.batches(columns):
            end = start + len(batch[columns[0]])
            first, last = np.searchsorted(rows, [start, end])
            in_batch = rows[first:last] - start
            taken = {name: plain(array.take(in_batch)) for name, array in batch.items()}
            tables.append(pa.table(taken))
            start = end
        return pa.concat_tables(tables)

    def pieces(self) -> Iterator["Dataset"]:
        """Yields a Dataset for each row group, and an empty one for each part that has no group."""
        for part in self.parts:
            with _opened(part) as (_, metadata):
                sizes = {n: metadata.row_group(n).num_rows for n in self._groups_in(metadata)}
            for group, rows in sizes.items() or [(0, 0)]:
                piece = copy(self)
                piece.parts = [part]
                piece.rows = rows
                piece._groups = [group] if sizes else []
                yield piece

    def source(self, connection: "duckdb.DuckDBPyConnection") -> str:
        """The SQL by which this connection reads all the parts."""
        let_duckdb_read(connection, self.parts)
        return source_of(self.parts)

    def _groups_in(self, metadata: pq.FileMetaData) -> list[int]:
        return list(range(metadata.num_row_groups)) if self._groups is None else self._groups

    def _typed(self, array: pa.Array, name: str) -> pa.Array:
        """Casts a column to the stage's type, since another writer may use one like large_string."""
        declared_type = self.schema.field(name).type
        value_type = array.type.value_type if isinstance(array, pa.DictionaryArray) else None
        return (
            array
            if declared_type in (array.type, value_type)
            else array.cast(declared_type, safe=False)
        )


@contextmanager
def _reading(location: object) -> Iterator[None]:
    """Turns a failure to read into an Error that names the location."""
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise Error(f"Cannot read {location} as Parquet: {error}") from None


@contextmanager
def _opened(part: Part) -> Iterator[tuple[pa.NativeFile | BinaryIO, pq.FileMetaData]]:
    with _reading(part.location), part.open() as source:
        yield source, pq.read_metadata(source)


def _batch_rows(metadata: pq.FileMetaData) -> int:
    """How many rows make a batch of about _BATCH_BYTES."""
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    # Encoded pages can be far smaller than their values in memory, so a value counts as 12 bytes
    # or more.
    row_bytes = max(size / max(metadata.num_rows, 1), 12 * metadata.num_columns)
    return int(min(_MAX_BATCH_ROWS, max(256, _BATCH_BYTES / row_bytes)))


def _dictionary_coded(metadata: pq.FileMetaData) -> list[str]:
    """Text columns that the file already holds as distinct values and indexes."""
    if not metadata.num_row_groups:
        return []
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.has_dictionary_page
        and chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
    ]
