"""PostgreSQL, through psycopg. Rows travel by COPY in both directions."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import psycopg
import pyarrow as pa
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from sqlrec.database import postgres_text
from sqlrec.database.base import DatabaseError, Place, TableName
from sqlrec.database.connection import Connection
from sqlrec.database.driver import Answer
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import Column
from sqlrec.database.writers.postgres import PostgresWriter
from sqlrec.language.syntax import Quoted
from sqlrec.result import Result
from sqlrec_runtime.errors import Error

_CHUNK_BYTES = 4 * 2**20
_USE = re.compile(r'\s*USE\s+(?:"([^"]+)"|([\w$-]+))\s*', re.IGNORECASE)
_FORMATS = ("DateStyle = ISO", "bytea_output = hex", "extra_float_digits = 3")
# Rows of a partition, or of a table that inherits, are rows of the tables above it too.
_RELATIVES = """
WITH RECURSIVE start(id) AS (SELECT to_regclass(%s)::oid),
     above(id) AS (TABLE start UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = id),
     below(id) AS (TABLE start UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = id)
SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid IN (TABLE above UNION TABLE below)"""


class Postgres(SqlAlchemyDatabase):
    writer = PostgresWriter
    loads_while_scoring = True
    sums_in_place = True
    begin = "; ".join(["BEGIN", *(f"SET LOCAL {each}" for each in _FORMATS)])

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        return Connection(
            source.url,
            preamble="; ".join(f"SET {each}" for each in _FORMATS),
            connect_timeout=15,
            client_encoding="utf8",
            application_name="sqlrec",
            prepare_threshold=None,
        )

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        if (use := _USE.fullmatch(sql)) is None:
            return super().execute(sql, max_rows)
        name = use[1] or use[2].lower()
        if name in self._call(lambda: self.inspector().get_schema_names()):
            return super().execute(f"SET search_path = {self.quote(name)}, public")
        if self._was_in_transaction:
            raise Error(f"There is no schema {name}, and a transaction cannot change its database.")
        self._call(lambda: self.connection.switch(name))
        return Result(message="Done.")

    def session_time_zone(self) -> str | None:
        name = self.execute("SELECT current_setting('TimeZone') AS zone").rows()[0]["zone"]
        # PostgreSQL counts a bare offset westwards, unlike everything else.
        return None if name.startswith(("+", "-")) else name

    def folded(self, name: str) -> str:
        return name if isinstance(name, Quoted) else re.sub("[A-Z]+", lambda m: m[0].lower(), name)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        is_query = self._is_query(sql)
        with (
            self._on_one_server() if is_query else nullcontext(),
            self.connection.driver.cursor() as cursor,
        ):
            columns = self.result_columns(sql) if is_query else []
            if columns and max_rows is None:
                with cursor.copy(f"COPY ({sql}\n) TO STDOUT (FORMAT csv)") as copy:
                    yield Answer(columns, _copied(copy, columns))
                return
            if not (columns and max_rows is not None and self._fetch_some(cursor, sql, max_rows)):
                cursor.execute(sql)
            result = cursor.pgresult
            columns = self._columns_of(result)
            texts = (
                pa.array([result.get_value(row, i) for row in range(result.ntuples)], pa.string())
                for i in range(len(columns))
            )
            yield Answer(columns, [list(map(postgres_text.parse, texts, columns))], cursor.rowcount)

    def _fetch_some(self, cursor: psycopg.Cursor, sql: str, max_rows: int) -> bool:
        """False for a query that changes data, which a cursor cannot hold."""
        name = f"sqlrec_{uuid.uuid4().hex}"
        with suppress(psycopg.errors.FeatureNotSupported), self.transaction():
            cursor.execute(f"DECLARE {name} CURSOR FOR {sql}")
            cursor.execute(f"FETCH {max_rows + 1} FROM {name}")
            self.run(f"CLOSE {name}")
            return True
        return False

    def _names(self, query: str) -> list[str]:
        return [column.name for column in self.result_columns(query)]

    def result_columns(self, query: str) -> list[Column]:
        """The query is only prepared, not run."""
        with self._on_one_server():
            connection = self.connection.driver.pgconn
            result = connection.prepare(b"", query.encode())
            if result.status != ExecStatus.COMMAND_OK:
                raise DatabaseError(result.get_error_message())
            return self._columns_of(connection.describe_prepared(b""))

    @contextmanager
    def _on_one_server(self) -> Iterator[None]:
        """A transaction, since between two a pooler such as PgBouncer may change our session."""
        with nullcontext() if self.in_transaction() else self.transaction():
            yield

    def _note_temporary_tables(self, sql: str) -> None:
        if self._first_word(sql) not in ("BEGIN", "START", "SET", "SAVEPOINT", "LOCK"):
            query = "SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()"
            found = self.run(f"{query} AND relkind IN ('r', 'v', 'p')")
            self._temporary.set_live([name for (name,) in found])

    def _sharing_rows(self, place: Place) -> list[Place]:
        found = self.connection.driver.execute(_RELATIVES, [self.qualified(place)])
        return [place, *(Place(*row) for row in found)]

    def _columns_of(self, result: PGresult) -> list[Column]:
        fields = range(result.nfields)
        if not fields:
            return []
        pairs = ", ".join(f"({i}, {result.ftype(i)}, {result.fmod(i)})" for i in fields)
        types = self.run(
            f"SELECT format_type(t::oid, m) FROM (VALUES {pairs}) v(i, t, m) ORDER BY i"
        )
        names = [(result.fname(i) or b"").decode() for i in fields]
        return [postgres_text.column_of(names[i], types[i][0]) for i in fields]

    def in_transaction(self) -> bool:
        status = self.connection.driver.info.transaction_status
        return status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def _cancel(self) -> None:
        self.connection.driver.cancel_safe(timeout=5)

    def _locate(self, table: TableName) -> Place:
        """A bare name means the first table of that name along the search path."""
        query = (
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE c.oid = to_regclass(%s)"
        )
        name = self.folded(table[-1])
        found = (
            self.connection.driver.execute(query, [self.quote(name)]).fetchone()
            if len(table) == 1
            else None
        )
        return Place(found[0], name) if found else super()._locate(table)

    def views(self, schema: str | None) -> list[str]:
        if str(schema).startswith("pg_temp_"):
            return self.inspector().get_temp_view_names()
        return super().views(schema) + self.inspector().get_materialized_view_names(schema)

    def _current_schema(self) -> str | None:
        return self.run("SELECT current_schema()")[0][0]

    def _schemas(self) -> list[str | None]:
        return [
            name for name in self.inspector().get_schema_names() if name != "information_schema"
        ]


def _copied(copy: psycopg.Copy, columns: list[Column]) -> Iterator[list[pa.Array]]:
    chunk = bytearray()
    for row in copy:
        chunk += row
        if len(chunk) >= _CHUNK_BYTES:
            yield postgres_text.read_csv(chunk, columns)
            chunk = bytearray()
    if chunk:
        yield postgres_text.read_csv(chunk, columns)
