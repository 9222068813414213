"""PostgreSQL, through psycopg. Rows travel by COPY in both directions.

A `Place` is a table's catalog, schema and name. `sqlalchemy.py` and `driver.py` document the
methods that are overridden here.
"""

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

_CHUNK_BYTES = 4 * 2**20  # How much of COPY's output is parsed at a time
# Captures the name of USE "name" or USE name
_USE = re.compile(r'\s*USE\s+(?:"([^"]+)"|([\w$-]+))\s*', re.IGNORECASE)
# The settings under which the server writes values as `postgres_text` expects them
_FORMATS = ("DateStyle = ISO", "bytea_output = hex", "extra_float_digits = 3")
# Finds a table's ancestors and descendants. The rows of a partition, or of a table that inherits,
# are also rows of the tables above it.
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
    begin = "; ".join(["BEGIN", *(f"SET LOCAL {setting}" for setting in _FORMATS)])

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        return Connection(
            source.url,
            preamble="; ".join(f"SET {setting}" for setting in _FORMATS),
            connect_timeout=15,
            client_encoding="utf8",
            application_name="sqlrec",
            # No prepared statements, which a connection pooler may not support
            prepare_threshold=None,
        )

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        """Also understands USE, which PostgreSQL lacks. It selects a schema, or else a database."""
        use = _USE.fullmatch(sql)
        if use is None:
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
        if isinstance(name, Quoted):
            return name
        return re.sub("[A-Z]+", lambda letters: letters[0].lower(), name)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        is_query = self._is_query(sql)
        with (
            self._in_one_session() if is_query else nullcontext(),
            self.connection.driver.cursor() as cursor,
        ):
            columns = self.result_columns(sql) if is_query else []
            if columns and max_rows is None:
                with cursor.copy(f"COPY ({sql}\n) TO STDOUT (FORMAT csv)") as copy:
                    yield Answer(columns, _copy_batches(copy, columns))
                return
            is_fetched = False
            if columns and max_rows is not None:
                is_fetched = self._fetch_some(cursor, sql, max_rows)
            if not is_fetched:
                cursor.execute(sql)
            result = cursor.pgresult
            columns = self._columns_of(result)
            texts = (
                pa.array(
                    [result.get_value(row, index) for row in range(result.ntuples)], pa.string()
                )
                for index in range(len(columns))
            )
            yield Answer(columns, [list(map(postgres_text.parse, texts, columns))], cursor.rowcount)

    def _fetch_some(self, cursor: psycopg.Cursor, sql: str, max_rows: int) -> bool:
        """Fetches up to `max_rows` + 1 rows into `cursor`, through a cursor on the server.

        Returns False for a query that changes data, since the server allows no cursor for that.
        """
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
        """Returns a query's columns with their types. The query is only prepared, not run.

        Raises a DatabaseError if the server rejects the query.
        """
        with self._in_one_session():
            connection = self.connection.driver.pgconn
            result = connection.prepare(b"", query.encode())
            if result.status != ExecStatus.COMMAND_OK:
                raise DatabaseError(result.get_error_message())
            return self._columns_of(connection.describe_prepared(b""))

    @contextmanager
    def _in_one_session(self) -> Iterator[None]:
        """Runs the block in a transaction, so that a pooler such as PgBouncer keeps it in one session."""
        with nullcontext() if self.in_transaction() else self.transaction():
            yield

    def _note_temporary_tables(self, sql: str) -> None:
        """Asks the catalog which temporary tables exist, instead of reading that from the SQL."""
        # These make no table, and a query after one would fix the snapshot and the isolation level.
        if self._first_word(sql) not in ("BEGIN", "START", "SET", "SAVEPOINT", "LOCK"):
            query = "SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()"
            rows = self.run(f"{query} AND relkind IN ('r', 'v', 'p')")
            self._temporary.set_live([name for (name,) in rows])

    def _tables_sharing_rows(self, place: Place) -> list[Place]:
        relatives = self.connection.driver.execute(_RELATIVES, [self.qualified(place)])
        return [place, *(Place(*row) for row in relatives)]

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
        """Resolves a name. A bare one means the first table of that name along the search path."""
        if len(table) == 1:
            query = (
                "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
                "WHERE c.oid = to_regclass(%s)"
            )
            name = self.folded(table[0])
            row = self.connection.driver.execute(query, [self.quote(name)]).fetchone()
            if row:
                return Place(row[0], name)
        return super()._locate(table)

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


def _copy_batches(copy: psycopg.Copy, columns: list[Column]) -> Iterator[list[pa.Array]]:
    """Yields the output of COPY TO STDOUT as batches, with one array for each column."""
    chunk = bytearray()
    for row in copy:
        chunk += row
        if len(chunk) >= _CHUNK_BYTES:
            yield postgres_text.read_csv(chunk, columns)
            chunk = bytearray()
    if chunk:
        yield postgres_text.read_csv(chunk, columns)
