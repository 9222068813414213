"""Collects a result's batches in bounded memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa

from sqlrec.result import Result

_SPILL_ABOVE_BYTES = 256 * 2**20


def fetch(schema: pa.Schema, batches: Iterator[pa.RecordBatch], max_rows: int | None) -> Result:
    """With `max_rows`, stop reading as soon as there are more."""
    held, rows, size = [], 0, 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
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
