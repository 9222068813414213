"""The embedded DuckDB database, which is sqlrec's default.

The connection itself is always in memory. A database file is attached only during a statement or
a transaction (see `duckdb_file`). Data files that a query names become views (see
`sqlrec.files.views`).
The modules that stage rows as Parquet and write tables are imported late, so that plain SQL need
not wait for them.

A *stage* is a query's rows in Parquet, which a worker process reads. A `Place` is a table's
catalog, schema and name. A *rehearsal* is a dry run for compiling a script: its SQL runs, and is
then undone. *Browsing* is a look-up for completion at the prompt. `base.py` documents the public
methods.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from sqlrec.database.base import (
    NO_ROWS,
    DatabaseError,
    Place,
    Row,
    Stage,
    TableInfo,
    TableName,
    Write,
    columns_of,
    full_disk,
    no_such_schema,
    side_by_side,
)
from sqlrec.database.duckdb_fetch import fetch
from sqlrec.database.duckdb_file import SharedFile, in_transaction
from sqlrec.database.safeguarded import SafeguardedDatabase
from sqlrec.database.sources import DataSource
from sqlrec.database.writers.safeguard import Safeguard
from sqlrec.files.references import find_references, matching_files
from sqlrec.files.views import FileViews
from sqlrec.interrupts import interruptible
from sqlrec.result import Result
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.scratch import says_disk_is_full
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.spec.values.sql import distinct_names, quiet_duckdb, quote_name

# For a missing table, DuckDB suggests one of its own views when nothing else is near.
_STRAY_HINT = re.compile(r'\nDid you mean "(pg_|sqlite_|duckdb_|information_schema)[^"]*"\?')
# The last word of a message such as "3 rows inserted."
_CHANGES = {"INSERT": "inserted", "UPDATE": "updated", "DELETE": "deleted", "COPY": "copied"}
# Lists each table and view: the shortest path that names it, its kind, and its columns with their
# types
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


class DuckDB(SafeguardedDatabase):
    dialect = "duckdb"
    sums_in_place = True
    uses_our_memory = True

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(emit)
        self._path = source.path
        self._connection = quiet_duckdb()
        # With replacement scans on, DuckDB would look for a missing table among our Python variables.
        self._connection.execute("SET python_enable_replacements = false")
        # None if the database is in memory
        self._file = source.path and SharedFile(self._connection, source.path, lock_timeout, emit)
        self._views = FileViews(self._connection, emit)
        # The schemas of registered data frames, by lower-case name. DuckDB forgets their time zones.
        self._frame_schemas: dict[str, pa.Schema] = {}
        self._rehearsing = False

    @classmethod
    def in_memory(cls, emit: Listener) -> "DuckDB":
        return cls(DataSource.parse(":memory:"), lock_timeout=0, emit=emit)

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        result = self._execute(sql, max_rows)
        self._give_held_advice()
        return result

    def _execute(self, sql: str, max_rows: int | None) -> Result:
        with self._opened() as connection, self._views.over(sql) as sql:
            kinds = [statement.type.name for statement in connection.extract_statements(sql)]
            kind = kinds[-1] if kinds else "NOTHING"
            if kind == "NOTHING" or (kind == "TRANSACTION" and self._rehearsing):
                return Result()
            relation = interruptible(lambda: connection.sql(sql), connection.interrupt)
            names = [] if relation is None else relation.columns
            # A statement without rows of its own answers with nothing, a Count or a Success.
            if kind == "SELECT" or names not in ([], ["Count"], ["Success"]):
                return interruptible(lambda: fetch(relation, max_rows), connection.interrupt)
            changed = relation.fetchall() if names == ["Count"] else []
            if not changed:
                return Result(message="Done.")
            return Result(
                message=f"{count_of(changed[0][0], 'row')} {_CHANGES.get(kind, 'written')}."
            )

    def query_columns(self, query: str) -> list[str]:
        with self._opened() as connection, self._views.over(query) as query:
            if (relation := connection.sql(query)) is None:
                raise Error(NO_ROWS)
            return distinct_names(relation.columns)

    def stage(self, query: str, path: Path) -> Stage:
        from sqlrec.database.duckdb_stage import stage_relation

        with self._opened() as connection, self._views.over(query) as query:
            relation = connection.sql(query)
            return interruptible(lambda: stage_relation(relation, path), connection.interrupt)

    def stage_in_place(self, query: str, path: Path) -> Stage | None:
        from sqlrec.database.in_place import index_in_place, whole_source
        from sqlrec_runtime.data.stage import schema_of

        if (source := whole_source(query)) is None:
            return None
        with self._opened():
            if not (files := self._views.files_behind(source)):
                return None
        # An empty stage of the query shows which columns and types a copy would have.
        empty = self.stage(f"FROM ({query}\n) LIMIT 0", path.with_name("empty.parquet"))
        schema = schema_of(empty.path)
        empty.path.unlink()
        if not index_in_place(files, schema, path):
            return None
        return replace(Stage.of(path), types=empty.types)

    def session_time_zone(self) -> str | None:
        return self.execute("SELECT current_setting('TimeZone') AS zone").rows()[0]["zone"]

    def column_time_zone(self, query: str, column: str) -> str | None:
        import pyarrow.parquet as pq

        if re.search(rf'\bAS\s+"?{re.escape(column)}(?!\w)', query, re.IGNORECASE):
            return None  # The query computes the column, so the session's zone applies.
        schemas = []
        for reference in find_references(query):
            name = reference.name.lower()
            if name in self._frame_schemas:
                schemas.append(self._frame_schemas[name])
            elif name.endswith(".parquet"):
                with suppress(OSError, pa.ArrowException):
                    schemas += map(pq.read_schema, matching_files(reference.name)[:1])
        zones = {
            field.type.tz
            for schema in schemas
            for field in schema
            if field.name.lower() == column.lower() and pa.types.is_timestamp(field.type)
        }
        return zones.pop() if len(zones) == 1 else None

    def table_columns(self, table: TableName) -> list[str] | None:
        with self._opened():
            columns = self._columns(self._locate(table))
        if columns and columns[0][1] == "VIEW":
            raise Error(f"{'.'.join(table)} is a view or a data frame. Write to another name.")
        return [name for name, _ in columns] or None

    def reads(self, query: str, table: TableName) -> bool:
        with self._opened() as connection, self._views.over(query) as query:
            target = self.qualified(self._locate(table)).replace('"', "").lower()
            # The optimizer removes a scan whose rows it does not need, which would hide that table.
            connection.execute("PRAGMA disable_optimizer")
            try:
                plan = connection.sql(query).explain(format="json")
            finally:
                with suppress(duckdb.Error):
                    connection.execute("PRAGMA enable_optimizer")
            # A long query's plan is nested too deeply for Python's json.
            search = "SELECT unnest(json_extract_string(?, '$..extra_info.Table'))"
            scanned = connection.execute(search, [plan]).fetchall()
        return target in (name.replace('"', "").lower() for (name,) in scanned)

    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        from sqlrec.database.writers.duckdb import DuckDBWriter
        from sqlrec.database.writers.outgoing import OutgoingRows

        def attempt(guard: Safeguard) -> DuckDBWriter:
            with self._opened() as connection, closing(OutgoingRows(stages)) as rows:
                for stage in stages:
                    stage.open_in(connection)
                writer = DuckDBWriter(self, table, self._locate(table), rows, guard)
                writer.write()
            return writer

        self._write_safely(table, columns_of(stages), stages[-1].rows, write, attempt)

    @contextmanager
    def writing_together(self) -> Iterator[bool]:
        with self._opened() as connection:
            starts_transaction = not in_transaction(connection)
            with self.transaction():
                yield starts_transaction
        self._give_held_advice()

    def _has_open_transaction(self) -> bool:
        return in_transaction(self._connection)

    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result:
        with self._opened() as connection:
            for stage in stages:
                stage.open_in(connection)
            relation = connection.sql(side_by_side(stages))
            return interruptible(lambda: fetch(relation, max_rows), connection.interrupt)

    def register(self, name: str, table: pa.Table) -> None:
        with self._opened() as connection:
            connection.register(name, table)
        self._frame_schemas[name.lower()] = table.schema

    def unregister(self, name: str) -> None:
        self._frame_schemas.pop(name.lower(), None)
        with suppress(duckdb.Error):  # A failed transaction takes nothing but ROLLBACK.
            self._connection.unregister(name)

    def tables(self) -> list[TableInfo]:
        with self._opened() as connection:
            rows = connection.execute(_TABLES).fetchall()
        return [
            TableInfo(".".join(path), ".".join(map(self.spelled, path)), kind, dict(columns))
            for path, kind, columns in rows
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

    # The next methods, up to `transaction`, serve the writer: see `writers.runners.TransactionRunner`.

    def run(self, sql: str) -> list[Row]:
        return self._connection.execute(sql).fetchall()

    def columns_at(self, place: Place) -> list[str] | None:
        return [name for name, _ in self._columns(place)] or None

    def quote(self, name: str) -> str:
        return quote_name(name)

    def qualified(self, place: Place) -> str:
        return ".".join(quote_name(str(part)) for part in (place.catalog, place.schema, place.name))

    def _columns(self, place: Place) -> list[tuple[str, str]]:
        """Returns each column's name, paired with the kind of its table, such as VIEW."""
        return self._connection.execute(
            "SELECT column_name, table_type FROM information_schema.columns "
            "JOIN information_schema.tables USING (table_catalog, table_schema, table_name) "
            "WHERE table_schema = ? AND lower(table_name) = lower(?) AND table_catalog = ? "
            "ORDER BY ordinal_position",
            list(place),
        ).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Runs the block in a new transaction, or as part of the one that is open."""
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
        """Yields the connection with the database file attached, and translates DuckDB's errors.

        `timeout` overrides how many seconds to wait for a file that another process is using.
        """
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
            complaint = _STRAY_HINT.sub("", str(error)).strip()
            if says_disk_is_full(complaint) and self._names_own_file(complaint):
                raise full_disk(str(self._path), complaint) from None
            raise DatabaseError(complaint) from None

    def _names_own_file(self, complaint: str) -> bool:
        """Whether an error message is about the database's file or its log, and not another file."""
        if self._path is None:
            return False
        return bool(re.search(rf'{re.escape(self._path.name)}(\.wal[.\w]*)?"', complaint))

    def _locate(self, table: TableName) -> Place:
        """Returns the catalog, schema and name to which a later SELECT would resolve this name."""
        *prefix, name = table
        # The current schema of the current database comes first.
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
        typed_prefix = [part.lower() for part in prefix]
        for catalog, schema, is_current_catalog, _ in schemas:
            # A prefix is catalog.schema, a schema of the current catalog, or a catalog alone.
            prefixes = [[catalog.lower(), schema.lower()]]
            if is_current_catalog:
                prefixes.append([schema.lower()])
            if schema == "main":
                prefixes.append([catalog.lower()])
            if typed_prefix in prefixes:
                return Place(schema, name, catalog)
        known = [schema for _, schema, is_current_catalog, _ in schemas if is_current_catalog]
        raise no_such_schema(table, known)


@cache
def _reserved() -> set[str]:
    """Returns DuckDB's keywords that need quotes when they are used as names."""
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
    with duckdb.connect() as connection:
        return {word for (word,) in connection.execute(query).fetchall()}
