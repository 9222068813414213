"""Staged rows on their way into a table, as text or as Python's values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Row, Stage, part_by_part, side_by_side
from sqlrec.database.staging import BATCH_CELLS
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_name

NESTED = ("list", "array", "struct", "map", "union")
_FRACTIONAL = ("float", "double", "decimal", "varchar")
# DuckDB's integer types, with the digits by which a type wide enough for each is chosen elsewhere
INTEGER_DIGITS = {
    "tinyint": 3, "utinyint": 3, "smallint": 4, "usmallint": 5, "integer": 9, "uinteger": 10,
    "bigint": 18, "ubigint": 20, "hugeint": 39, "uhugeint": 39,
}  # fmt: skip


@dataclass(frozen=True)
class OutgoingColumn:
    name: str
    type: DuckDBPyType
    native: str | None  # Its type in this same database, if it came from there


# DuckDB's SQL for a column, in the form that the database takes
Spelling = Callable[[str, DuckDBPyType], str]


class OutgoingRows:
    def __init__(self, stages: list[Stage]) -> None:
        self._stages = [stage.as_returned() for stage in stages]
        native = {
            name: (stage.native or {}).get(name) for stage in stages for name in stage.columns
        }
        self._duckdb = quiet_duckdb(enable_external_file_cache=False)
        for stage in stages:
            stage.open_in(self._duckdb)
        relation = self._duckdb.sql(next(part_by_part(self._stages)))
        pairs = zip(relation.columns, relation.types, strict=True)
        self.columns = [OutgoingColumn(name, kind, native[name]) for name, kind in pairs]

    def close(self) -> None:
        self._duckdb.close()

    @property
    def query(self) -> str:
        return side_by_side(self._stages)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def count_distinct(self, column: str) -> int:
        values = f"SELECT DISTINCT {quote_name(column)} FROM rows"
        return self._first_row(f"SELECT count(*) FROM ({values})")[0]

    def first_fraction(self, column: str) -> float | None:
        """A value of the column that is a number, but no whole one."""
        if next(each.type.id for each in self.columns if each.name == column) not in _FRACTIONAL:
            return None
        numbers = f"SELECT TRY_CAST({quote_name(column)} AS DOUBLE) AS x FROM rows"
        return self._first_row(f"SELECT any_value(x) FROM ({numbers}) WHERE x != trunc(x)")[0]

    def batches(self, spelling: Spelling) -> Iterator[pa.RecordBatch]:
        columns = ", ".join(
            f"{spelling(quote_name(column.name), column.type)} AS c{index}"
            for index, column in enumerate(self.columns)
        )
        self._duckdb.execute("SET TimeZone = 'UTC'")
        for part in part_by_part(self._stages):
            relation = self._duckdb.sql(f"SELECT {columns} FROM ({part})")
            yield from relation.to_arrow_reader(max(1, BATCH_CELLS // len(self.columns)))

    def tuples(self, spelling: Spelling) -> Iterator[list[Row]]:
        for batch in self.batches(spelling):
            yield list(zip(*map(_values, batch.columns), strict=True))

    def _first_row(self, query: str) -> Row:
        return self._duckdb.sql(f"WITH rows AS ({self.query}) {query}").fetchall()[0]


def _values(array: pa.Array) -> list[object]:
    # Through NumPy it is many times faster, where that keeps the values as they are.
    is_plain = pa.types.is_primitive(array.type) and not pa.types.is_temporal(array.type)
    if array.type == pa.string() or (is_plain and not array.null_count):
        return array.to_numpy(zero_copy_only=False).tolist()
    return array.to_pylist()


def plain_spelling(column: str, kind: DuckDBPyType) -> str:
    """For a database without lists or zones: JSON text, and UTC."""
    if kind.id in NESTED:
        return f"to_json({column})::VARCHAR"
    if kind.id == "timestamp with time zone":
        return f"{column}::TIMESTAMP::VARCHAR"
    if kind.id == "float":  # Through its text, or 0.1 would become 0.10000000149.
        return f"nullif({column}::VARCHAR::DOUBLE, 'nan')"
    if kind.id == "double":
        return f"nullif({column}, 'nan')"
    is_plain = kind.id in ("boolean", "blob") or INTEGER_DIGITS.get(kind.id, 99) <= 18
    return column if is_plain else f"{column}::VARCHAR"
