"""Embedded DuckDB."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import (
    Database,
    DatabaseError,
    Place,
    Stage,
    TableInfo,
    TableName,
    side_by_side,
)
from sqlrec.database.duckdb_file import SharedFile, in_transaction
from sqlrec.database.fetch import fetch
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import write_batches
from sqlrec.database.writers.duckdb import DuckDBWriter
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec.database.writers.safeguard import Safeguard
from sqlrec.files.views import FileViews
from sqlrec.interrupts import interruptible
from sqlrec.result import Result
from sqlrec_runtime.data.parts import is_in_parts, new_part
from sqlrec_runtime.errors import Error, count_of, suggest
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.spec.sql import distinct_names, quiet_duckdb, quote_name

_BATCH_ROWS = 65_536
_STAGED_CELLS = 1_000_000
# Parquet would round these or cannot hold them, so they are staged as text.
_STAGED_AS_TEXT = {
    "hugeint", "uhugeint", "bignum", "bit", "interval", "time with time zone", "uuid", "variant",
}  # fmt: skip
_KEPT_BY_PARQUET = {
    "boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "date", "null",
}  # fmt: skip
_CHANGES = {"INSERT": "inserted", "UPDATE": "updated", "DELETE": "deleted", "COPY": "copied"}
_TABLES = """
SELECT CASE WHEN table_catalog NOT IN (current_database(), 'temp')
            THEN [table_catalog, table_schema, table_name]
            WHEN table_catalog != 'temp' AND table_schema != current_schema()
            THEN [table_schema, table_name] ELSE [table_name] END AS path,
       CASE table_type WHEN 'VIEW' THEN 'view' WHEN 'BASE TABLE' THEN 'table'
                       ELSE 'temporary table' END AS kind,
       list((column_name, data_type) ORDER BY ordinal_position)
FROM information_schema.columns
JOIN information_schema.tables USING (table_catalog, table_schema, table_name)
GROUP BY path, kind ORDER BY len(path), path
"""


class DuckDB(Database):
    dialect = "duckdb"

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        self._emit = emit
        self._connection = quiet_duckdb()
        # With replacements on, a missing table would be looked for among our own variables.
        self._connection.execute("SET python_enable_replacements = false")
        self._file = source.path and SharedFile(self._connection, source.path, lock_timeout, emit)
        self._views = FileViews(self._connection, emit)
        self._rehearsing = False

    @classmethod
    def in_memory(cls, emit: Listener) -> "DuckDB":
        return cls(DataSource.parse(":memory:"), 0, emit)

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        with self._opened() as connection, self._views.over(sql) as sql:
            kinds = [statement.type.name for statement in connection.extract_statements(sql)]
            kind = kinds[-1] if kinds else "NOTHING"
            if kind == "NOTHING" or (kind == "TRANSACTION" and self._rehearsing):
                return Result()
            relation = interruptible(lambda: connection.sql(sql), connection.interrupt)
            names = [] if relation is None else relation.columns
            if kind == "SELECT" or names not in ([], ["Count"], ["Success"]):
                return interruptible(lambda: _fetch(relation, max_rows), connection.interrupt)
            changed = relation.fetchall() if names == ["Count"] else []
            if not changed:
                return Result(message="Done.")
            return Result(
                message=f"{count_of(changed[0][0], 'row')} {_CHANGES.get(kind, 'written')}."
            )

    def query_columns(self, query: str) -> list[str]:
        with self._opened() as connection, self._views.over(query) as query:
            return distinct_names(connection.sql(query).columns)

    def stage(self, query: str, path: Path) -> Stage:
        with self._opened() as connection, self._views.over(query) as query:
            relation = connection.sql(query)
            types = dict(zip(distinct_names(relation.columns), relation.types, strict=True))
            columns = ", ".join(
                f"{_staged(f'#{position}', kind)} AS {quote_name(name)}"
                for position, (name, kind) in enumerate(types.items(), 1)
            )
            rows = relation.project(columns)
            interruptible(lambda: _write_stage(rows, path), connection.interrupt)
        native = {
            name: str(kind) for name, kind in types.items() if kind.id not in _KEPT_BY_PARQUET
        }
        return Stage(path, list(types), Stage.of(path).rows, native)

    def table_columns(self, table: TableName) -> list[str] | None:
        with self._opened():
            found = self._columns(self._locate(table))
        if found and found[0][1] == "VIEW":
            raise Error(f"{'.'.join(table)} is a view or a data frame. Write to another name.")
        return [name for name, _ in found] or None

    def reads(self, query: str, table: TableName) -> bool:
        with self._opened() as connection, self._views.over(query) as query:
            target = self.qualified(self._locate(table)).replace('"', "").lower()
            # The optimizer drops scans that it can answer without, and they count too.
            connection.execute("PRAGMA disable_optimizer")
            try:
                plan = connection.sql(query).explain(format="json")
            finally:
                with suppress(duckdb.Error):
                    connection.execute("PRAGMA enable_optimizer")
        return target in (name.replace('"', "").lower() for name in _scanned(json.loads(plan)))

    def _write_table(self, table: TableName, stages: list[Stage], guard: Safeguard) -> DuckDBWriter:
        with self._opened(), closing(OutgoingRows(stages)) as rows:
            writer = DuckDBWriter(self, table, self._locate(table), rows, guard)
            writer.write()
        return writer

    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result:
        with self._opened() as connection:
            relation = connection.sql(side_by_side(stages))
            return interruptible(lambda: _fetch(relation, max_rows), connection.interrupt)

    def register(self, name: str, table: pa.Table) -> None:
        with self._opened() as connection:
            connection.register(name, table)

    def unregister(self, name: str) -> None:
        with suppress(duckdb.Error):  # A failed transaction takes nothing but ROLLBACK.
            self._connection.unregister(name)

    def tables(self) -> list[TableInfo]:
        with self._opened() as connection:
            found = connection.execute(_TABLES).fetchall()
        return [
            TableInfo(".".join(path), ".".join(map(self.spelled, path)), kind, dict(columns))
            for path, kind, columns in found
        ]

    def spelled(self, name: str) -> str:
        return name if name.isidentifier() and name.lower() not in _reserved() else quote_name(name)

    @contextmanager
    def browsing(self) -> Iterator[None]:
        if in_transaction(self._connection):
            raise Error("A transaction is open.")
        with self._opened(timeout=0):
            self._views.browsing = True
            try:
                yield
            finally:
                self._views.browsing = False

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        with self._opened() as connection:
            if in_transaction(connection):
                raise Error("A transaction is open. COMMIT it or ROLLBACK first.")
            connection.execute("BEGIN")
            self._rehearsing = True
            try:
                yield
            finally:
                self._rehearsing = False
                connection.execute("ROLLBACK")

    def close(self) -> None:
        self._connection.close()
        self._views.close()

    def run(self, sql: str) -> list[Any]:
        return self._connection.execute(sql).fetchall()

    def columns_at(self, place: Place) -> list[str] | None:
        return [name for name, _ in self._columns(place)] or None

    def quote(self, name: str) -> str:
        return quote_name(name)

    def qualified(self, place: Place) -> str:
        return ".".join(quote_name(str(part)) for part in (place.catalog, place.schema, place.name))

    def _columns(self, place: Place) -> list[tuple[str, str]]:
        """Each one's name, and whether it is of a table or a view."""
        return self._connection.execute(
            "SELECT column_name, table_type FROM information_schema.columns "
            "JOIN information_schema.tables USING (table_catalog, table_schema, table_name) "
            "WHERE table_schema = ? AND lower(table_name) = lower(?) AND table_catalog = ? "
            "ORDER BY ordinal_position",
            list(place),
        ).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if in_transaction(self._connection):
            yield
            return
        self._connection.execute("BEGIN")
        try:
            yield
        except BaseException:
            self._connection.execute("ROLLBACK")
            raise
        self._connection.execute("COMMIT")

    @contextmanager
    def _opened(self, timeout: float | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self._file.attached(timeout) if self._file else nullcontext():
                try:
                    yield self._connection
                except (KeyboardInterrupt, SystemExit, RuntimeError):
                    self._connection.interrupt()  # Its other threads would go on with the query.
                    raise
        except (duckdb.Error, pa.ArrowException, OSError, RuntimeError) as error:
            if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise DatabaseError(str(error).strip()) from None

    def _locate(self, table: TableName) -> Place:
        """The catalog, schema and name that a later SELECT would take this name for."""
        *prefix, name = table
        schemas = self._connection.execute(
            "SELECT database_name, schema_name, database_name = current_database(), "
            "schema_name = current_schema() FROM duckdb_schemas() ORDER BY 3 DESC, 4 DESC"
        ).fetchall()
        if not prefix:
            temporary = self._connection.execute(
                "SELECT 1 FROM information_schema.tables "
                "WHERE table_catalog = 'temp' AND lower(table_name) = lower(?)",
                [name],
            ).fetchall()
            catalog, schema = ("temp", "main") if temporary else schemas[0][:2]
            return Place(schema, name, catalog)
        wanted = [part.lower() for part in prefix]
        for catalog, schema, is_current, _ in schemas:
            spellings = [[catalog, schema], [schema] * is_current, [catalog] * (schema == "main")]
            if wanted in ([part.lower() for part in spelling] for spelling in spellings):
                return Place(schema, name, catalog)
        known = [schema for _, schema, is_current, _ in schemas if is_current]
        raise Error(
            f"There is no schema {'.'.join(prefix)} for the table {name}. Make it with "
            f"CREATE SCHEMA.{suggest(prefix[-1], known)}"
        )


@cache
def _reserved() -> set[str]:
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
    with duckdb.connect() as connection:
        return {word for (word,) in connection.execute(query).fetchall()}


def _fetch(relation: duckdb.DuckDBPyRelation, max_rows: int | None) -> Result:
    size = _BATCH_ROWS if max_rows is None else max_rows + 1
    with relation.to_arrow_reader(size) as reader:
        result = fetch(reader.schema, iter(reader), max_rows)
    table = result.arrow().rename_columns(distinct_names(result.columns))
    for index, kind in enumerate(relation.types):
        # Every sum of integers is a HUGEINT, which Arrow would make a decimal.
        if kind.id == "hugeint":
            with suppress(pa.ArrowInvalid):
                integers = table.column(index).cast(pa.int64())
                table = table.set_column(index, table.column_names[index], integers)
    return Result(table, truncated=result.truncated)


def _write_stage(rows: duckdb.DuckDBPyRelation, path: Path) -> None:
    """Through Arrow, since COPY is slower, and holds rows back in proportion to its memory limit."""
    if any("UNION(" in str(kind) for kind in rows.types):  # Arrow cannot write these to Parquet.
        with new_part(path, 0) if is_in_parts(path) else nullcontext(path) as file:
            rows.write_parquet(str(file))
        return
    with rows.to_arrow_reader(max(2048, _STAGED_CELLS // len(rows.columns))) as reader:
        write_batches(path, reader.schema, reader, store_schema=False)


def _needs_text(kind: DuckDBPyType) -> bool:
    if kind.id in ("list", "array", "struct", "map", "union"):
        children = (child for _, child in kind.children if isinstance(child, DuckDBPyType))
        return any(map(_needs_text, children))
    return kind.id in _STAGED_AS_TEXT


def _staged(column: str, kind: DuckDBPyType) -> str:
    if not _needs_text(kind):
        return column
    return f"CAST({column} AS {'VARCHAR[]' if kind.id in ('list', 'array') else 'VARCHAR'})"


def _scanned(nodes: list[dict[str, Any]]) -> Iterator[str]:
    for node in nodes:
        if "Table" in node.get("extra_info", {}):
            yield node["extra_info"]["Table"]
        yield from _scanned(node.get("children", []))
