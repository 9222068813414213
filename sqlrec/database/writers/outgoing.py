"""Reads staged rows on their way into a table, checks them, and converts them for the database.

The rows are in *stages*: Parquet files, or folders of Parquet *parts*, whose columns lie side by
side. A private DuckDB reads them, so every check and conversion here is DuckDB's SQL.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
from duckdb.sqltypes import TIMESTAMP, DuckDBPyType

from sqlrec.database.base import Row, Stage, part_by_part, side_by_side
from sqlrec.database.capacities.base import ALWAYS, NESTED, Capacity
from sqlrec.database.staging import BATCH_CELLS
from sqlrec.database.writers.fit import Check, TargetColumn, find_misfits, run_checks
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_name

# DuckDB's integer types, ranked in decimal digits so that writers can choose a wide enough type.
# smallint, integer and bigint have the digits that they always hold, so that a writer chooses its
# database's type of the same size.
# The others have the digits of their greatest value.
INTEGER_DIGITS = {
    "tinyint": 3, "utinyint": 3, "smallint": 4, "usmallint": 5, "integer": 9, "uinteger": 10,
    "bigint": 18, "ubigint": 20, "hugeint": 39, "uhugeint": 39,
}  # fmt: skip


@dataclass(frozen=True)
class OutgoingColumn:
    name: str
    type: DuckDBPyType
    native: str | None  # The column's type in the target database, if it was read from there


# Takes a column's quoted name and its type. Returns DuckDB's SQL for the form that a database takes.
Spelling = Callable[[str, DuckDBPyType], str]


class OutgoingRows:
    """The new rows of a write.

    Parts may still be arriving from the scorer, so each part is checked just before it is handed out.
    """

    def __init__(self, stages: list[Stage]) -> None:
        self._stages = [stage.as_returned() for stage in stages]
        native: dict[str, str | None] = {}
        for stage in stages:
            native |= {name: (stage.native or {}).get(name) for name in stage.columns}
        self._duckdb = quiet_duckdb(enable_external_file_cache=False)
        self._duckdb.execute("SET TimeZone = 'UTC'")
        for stage in stages:
            stage.open_in(self._duckdb)
        self._first_part = next(part_by_part(self._stages))
        relation = self._duckdb.sql(self._first_part)
        pairs = zip(relation.columns, relation.types, strict=True)
        self.columns = [OutgoingColumn(name, kind, native[name]) for name, kind in pairs]
        # SQL for each column on the stages' rows, with any conversion that `fit_into` has added
        self._values = {name: quote_name(name) for name in self.names}
        self._checks: list[Check] = []  # The checks that have not yet run on all rows

    def close(self) -> None:
        self._duckdb.close()

    @property
    def query(self) -> str:
        """DuckDB's SQL for all rows, converted. Reading this waits for the rows, and checks them."""
        self.check_all()
        return self._converted(side_by_side(self._stages))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def fit_into(self, targets: Mapping[str, TargetColumn]) -> None:
        """Makes any later read of the rows raise for a value that its target column cannot hold.

        If a target column exists already, values are also converted to its type, so that the
        database need not guess.
        """
        old_values = dict(self._values)
        for column in self.columns:
            if not _came_from_the_same_type(column, targets[column.name]):
                self._fit_column(column, targets[column.name])
        types = self._duckdb.sql(self._converted(self._first_part)).types
        columns = []
        for column, kind in zip(self.columns, types, strict=True):
            is_converted = self._values[column.name] != old_values[column.name]
            columns.append(OutgoingColumn(column.name, kind, None) if is_converted else column)
        self.columns = columns

    def misfitting_columns(self, capacities: Mapping[str, Capacity]) -> set[str]:
        """Returns those columns in `capacities` that have a value which their capacity does not hold."""
        tests = {}
        for column in self.columns:
            if column.name in capacities:
                value = quote_name(column.name)
                condition = capacities[column.name].fit(value, column.type).condition
                if condition != ALWAYS:
                    tests[column.name] = (value, condition)
        if not tests:
            return set()
        misfits = find_misfits(self._duckdb, self.query, list(tests.values()))
        return {name for name, misfit in zip(tests, misfits, strict=True) if misfit is not None}

    def check_all(self) -> None:
        """Waits for all rows, and raises now if any value does not fit."""
        if self._checks:
            run_checks(self._duckdb, side_by_side(self._stages), self._checks)
            self._checks = []

    def count_distinct(self, column: str) -> int:
        values = f"SELECT DISTINCT {quote_name(column)} FROM ({self.query})"
        return self._duckdb.sql(f"SELECT count(*) FROM ({values})").fetchall()[0][0]

    def batches(self, spelling: Spelling) -> Iterator[pa.RecordBatch]:
        """Yields the rows as Arrow batches, in the form that `spelling` gives, as c0, c1 and so on."""
        columns = ", ".join(
            f"{spelling(quote_name(column.name), column.type)} AS c{index}"
            for index, column in enumerate(self.columns)
        )
        for part in part_by_part(self._stages):
            run_checks(self._duckdb, part, self._checks)
            relation = self._duckdb.sql(f"SELECT {columns} FROM ({self._converted(part)})")
            yield from relation.to_arrow_reader(max(1, BATCH_CELLS // len(self.columns)))
        self._checks = []

    def tuples(self, spelling: Spelling) -> Iterator[list[Row]]:
        """Yields the same batches as lists of Python tuples."""
        for batch in self.batches(spelling):
            yield list(zip(*map(_values, batch.columns), strict=True))

    def _fit_column(self, column: OutgoingColumn, target: TargetColumn) -> None:
        value = self._values[column.name]
        kind = column.type
        if target.is_new and kind.id == "timestamp_ns":
            # A new table gets its database's finest timestamp, even if that drops the nanoseconds.
            value = f"{value}::TIMESTAMP"
            kind = TIMESTAMP
        fit = target.capacity.fit(value, kind)
        if fit.condition != ALWAYS:
            self._checks.append(Check(value, str(kind), fit.condition, target))
        if not target.is_new and fit.value != value:
            self._values[column.name] = f"({fit.value})"

    def _converted(self, rows: str) -> str:
        values = ", ".join(f"{value} AS {quote_name(name)}" for name, value in self._values.items())
        return f"SELECT {values} FROM ({rows})"


def _came_from_the_same_type(column: OutgoingColumn, target: TargetColumn) -> bool:
    """Whether the values were read from a column of the target's own type, and so need no check."""
    # Times are always checked, since a driver may read some that it cannot write.
    if column.native is None or column.type.id.startswith("timestamp"):
        return False
    return column.native.lower().replace(" ", "") == target.declared.lower().replace(" ", "")


def _values(array: pa.Array) -> list[object]:
    """Returns an array as a list. NumPy does that many times faster, where it changes no value."""
    is_plain = pa.types.is_primitive(array.type) and not pa.types.is_temporal(array.type)
    if array.type == pa.string() or (is_plain and not array.null_count):
        return array.to_numpy(zero_copy_only=False).tolist()
    return array.to_pylist()


def fits_bigint(kind: DuckDBPyType) -> bool:
    """Whether a type is an integer type whose values all fit a signed 64-bit integer."""
    return kind.id in INTEGER_DIGITS and INTEGER_DIGITS[kind.id] <= INTEGER_DIGITS["bigint"]


def plain_spelling(column: str, kind: DuckDBPyType) -> str:
    """The Spelling for a database without lists, zones or NaN. It gets JSON text, UTC and NULL."""
    if kind.id in NESTED:
        return f"to_json({column})::VARCHAR"
    if kind.id == "timestamp with time zone":
        return f"{column}::TIMESTAMP::VARCHAR"
    if kind.id == "float":  # Through its text, or 0.1 would become 0.10000000149.
        return f"nullif({column}::VARCHAR::DOUBLE, 'nan')"
    if kind.id == "double":
        return f"nullif({column}, 'nan')"
    is_plain = kind.id in ("boolean", "blob") or fits_bigint(kind)
    return column if is_plain else f"{column}::VARCHAR"
