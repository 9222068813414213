"""The live store's backend for PostgreSQL, which servers on several machines can share.

The live store keeps users' events and the log of lists. `LiveDatabase` documents the methods.
"""

import math
import re
import select
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict

from sqlrec_runtime.live.database import (
    ERASING_SECONDS,
    USUAL_SECONDS,
    LiveDatabase,
    LiveStoreError,
    Parameters,
    Row,
    UnusableLiveStoreError,
)
from sqlrec_runtime.live.schema import (
    EVENTS,
    LISTS,
    VERSION_TABLE,
    EventRow,
    ListRow,
    creating_statements,
)

_CONNECT_SECONDS = 2
# Matches the messages of errors that trying again will not mend
_LASTING_FAULTS = re.compile(
    "authentication|no password|pg_hba|does not exist|permission denied|no schema has been selected"
)


class _Connection(psycopg.Connection[Any]):
    """A connection whose statements fail once `deadline`, a `time.monotonic()` value, has passed.

    A server that hangs would ignore its own statement_timeout, so the client keeps the time.
    """

    deadline = math.inf

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._until_deadline(gen), *args, **kwargs)

    def _until_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Wraps one of psycopg's I/O generators, and raises if the deadline passes while it waits.

        psycopg resumes the generator ten times a second, whether or not the server has answered.
        """
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                if not ready and time.monotonic() > self.deadline:
                    raise psycopg.OperationalError("it did not answer in time")
                awaited = steps.send(ready)
        except StopIteration as finished:
            return finished.value


class PostgresDatabase(LiveDatabase[_Connection]):
    is_remote = True
    driver_errors = (psycopg.Error,)

    def __init__(self, address: str) -> None:
        super().__init__()
        try:
            parts = conninfo_to_dict(address)
        except (psycopg.Error, UnicodeError):
            parts = None
        # A password with a bare @ or / would be read as a part of the host, which messages quote.
        if parts is None or "@" in f"{parts.get('host')}{parts.get('port')}{parts.get('dbname')}":
            raise UnusableLiveStoreError(
                "The live store's address cannot be read, and is not shown because it may hold a "
                "password. Write postgresql://user:…@host:5432/database, with %40 for an @ and "
                "%2F for a / in the password."
            )
        self._settings: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **parts}
        port = f":{parts['port']}" if "port" in parts else ""
        self.title = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"

    def exists(self) -> bool:
        try:
            with self._bare_connection() as connection:
                return _has_tables(connection)
        except psycopg.Error as error:
            raise self._translate_error(error) from None

    def rows(
        self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS
    ) -> list[Row]:
        with self._connection_for(seconds) as connection:
            return connection.execute(sql.replace("?", "%s"), parameters).fetchall()

    def change(self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS) -> int:
        with self._connection_for(seconds) as connection:
            return connection.execute(sql.replace("?", "%s"), parameters).rowcount

    def insert(self, table: str, rows: Sequence[EventRow] | Sequence[ListRow]) -> None:
        columns = ", ".join(rows[0]._fields)
        # The advisory lock makes rows get their numbers in the order of the commits, and
        # synchronous_commit puts them on disk. It is all one statement, so that a client that hangs
        # cannot hold the lock.
        sql = f"""
            WITH turn AS MATERIALIZED (
                SELECT pg_advisory_xact_lock('{table}'::regclass::oid::bigint),
                    CASE WHEN current_setting('synchronous_commit') = 'off'
                        THEN set_config('synchronous_commit', 'on', true) END
            )
            INSERT INTO {table} ({columns})
            SELECT {columns} FROM turn, json_populate_recordset(NULL::{table}, ?::json)
            ON CONFLICT DO NOTHING"""
        self.change(sql, [msgspec.json.encode([row._asdict() for row in rows]).decode()])

    def has_numbered(self, table: str) -> bool:
        sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(?, 'number'))"
        return self.rows(sql, [table])[0][0] is not None

    def wipe_deleted(self) -> None:
        self.change(f"VACUUM {EVENTS}, {LISTS}", seconds=ERASING_SECONDS)

    @contextmanager
    def _connection_for(self, seconds: float) -> Iterator[_Connection]:
        with self._connection() as connection:
            connection.deadline = time.monotonic() + seconds
            yield connection

    def _bare_connection(self) -> _Connection:
        """Connects without looking for the tables."""
        # Without prepared statements, it also works through PgBouncer.
        connection = _Connection.connect(autocommit=True, prepare_threshold=None, **self._settings)
        connection.deadline = time.monotonic() + USUAL_SECONDS
        return connection

    def _connect(self) -> _Connection:
        connection = self._bare_connection()
        try:
            if not _has_tables(connection):
                _create_tables(connection)
            self._check_version(connection.execute(f"TABLE {VERSION_TABLE}").fetchall()[0][0])
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_usable(self, connection: _Connection) -> bool:
        """Whether the connection is still open. A server writes to an idle one only to close it."""
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        return not poller.poll(0)

    def _translate_error(self, error: Exception) -> LiveStoreError:
        # Only the first line is shown, since the later ones may quote a row.
        cause = str(error).partition("\n")[0].rstrip(".")
        if _LASTING_FAULTS.search(cause):
            return UnusableLiveStoreError(
                f"Cannot use the live store {self.title}: {cause}. Check its address, and that "
                "the user may create tables there."
            )
        return LiveStoreError(
            f"The live store {self.title} failed: {cause}. Check that the server runs and has room."
        )


def _has_tables(connection: _Connection) -> bool:
    sql = "SELECT 1 FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
    return bool(connection.execute(sql, [VERSION_TABLE]).fetchall())


def _create_tables(connection: _Connection) -> None:
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [VERSION_TABLE])
        if not _has_tables(connection):  # Else another server has just made them.
            for statement in creating_statements("BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"):
                connection.execute(statement)
