"""Collects the rows of a DuckDB query into a Result, in bounded memory."""

import mmap
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import pyarrow as pa
from duckdb import DuckDBPyRelation

from sqlrec.result import Result
from sqlrec_runtime.spec.values.sql import distinct_names, quote_name

_BATCH_ROWS = 65_536  # The rows that are fetched at a time
_SPILL_ABOVE_BYTES = 256 * 2**20  # A larger result goes into a temporary file.
# The type BIGNUM in a type's SQL. A struct's field of that name would have a space after it.
_BIGNUM = re.compile(r"\bBIGNUM(?=$|[,)\[])")


def fetch(relation: DuckDBPyRelation, max_rows: int | None) -> Result:
    """Runs a query and returns its rows. With `max_rows`, it stops as soon as there are more."""
    size = _BATCH_ROWS if max_rows is None else max_rows + 1
    with _with_bignums_as_text(relation).to_arrow_reader(size) as reader:
        result = _collected(reader.schema, iter(reader), max_rows)
    table = result.arrow().rename_columns(distinct_names(result.columns))
    for index, kind in enumerate(relation.types):
        name = table.column_names[index]
        # Every sum of integers is a HUGEINT, which Arrow would make a decimal.
        if kind.id == "hugeint":
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, name, table.column(index).cast(pa.int64()))
    return Result(table, truncated=result.truncated)


def _with_bignums_as_text(relation: DuckDBPyRelation) -> DuckDBPyRelation:
    """Casts BIGNUMs, also nested ones, to text. Arrow would give DuckDB's internal bytes."""
    types = [str(kind) for kind in relation.types]
    if not any(map(_BIGNUM.search, types)):
        return relation
    columns = []
    for position, (name, kind) in enumerate(zip(relation.columns, types, strict=True), 1):
        value = f"#{position}"
        if _BIGNUM.search(kind):
            value = f"CAST({value} AS {_BIGNUM.sub('VARCHAR', kind)})"
        columns.append(f"{value} AS {quote_name(name)}")
    return relation.project(", ".join(columns))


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
