"""PostgreSQL, through psycopg. Rows travel by COPY in both directions."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import pyarrow as pa
import sqlalchemy as sa
from psycopg.pq import ExecStatus, TransactionStatus

from sqlrec.database import postgres_text
from sqlrec.database.base import DatabaseError, TableName
from sqlrec.database.connection import Link
from sqlrec.database.outgoing import Outgoing, OutgoingRows
from sqlrec.database.server import Answer, Place
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Column
from sqlrec.database.writing import BulkWriter
from sqlrec.language.syntax import Quoted
from sqlrec.result import Result
from sqlrec_runtime.errors import Error

_CHUNK_BYTES = 4 * 2**20
_MAX_NAME_BYTES = 63
_USE = re.compile(r'\s*USE\s+(?:"([^"]+)"|([\w$-]+))\s*', re.IGNORECASE)
_DEPENDED_ON = "2BP01"


class Postgres(BulkWriter):
    def _open(self, source: DataSource, lock_timeout: float) -> Link:
        return Link(
            source.url,
            self._emit,
            preamble="SET DateStyle = ISO; SET bytea_output = hex; SET extra_float_digits = 3",
            connect_timeout=15,
            client_encoding="utf8",
            application_name="sqlrec",
            prepare_threshold=None,
        )

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        if (use := _USE.fullmatch(sql)) is None:
            return super().execute(sql, max_rows)
        name = use[1] or use[2].lower()
        if name in self._call(lambda: self._inspector().get_schema_names()):
            return super().execute(f"SET search_path = {self._quote(name)}, public")
        if self._was_in_transaction:
            raise Error(f"There is no schema {name}, and a transaction cannot change its database.")
        self._call(lambda: self._link.switch(name))
        return Result(message="Done.")

    def folded(self, name: str) -> str:
        return name if isinstance(name, Quoted) else re.sub("[A-Z]+", lambda m: m[0].lower(), name)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        columns = self._described(sql) if self._is_query(sql) else []
        with self._link.driver.cursor() as cursor:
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

    def _fetch_some(self, cursor: Any, sql: str, max_rows: int) -> bool:
        """False for a query that changes data, which a cursor cannot hold."""
        name = f"sqlrec_{uuid.uuid4().hex}"
        with suppress(psycopg.errors.FeatureNotSupported), self._transaction():
            cursor.execute(f"DECLARE {name} CURSOR FOR {sql}")
            cursor.execute(f"FETCH {max_rows + 1} FROM {name}")
            self._link.run(f"CLOSE {name}")
            return True
        return False

    def _names(self, query: str) -> list[str]:
        return [column.name for column in self._described(query)]

    def _described(self, query: str) -> list[Column]:
        connection = self._link.driver.pgconn
        result = connection.prepare(b"", query.encode())
        if result.status != ExecStatus.COMMAND_OK:
            raise DatabaseError(result.get_error_message())
        return self._columns_of(connection.describe_prepared(b""))

    def _columns_of(self, result: Any) -> list[Column]:
        fields = range(result.nfields)
        if not fields:
            return []
        pairs = ", ".join(f"({i}, {result.ftype(i)}, {result.fmod(i)})" for i in fields)
        types = self._link.run(
            f"SELECT format_type(t::oid, m) FROM (VALUES {pairs}) v(i, t, m) ORDER BY i"
        )
        return [postgres_text.column_of(result.fname(i).decode(), types[i][0]) for i in fields]

    def _in_transaction(self) -> bool:
        status = self._link.driver.info.transaction_status
        return status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def _cancel(self) -> None:
        self._link.driver.cancel_safe(timeout=5)

    def _declared(self, column: Outgoing) -> str:
        return postgres_text.declared(column.type)

    def _load(self, table: str, rows: OutgoingRows) -> None:
        with (
            self._link.driver.cursor() as cursor,
            cursor.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy,
        ):
            for batch in self._until_stopped(rows.batches(postgres_text.spelling)):
                copy.write(postgres_text.write_csv(batch))

    def _replace(self, place: Place, rows: OutgoingRows) -> None:
        for name in (place.name, *rows.names):
            if len(name.encode()) > _MAX_NAME_BYTES:
                raise Error(
                    f"PostgreSQL would cut the name {name} to {_MAX_NAME_BYTES} bytes. Shorten it."
                )
        table, waiting = self._qualified(place), f"sqlrec_{uuid.uuid4().hex}"
        with self._transaction():
            if self._columns(place) is None:
                self._link.run(f"CREATE TABLE {table} {self._definition(rows)}")
                self._load(table, rows)
                return
            # Until the rows are here, readers of the old table are not held up.
            self._link.run(f"CREATE TEMPORARY TABLE {waiting} {self._definition(rows)}")
            self._load(waiting, rows)
            self._link.run(f"LOCK TABLE {table}")
            self._empty(place, waiting, rows)
            columns = ", ".join(map(self._quote, rows.names))
            self._link.run(
                f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {waiting}"
            )
            self._link.run(f"DROP TABLE {waiting}")

    def _empty(self, place: Place, like: str, rows: OutgoingRows) -> None:
        """Leaves an empty table with the new columns: the old one, if it fits or has a view."""
        table = self._qualified(place)
        old, new = (
            {c.name: c.native for c in self._described(f"TABLE {each}")} for each in (table, like)
        )
        if list(old.items()) != list(new.items()):
            try:
                with self._transaction():
                    self._link.run(f"DROP TABLE {table}")
                    self._link.run(f"CREATE TABLE {table} {self._definition(rows)}")
                return
            except sa.exc.DBAPIError as error:
                if getattr(error.orig, "sqlstate", None) != _DEPENDED_ON:
                    raise
        self._link.run(f"TRUNCATE {table}")
        changes = [f"DROP COLUMN {self._quote(name)}" for name in old if name not in new]
        for name, kind in new.items():
            if name not in old:
                changes.append(f"ADD COLUMN {self._quote(name)} {kind}")
            elif old[name] != kind:
                changes.append(f"ALTER COLUMN {self._quote(name)} TYPE {kind} USING NULL")
        try:
            if changes:
                self._link.run(f"ALTER TABLE {table} {', '.join(changes)}")
        except sa.exc.DBAPIError as error:
            detail = str(error.orig).partition("HINT")[0].strip()
            raise Error(
                f"A view needs a column of {place.name} that the result lacks, or has in another "
                f"type. Select that column as it was, or drop the view. {detail}"
            ) from None

    def _lock(self, table: str) -> None:
        self._link.run(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")

    def _locate(self, table: TableName) -> Place:
        """A bare name means the first of its kind along the search path."""
        query = (
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE c.oid = to_regclass(%s)"
        )
        name = self.folded(table[-1])
        found = (
            self._link.driver.execute(query, [self._quote(name)]).fetchone()
            if len(table) == 1
            else None
        )
        return Place(found[0], name) if found else super()._locate(table)

    def _views(self, schema: str | None) -> list[str]:
        return super()._views(schema) + self._inspector().get_materialized_view_names(schema)

    def _current_schema(self) -> str | None:
        return self._link.run("SELECT current_schema()")[0][0]

    def _schemas(self) -> list[str | None]:
        return [
            name for name in self._inspector().get_schema_names() if name != "information_schema"
        ]


def _copied(copy: Any, columns: list[Column]) -> Iterator[list[pa.Array]]:
    chunk = bytearray()
    for row in copy:
        chunk += row
        if len(chunk) >= _CHUNK_BYTES:
            yield postgres_text.read_csv(chunk, columns)
            chunk = bytearray()
    if chunk:
        yield postgres_text.read_csv(chunk, columns)
