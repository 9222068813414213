"""Streams a driver's rows into a stage, in bounded memory and without changing a value.

A stage is the Parquet file, or the folder of Parquet parts, from which a worker reads a query's
rows. Parquet needs each column's type before the first row. If the driver cannot give a type, the
rows wait in a temporary file until all their values have been seen.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Protocol
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqlrec.database.base import Row, Stage
from sqlrec.database.stage_place import writing_parts
from sqlrec_runtime.data.parts import is_in_parts
from sqlrec_runtime.data.stage import schema_of
from sqlrec_runtime.spec.values.sql import distinct_names, quiet_duckdb, quote_name

BATCH_CELLS = 400_000  # Rows times columns in one Arrow batch
# A batch of Python objects has BATCH_CELLS divided by this, since they take far more room.
_PYTHON_OVERHEAD = 4
# Decimals whose digits are not declared arrive as text of this type, which no other column has.
DECIMAL_TEXT = pa.large_string()
# A Parquet row group ends at whichever of these limits it reaches first.
_GROUP_BYTES = 32 * 2**20
_GROUP_ROWS = 131_072
# Splits a decimal's text at its point, and drops its sign and leading zeros
_DECIMAL = r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$"
MAX_DECIMAL_DIGITS = 38  # The widest decimal that both Arrow's decimal128 and DuckDB hold
_MAX_EXACT_INTEGER = 2**53  # A float64 holds every integer up to this one.


@dataclass(frozen=True)
class Column:
    """A column of a driver's result."""

    name: str
    type: pa.DataType | None = None  # With None, the type is found from all of the column's values.
    native: str | None = None  # The type as the database would declare it
    # The DuckDB type that a model should see, provided that every value can be cast to it
    stands_for: str | None = None


class Cursor(Protocol):
    def fetchmany(self, size: int, /) -> Sequence[Sequence[object]]:
        """Returns up to `size` more rows, and none once all have been read."""


Batches = Iterable[Sequence[pa.Array]]  # Each batch has one array for each column.


def write_stage(path: Path, columns: list[Column], batches: Batches) -> Stage:
    """Writes the batches into a stage at `path`. Repeated column names are made distinct."""
    names = distinct_names([column.name for column in columns])
    if all(column.type is not None and column.type != DECIMAL_TEXT for column in columns):
        _write(
            path, pa.schema(zip(names, (column.type for column in columns), strict=True)), batches
        )
    else:
        _write_spooled(path, names, columns, batches)
    by_name = dict(zip(names, columns, strict=True))
    schema = schema_of(path)
    types = {name: column.stands_for for name, column in by_name.items() if column.stands_for}
    # Decimals with too many digits stay text in a result, and a model reads them as floats.
    types |= {field.name: "DOUBLE" for field in schema if field.type == DECIMAL_TEXT}
    native = {name: column.native for name, column in by_name.items() if column.native}
    stage = Stage.of(path)
    return replace(stage, types=_castable_types(stage, types), native=native)


def batch_rows(columns: list[Column], max_rows: int | None) -> int:
    """Returns how many rows to fetch at a time. One more than `max_rows` shows if there are more."""
    if max_rows is not None:
        return max_rows + 1
    return max(1, BATCH_CELLS // _PYTHON_OVERHEAD // max(len(columns), 1))


def python_batches(
    cursor: Cursor,
    columns: list[Column],
    max_rows: int | None,
    parse: Callable[[Row, Column], pa.Array] = lambda values, _: array_of(values),
) -> Iterator[list[pa.Array]]:
    """Yields a DB-API cursor's rows in batches. `parse` makes an array of one column's values."""
    while rows := cursor.fetchmany(batch_rows(columns, max_rows)):
        yield list(map(parse, zip(*rows, strict=True), columns))
        if max_rows is not None:
            return


def array_of(values: Sequence[object]) -> pa.Array:
    """Returns Python values as an array of their common type, or as text if they have none."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds.isdisjoint({Decimal, dict, UUID}) and (len(kinds) <= 1 or kinds == {int, float}):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(values)
    texts = [None if value is None else _text(value) for value in values]
    return pa.array(texts, DECIMAL_TEXT if kinds <= {Decimal, int, float} else pa.string())


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.hex()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def write_batches(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], store_schema: bool
) -> None:
    """Writes batches to one Parquet file, or to one part for each row group if `path` is in parts.

    A stage is read a few times and then removed, so it is written for speed, not size. Text is
    stored as a dictionary however many values it has, since the feature encoder works on that form.
    `store_schema` says whether Arrow's own schema is saved in the file beside Parquet's.
    """
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    open_writer = partial(
        pq.ParquetWriter,
        schema=schema,
        compression="none",
        use_dictionary=texts,
        dictionary_pagesize_limit=_GROUP_BYTES,
        # With these ranges, DuckDB skips what a filter rules out.
        write_statistics=[name for name in schema.names if name not in texts],
        store_schema=store_schema,
    )
    with (
        ExitStack() as files,
        writing_parts(path) as new_part,
        ThreadPoolExecutor(max_workers=1) as pool,
    ):
        single_file = None if is_in_parts(path) else files.enter_context(open_writer(path))

        def write(number: int, group: pa.Table) -> None:
            if single_file is not None:
                single_file.write_table(group, len(group))
                return
            with new_part(number) as draft, open_writer(draft) as writer:
                writer.write_table(group, max(len(group), 1))

        # One thread writes a group while the next is fetched. An empty task starts the chain.
        writing = pool.submit(lambda: None)
        number = -1
        for number, group in enumerate(in_groups(batches)):
            writing.result()
            writing = pool.submit(write, number, group)
        writing.result()
        if number < 0 and single_file is None:  # Even without rows, a part must give the schema.
            write(number=0, group=schema.empty_table())
    pa.default_memory_pool().release_unused()


def in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins batches into tables of the size of a Parquet row group."""
    held = []
    held_bytes = 0
    held_rows = 0
    for batch in filter(len, batches):
        held.append(batch)
        held_bytes += batch.get_total_buffer_size()
        held_rows += len(batch)
        if held_bytes >= _GROUP_BYTES or held_rows >= _GROUP_ROWS:
            yield pa.Table.from_batches(held)
            held = []
            held_bytes = 0
            held_rows = 0
    if held:
        yield pa.Table.from_batches(held)


def _write(path: Path, schema: pa.Schema, batches: Batches) -> None:
    rows = (pa.record_batch(list(arrays), schema=schema) for arrays in batches)
    write_batches(path, schema, rows, store_schema=True)


def _write_spooled(path: Path, names: list[str], columns: list[Column], batches: Batches) -> None:
    """Writes rows whose types depend on every value. They wait in a temporary file until the end."""
    finders = [_TypeFinder(column) for column in columns]
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        batch_count = 0
        for arrays in batches:
            for finder, array in zip(finders, arrays, strict=True):
                finder.add(array)
            batch = pa.record_batch(list(arrays), names)
            with pa.ipc.new_stream(spool, batch.schema) as writer:
                writer.write_batch(batch)
            batch_count += 1
        schema = pa.schema(zip(names, (finder.type for finder in finders), strict=True))
        spool.seek(0)

        def read_back() -> Iterator[list[pa.Array]]:
            for _ in range(batch_count):
                (batch,) = pa.ipc.open_stream(spool)
                yield [
                    _cast(array, kind)
                    for array, kind in zip(batch.columns, schema.types, strict=True)
                ]

        _write(path, schema, read_back())


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind in (pa.string(), DECIMAL_TEXT) and array.type != kind:
        return pa.array(
            [None if value is None else _text(value) for value in array.to_pylist()], kind
        )
    return array.cast(kind)


class _TypeFinder:
    """Finds the narrowest type that holds all of a column's batches exactly."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._types: set[pa.DataType] = set()
        self._whole_digits = 0  # The most digits that a decimal has before its point
        self._fraction_digits = 0  # The most after its point
        # Whether all decimals are plain digits (no NaN, for example), and all integers exact as floats
        self._fits = True

    def add(self, array: pa.Array) -> None:
        if array.null_count == len(array):
            return
        self._types.add(array.type)
        if array.type == DECIMAL_TEXT:
            digits = pc.extract_regex(array, _DECIMAL)
            self._fits &= digits.null_count == array.null_count
            self._whole_digits = max(self._whole_digits, _longest(digits.field("whole")))
            self._fraction_digits = max(self._fraction_digits, _longest(digits.field("fraction")))
        elif pa.types.is_integer(array.type):
            extremes = pc.min_max(array).as_py().values()
            self._fits &= all(abs(extreme) <= _MAX_EXACT_INTEGER for extreme in extremes)

    @property
    def type(self) -> pa.DataType:
        types = self._types or {self._column.type or pa.string()}
        if types == {DECIMAL_TEXT}:
            digits = self._whole_digits + self._fraction_digits
            if self._fits and digits <= MAX_DECIMAL_DIGITS:
                return pa.decimal128(max(digits, 1), self._fraction_digits)
            return DECIMAL_TEXT
        if len(types) == 1:
            return next(iter(types))
        are_numbers = types <= {DECIMAL_TEXT, pa.int64(), pa.float64()}
        if are_numbers and (DECIMAL_TEXT in types or not self._fits):
            return DECIMAL_TEXT
        if types.isdisjoint({pa.binary(), DECIMAL_TEXT}):
            with suppress(pa.ArrowException):
                schemas = [pa.schema([("x", kind)]) for kind in self._types]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.string()


def _longest(texts: pa.Array) -> int:
    return pc.max(pc.binary_length(texts)).as_py() or 0


def _castable_types(stage: Stage, types: dict[str, str]) -> dict[str, str]:
    """Returns those entries of `types` whose column has only values that can be cast to the type."""
    if not types:
        return {}
    checks = []
    for name, kind in types.items():
        text = f"{quote_name(name)}::VARCHAR"
        test = (
            f"{text} IN ('0', '1')" if kind == "BOOLEAN" else f"TRY_CAST({text} AS {kind}) NOTNULL"
        )
        checks.append(f"bool_and({text} ISNULL OR {test})")
    with quiet_duckdb() as connection:
        stage.open_in(connection)
        (results,) = connection.sql(f"SELECT {', '.join(checks)} FROM {stage.source()}").fetchall()
    return {name: types[name] for name, holds in zip(types, results, strict=True) if holds}
