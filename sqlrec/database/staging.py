"""Streams a driver's rows into a stage, in bounded memory and without changing a value."""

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

BATCH_CELLS = 400_000
# Decimals whose digits are not declared arrive as text of this type, which nothing else has.
DECIMAL_TEXT = pa.large_string()
_GROUP_BYTES = 32 * 2**20
_GROUP_ROWS = 131_072
_DECIMAL = r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$"
_MAX_DIGITS = 38


@dataclass(frozen=True)
class Column:
    """A column of a driver's result. Without a `type`, all of its values decide that."""

    name: str
    type: pa.DataType | None = None
    native: str | None = None  # As the database would declare it
    stands_for: str | None = None  # DuckDB's type, if every value turns out to be one


class Cursor(Protocol):
    def fetchmany(self, size: int, /) -> Sequence[Sequence[object]]: ...


Batches = Iterable[Sequence[pa.Array]]


def write_stage(path: Path, columns: list[Column], batches: Batches) -> Stage:
    names = distinct_names([column.name for column in columns])
    if all(column.type is not None and column.type != DECIMAL_TEXT for column in columns):
        _write(path, pa.schema(zip(names, (c.type for c in columns), strict=True)), batches)
    else:
        _write_spooled(path, names, columns, batches)
    by_name = dict(zip(names, columns, strict=True))
    schema = schema_of(path)
    types = {name: c.stands_for for name, c in by_name.items() if c.stands_for}
    # Too many digits for a decimal: they pass through as text, and are a number to a model.
    types |= {field.name: "DOUBLE" for field in schema if field.type == DECIMAL_TEXT}
    native = {name: column.native for name, column in by_name.items() if column.native}
    stage = Stage.of(path)
    return replace(stage, types=_confirmed(stage, types), native=native)


def batch_rows(columns: list[Column], max_rows: int | None) -> int:
    """How many rows to fetch at a time. As Python's objects they take far more room than in Arrow."""
    return max(1, BATCH_CELLS // 4 // max(len(columns), 1)) if max_rows is None else max_rows + 1


def python_batches(
    cursor: Cursor,
    columns: list[Column],
    max_rows: int | None,
    parse: Callable[[Row, Column], pa.Array] = lambda values, _: array_of(values),
) -> Iterator[list[pa.Array]]:
    """A DB-API cursor's rows. `parse` makes an array of one column's values."""
    while rows := cursor.fetchmany(batch_rows(columns, max_rows)):
        yield list(map(parse, zip(*rows, strict=True), columns))
        if max_rows is not None:
            return


def array_of(values: Sequence[object]) -> pa.Array:
    """Python's values under one type, or else as text."""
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
    """A stage is read a few times and then removed, so it is written for speed, not size.

    Text stays a dictionary however many values it has: that is the form in which it is encoded.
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
    with ExitStack() as files, writing_parts(path) as new_part, ThreadPoolExecutor(1) as pool:
        whole = None if is_in_parts(path) else files.enter_context(open_writer(path))

        def write(number: int, group: pa.Table) -> None:
            if whole is not None:
                whole.write_table(group, len(group))
                return
            with new_part(number) as draft, open_writer(draft) as writer:
                writer.write_table(group, max(len(group), 1))

        writing = pool.submit(lambda: None)
        number = -1
        for number, group in enumerate(in_groups(batches)):
            writing.result()
            writing = pool.submit(write, number, group)
        writing.result()
        if number < 0 and whole is None:
            write(0, schema.empty_table())
    pa.default_memory_pool().release_unused()


def in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins batches into tables of the size of a Parquet row group."""
    held = []
    size = 0
    rows = 0
    for batch in filter(len, batches):
        held.append(batch)
        size = size + batch.get_total_buffer_size()
        rows = rows + len(batch)
        if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
            yield pa.Table.from_batches(held)
            held = []
            size = 0
            rows = 0
    if held:
        yield pa.Table.from_batches(held)


def _write(path: Path, schema: pa.Schema, batches: Batches) -> None:
    rows = (pa.record_batch(list(arrays), schema=schema) for arrays in batches)
    write_batches(path, schema, rows, store_schema=True)


def _write_spooled(path: Path, names: list[str], columns: list[Column], batches: Batches) -> None:
    """The types depend on every row, so the rows wait in a temporary file until all are seen."""
    finders = [_TypeFinder(column) for column in columns]
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        count = 0
        for arrays in batches:
            for finder, array in zip(finders, arrays, strict=True):
                finder.add(array)
            batch = pa.record_batch(list(arrays), names)
            with pa.ipc.new_stream(spool, batch.schema) as writer:
                writer.write_batch(batch)
            count += 1
        schema = pa.schema(zip(names, (finder.type for finder in finders), strict=True))
        spool.seek(0)

        def again() -> Iterator[list[pa.Array]]:
            for _ in range(count):
                (batch,) = pa.ipc.open_stream(spool)
                yield [
                    _cast(array, kind)
                    for array, kind in zip(batch.columns, schema.types, strict=True)
                ]

        _write(path, schema, again())


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind in (pa.string(), DECIMAL_TEXT) and array.type != kind:
        return pa.array([None if v is None else _text(v) for v in array.to_pylist()], kind)
    return array.cast(kind)


class _TypeFinder:
    """The narrowest type that holds all of a column's batches exactly."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._types: set[pa.DataType] = set()
        self._whole = self._fraction = 0  # The most digits before the point, and after it
        self._fits = True  # Whether all decimals are plain digits, and all integers exact as floats

    def add(self, array: pa.Array) -> None:
        if array.null_count == len(array):
            return
        self._types.add(array.type)
        if array.type == DECIMAL_TEXT:
            parts = pc.extract_regex(array, _DECIMAL)
            self._fits &= parts.null_count == array.null_count
            whole, fraction = (
                pc.max(pc.binary_length(parts.field(i))).as_py() or 0 for i in (0, 1)
            )
            self._whole, self._fraction = max(self._whole, whole), max(self._fraction, fraction)
        elif pa.types.is_integer(array.type):
            self._fits &= all(abs(end) <= 2**53 for end in pc.min_max(array).as_py().values())

    @property
    def type(self) -> pa.DataType:
        types = self._types or {self._column.type or pa.string()}
        if types == {DECIMAL_TEXT}:
            digits = self._whole + self._fraction
            fits = self._fits and digits <= _MAX_DIGITS
            return pa.decimal128(max(digits, 1), self._fraction) if fits else DECIMAL_TEXT
        if len(types) == 1:
            return next(iter(types))
        if types <= {DECIMAL_TEXT, pa.int64(), pa.float64()} and (
            DECIMAL_TEXT in types or not self._fits
        ):
            return DECIMAL_TEXT
        if types.isdisjoint({pa.binary(), DECIMAL_TEXT}):
            with suppress(pa.ArrowException):
                schemas = [pa.schema([("x", kind)]) for kind in self._types]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.string()


def _confirmed(stage: Stage, types: dict[str, str]) -> dict[str, str]:
    """Those of `types` that every value of their column can be cast to."""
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
        (found,) = connection.sql(f"SELECT {', '.join(checks)} FROM {stage.source()}").fetchall()
    return {name: kind for (name, kind), holds in zip(types.items(), found, strict=True) if holds}
