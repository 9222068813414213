"""Collects the rows of a DuckDB query into a Result, in bounded memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain

import pyarrow as pa
from duckdb import DuckDBPyRelation

from sqlrec.result import Result
from sqlrec_runtime.spec.values.sql import distinct_names

_BATCH_ROWS = 65_536  # The rows that are fetched at a time
_SPILL_ABOVE_BYTES = 256 * 2**20  # A larger result goes into a temporary file.
_BIGNUM_HEADER_BYTES = 3
_BIGNUM_POSITIVE_BIT = 0x80  # In the header's first byte


def fetch(relation: DuckDBPyRelation, max_rows: int | None) -> Result:
    """Runs a query and returns its rows. With `max_rows`, it stops as soon as there are more."""
    size = _BATCH_ROWS if max_rows is None else max_rows + 1
    with relation.to_arrow_reader(size) as reader:
        result = _collected(reader.schema, iter(reader), max_rows)
    table = result.arrow().rename_columns(distinct_names(result.columns))
    for index, kind in enumerate(relation.types):
        name = table.column_names[index]
        # Every sum of integers is a HUGEINT, which Arrow would make a decimal.
        if kind.id == "hugeint":
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, name, table.column(index).cast(pa.int64()))
        elif kind.id == "bignum":
            table = table.set_column(index, name, _bignum_digits(table.column(index)))
    return Result(table, truncated=result.truncated)


def _bignum_digits(column: pa.ChunkedArray) -> pa.Array:
    """Returns BIGNUMs as text. Arrow has no such type, so they arrive as DuckDB's internal bytes."""
    texts = [None if data is None else _bignum_text(data) for data in column.to_pylist()]
    return pa.array(texts, pa.string())


def _bignum_text(data: bytes) -> str:
    """Decodes one BIGNUM: a header, then the magnitude. A negative number has all bits inverted."""
    is_negative = not data[0] & _BIGNUM_POSITIVE_BIT
    magnitude = data[_BIGNUM_HEADER_BYTES:]
    if is_negative:
        magnitude = bytes(byte ^ 0xFF for byte in magnitude)
    number = int.from_bytes(magnitude, "big")
    # Python refuses to print an int of thousands of digits, but prints a Decimal.
    return str(Decimal(-number if is_negative else number))


def _collected(
    schema: pa.Schema, batches: Iterator[pa.RecordBatch], max_rows: int | None
) -> Result:
    """Gathers batches in memory, or in a temporary file once they take too much memory."""
    held = []
    held_rows = 0
    held_bytes = 0
    for batch in batches:
        held.append(batch)
        held_rows += len(batch)
        held_bytes += batch.nbytes
        if max_rows is not None and held_rows > max_rows:
            return Result(pa.Table.from_batches(held, schema).slice(0, max_rows), truncated=True)
        if max_rows is None and held_bytes > _SPILL_ABOVE_BYTES:
            return Result(_mapped(schema, chain(held, batches)))
    return Result(pa.Table.from_batches(held, schema))


def _mapped(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Writes the batches to a temporary file, and returns a table that is memory-mapped from it."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        mapping = mmap.mmap(file.fileno(), length=0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()
