"""Runs TO PREDICT and TO RECOMMEND on Spark's executors.

The driver passes `describe`, `score` and `report` to mapInArrow, in that order. They need nothing
of Spark but its Arrow batches. *Findings* are the counts, such as of unknown ids, from which the
user's warnings are made at the end.
"""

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

# Precedes the JSON of an error's message, so that the driver can find it in Spark's traceback
MESSAGE_MARK = "sqlrec says "
# For Arrow types that Spark lacks: the nearest that it has
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_binary(): pa.binary(),
}
# These Arrow types reach Spark as they are. One that has no counterpart there becomes text.
_SPARK_TYPE_TESTS = (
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
    """A loaded model that adds columns to rows. `added` is their schema."""

    added: pa.Schema
    rows_at_a_time: int

    def extended(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yields some of the rows, perhaps repeated, with the added columns that line up with them."""


class Order(NamedTuple):
    """Tells the executors what to score with. It travels with Spark's functions, and is never stored."""

    version: str  # The driver's version of sqlrec
    statement: str  # A unique id, so that a later statement does not get this one's cached model
    # A pickled function that loads the model. It stays pickled until the versions are compared,
    # since another version might fail to unpickle it.
    load: bytes
    # The columns' real names. Spark gets numbered ones, since a name may hold any character.
    columns: tuple[str, ...]


def describe(order: Order, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields one value: the serialized schema of the added columns.

    This loads the model, so a fault in it shows before the query runs.
    """
    with _marking_errors():
        schema = _for_spark(_loaded(order)[0].added)
    yield pa.record_batch({"answer": [schema.serialize().to_pybytes()]})


def score(order: Order, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields the rows with the added columns, and a last column for the findings.

    That column is NULL except in one extra row at the end, which has this task's findings as JSON
    and NULL in all other columns.
    """
    with _marking_errors():
        model = _loaded(order)[0]
        types = []
        model.findings()  # Discards any that a cancelled task has left.
        for rows in _rebatched(batches, model.rows_at_a_time):
            types = [*rows.schema.types, *_for_spark(model.added).types]
            for input_rows, added in model.extended(rows.rename_columns(order.columns)):
                columns = [
                    *input_rows.columns,
                    *_converted(added),
                    pa.nulls(len(input_rows), pa.string()),
                ]
                yield from _numbered(columns).to_batches()
        if types:
            last = [*(pa.nulls(1, kind) for kind in types), pa.array([model.findings().to_json()])]
            yield from _numbered(last).to_batches()


def report(
    order: Order, findings_json: str, _: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yields the notices for the merged findings of all tasks. Wording them needs the model."""
    with _marking_errors():
        model, updates = _loaded(order)
        updates = list(updates)
        with listening(updates.append):
            model.report(Findings.from_json(findings_json))
    notices = [events.to_json(each).encode() for each in updates if isinstance(each, events.Notice)]
    yield pa.record_batch({"answer": pa.array(notices, pa.binary())})


@lru_cache(maxsize=1)  # Spark keeps a Python worker from one task to the next.
def _loaded(order: Order) -> tuple[AddsColumns, list[events.Update]]:
    """Loads the model, and returns it with the updates that loading emitted."""
    if order.version != __version__:
        raise Error(
            f"Spark's executors have sqlrec {__version__}, and this is {order.version}. "
            "Install the same version on both."
        )
    load: Callable[[], AddsColumns] = pickle.loads(order.load)
    updates: list[events.Update] = []
    with listening(updates.append):
        return load(), updates


@contextmanager
def _marking_errors() -> Iterator[None]:
    """Turns a user's Error into one whose message the driver can find by MESSAGE_MARK."""
    try:
        yield
    except Error as error:
        raise RuntimeError(MESSAGE_MARK + json.dumps(str(error))) from None


def _rebatched(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Joins batches into tables of at least `size` rows. The last table may be smaller."""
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
    """The schema in types that Spark has. A model that was trained elsewhere may use others."""

    def nearest(kind: pa.DataType) -> pa.DataType:
        if is_list(kind):
            return pa.list_(nearest(kind.value_type))
        if pa.types.is_dictionary(kind):
            return nearest(kind.value_type)
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        if pa.types.is_fixed_size_binary(kind):
            return pa.binary()
        if kind in _WIDER:
            return _WIDER[kind]
        return kind if any(test(kind) for test in _SPARK_TYPE_TESTS) else pa.string()

    return pa.schema((field.name, nearest(field.type)) for field in schema)
