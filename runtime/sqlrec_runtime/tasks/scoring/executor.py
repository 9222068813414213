"""What runs on Spark's executors, inside mapInArrow. It needs nothing of Spark but Arrow's batches."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, Protocol

import pyarrow as pa

from sqlrec_runtime import __version__
from sqlrec_runtime.data.values import is_list, plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import listening
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.spec import events
from sqlrec_runtime.tasks.scoring.scoring_pool import Scoring

MESSAGE_MARK = "sqlrec says "  # Before the JSON of an error's message
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_binary(): pa.binary(),
}
_AS_THEY_ARE = (
    pa.types.is_boolean,
    pa.types.is_signed_integer,
    pa.types.is_floating,
    pa.types.is_decimal128,
    pa.types.is_binary,
    pa.types.is_date32,
    pa.types.is_struct,
    pa.types.is_map,
)


class AddsColumns(Scoring, Protocol):
    added: pa.Schema
    rows_at_a_time: int

    def extended(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Some of the rows, perhaps repeated, and the added columns beside them."""


class Order(NamedTuple):
    """What the executors are to score with. It travels as Spark's functions do, and is never stored."""

    version: str
    statement: str  # An id, so that no later one is given this one's model
    load: bytes  # Pickled apart, since another version might not even unpickle it
    columns: tuple[str, ...]  # Spark is given them by number, since a name may hold any character.


def describe(order: Order, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One value: the added columns' schema. A fault in the model shows here, before the query runs."""
    with _explained():
        schema = _for_spark(_loaded(order)[0].added)
    yield pa.record_batch({"answer": [schema.serialize().to_pybytes()]})


def score(order: Order, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows with the added columns, and one more column, which is NULL in all of them.

    A last row has the task's findings in that column, and nothing in the others.
    """
    with _explained():
        task = _loaded(order)[0]
        types = []
        task.findings()  # Those of a task that was cancelled
        for rows in _gathered(batches, task.rows_at_a_time):
            types = [*rows.schema.types, *_for_spark(task.added).types]
            for own, added in task.extended(rows.rename_columns(order.columns)):
                columns = [*own.columns, *_converted(added), pa.nulls(len(own), pa.string())]
                yield from _numbered(columns).to_batches()
        if types:
            last = [*(pa.nulls(1, kind) for kind in types), pa.array([task.findings().to_json()])]
            yield from _numbered(last).to_batches()


def report(order: Order, found: str, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The notices for all tasks' findings. Only the model can word them."""
    with _explained():
        task, heard = _loaded(order)
        heard = list(heard)
        with listening(heard.append):
            task.report(Findings.from_json(found))
    notices = [events.to_json(each).encode() for each in heard if isinstance(each, events.Notice)]
    yield pa.record_batch({"answer": pa.array(notices, pa.binary())})


@lru_cache(1)  # Spark keeps a Python worker from one task to the next.
def _loaded(order: Order) -> tuple[AddsColumns, list[events.Update]]:
    if order.version != __version__:
        raise Error(
            f"Spark's executors have sqlrec {__version__}, and this is {order.version}. "
            "Install the same version on both."
        )
    load: Callable[[], AddsColumns] = pickle.loads(order.load)
    heard: list[events.Update] = []
    with listening(heard.append):
        return load(), heard


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise RuntimeError(MESSAGE_MARK + json.dumps(str(error))) from None


def _gathered(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= size:
            yield pa.Table.from_batches(held).combine_chunks()
            held = []
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _numbered(columns: list[pa.Array]) -> pa.Table:
    return pa.table(columns, [f"c{number}" for number in range(len(columns))]).combine_chunks()


def _converted(added: pa.Table) -> list[pa.Array]:
    pairs = zip(added.columns, _for_spark(added.schema).types, strict=True)
    return [plain(column).cast(kind, safe=False) for column, kind in pairs]


def _for_spark(schema: pa.Schema) -> pa.Schema:
    """A model that was trained elsewhere may have ids of a type that Spark lacks."""

    def nearest(kind: pa.DataType) -> pa.DataType:
        if is_list(kind):
            return pa.list_(nearest(kind.value_type))
        if pa.types.is_dictionary(kind):
            return nearest(kind.value_type)
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        if pa.types.is_fixed_size_binary(kind):
            return pa.binary()
        return _WIDER.get(kind, kind if any(test(kind) for test in _AS_THEY_ARE) else pa.string())

    return pa.schema((field.name, nearest(field.type)) for field in schema)
