"""Collects the rows of a DuckDB query into a Result, in bounded memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import pyarrow as pa
from duckdb import DuckDBPyRelation

from sqlrec.result import Result
from sqlrec_runtime.spec.values.sql import distinct_names

_BATCH_ROWS = 65_536
_SPILL_ABOVE_BYTES = 256 * 2**20


def fetch(relation: DuckDBPyRelation, max_rows: int | None) -> Result:
    """With `max_rows`, stop reading as soon as there are more."""
    size = _BATCH_ROWS if max_rows is None else max_rows + 1
    with relation.to_arrow_reader(size) as reader:
        result = _collected(reader.schema, iter(reader), max_rows)
    table = result.arrow().rename_columns(distinct_names(result.columns))
    for index, kind in enumerate(relation.types):
        # Every sum of integers is a HUGEINT, which Arrow would make a decimal.
        if kind.id == "hugeint":
            with suppress(pa.ArrowInvalid):
                integers = table.column(index).cast(pa.int64())
                table = table.set_column(index, table.column_names[index], integers)
    return Result(table, truncated=result.truncated)


def _collected(
    schema: pa.Schema, batches: Iterator[pa.RecordBatch], max_rows: int | None
) -> Result:
    held = []
    rows = 0
    size = 0
    for batch in batches:
        held.append(batch)
        rows = rows + len(batch)
        size = size + batch.nbytes
        if max_rows is not None and rows > max_rows:
            return Result(pa.Table.from_batches(held, schema).slice(0, max_rows), truncated=True)
        if max_rows is None and size > _SPILL_ABOVE_BYTES:
            return Result(_mapped(schema, chain(held, batches)))
    return Result(pa.Table.from_batches(held, schema))


def _mapped(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()
