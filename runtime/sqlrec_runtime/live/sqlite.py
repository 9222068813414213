"""The live store's backend for one SQLite file, which the processes of one machine can share.

The live store keeps users' events and the log of lists. `LiveDatabase` documents the methods.
"""

import errno
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sqlrec_runtime.live.database import (
    USUAL_SECONDS,
    LiveDatabase,
    LiveStoreError,
    Parameters,
    Row,
    UnusableLiveStoreError,
)
from sqlrec_runtime.live.schema import VERSION_TABLE, EventRow, ListRow, creating_statements

_ROWS_IN_A_STATEMENT = 500  # SQLite limits the parameters of one statement.
_KEPT_LOG_BYTES = 2**25  # The write-ahead log is cut back to this size after a checkpoint.
# The events' column `value` as a JSON number with all its digits
_EXACT_VALUE = "json(iif(value IS NULL, NULL, printf('%!.17g', value)))"
# The errors that trying again will not mend
_LASTING_FAULTS = {"SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_READONLY", "SQLITE_CANTOPEN"}


class _Connection(sqlite3.Connection):
    inode: int  # Of the file when the connection was opened


class SqliteDatabase(LiveDatabase[_Connection]):
    is_remote = False
    driver_errors = (sqlite3.Error, OSError)

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.title = str(path)

    def exists(self) -> bool:
        return self._path.exists()

    def rows(
        self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS
    ) -> list[Row]:
        with self._connection() as connection:  # A reader never waits for a writer.
            return connection.execute(sql, parameters).fetchall()

    def rows_for_a_list(
        self, columns: Sequence[str], source: str, parameters: Parameters
    ) -> list[Row]:
        # All rows come as one JSON value, since Python's driver releases the GIL at every row, and
        # would then wait behind the other threads.
        sql = f"SELECT json_group_array(json_array({', '.join(columns)})) FROM {source}"
        rows: list[Row] = msgspec.json.decode(self.rows(sql, parameters)[0][0])
        return rows

    def columns(self, names: Sequence[str], source: str) -> Sequence[Sequence[Any]]:
        # Each column comes as one JSON array, which takes half the driver's time. SQLite's JSON
        # would round a float, so `value` is spelled out.
        expressions = (_EXACT_VALUE if name == "value" else name for name in names)
        arrays = ", ".join(f"json_group_array({expression})" for expression in expressions)
        (texts,) = self.rows(f"SELECT {arrays} FROM {source}")
        return [msgspec.json.decode(text) for text in texts]

    def change(self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS) -> int:
        with self._connection() as connection:
            return connection.execute(sql, parameters).rowcount

    def insert(self, table: str, rows: Sequence[EventRow] | Sequence[ListRow]) -> None:
        columns = rows[0]._fields
        row_marks = f"({', '.join('?' * len(columns))})"
        needs_several_statements = len(rows) > _ROWS_IN_A_STATEMENT
        with self._connection() as connection:
            if needs_several_statements:
                connection.execute("BEGIN IMMEDIATE")
            for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
                part = rows[start : start + _ROWS_IN_A_STATEMENT]
                connection.execute(
                    f"INSERT INTO {table} ({', '.join(columns)}) "
                    f"VALUES {', '.join([row_marks] * len(part))} ON CONFLICT DO NOTHING",
                    list(chain.from_iterable(part)),
                )
            if needs_several_statements:
                connection.execute("COMMIT")

    def has_numbered(self, table: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_sequence WHERE name = ?", [table]))

    def wipe_deleted(self) -> None:
        with self._connection() as connection:
            # A row that once moved between pages may have left a copy, which only a rewrite clears.
            connection.execute("VACUUM")
            deadline = time.monotonic() + 3 * USUAL_SECONDS
            # The checkpoint's first value is 1 while a reader blocks it.
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise LiveStoreError(
                        f"Another program keeps reading the live store {self.title}, so the erased "
                        "rows are still in its write-ahead log. Close that program, and run this again."
                    )
                time.sleep(0.05)

    def _connect(self) -> _Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # The file holds what people did, so only its owner may read it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(
            self._path,
            timeout=USUAL_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        try:
            connection.inode = self._path.stat().st_ino
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")
            if VERSION_TABLE not in _tables_of(connection):
                self._create_tables(connection)
            self._check_version(connection.execute(f"SELECT * FROM {VERSION_TABLE}").fetchone()[0])
        except BaseException:
            connection.close()
            raise
        return connection

    def _create_tables(self, connection: _Connection) -> None:
        tables = _tables_of(connection)
        if tables and VERSION_TABLE not in tables:
            raise UnusableLiveStoreError(
                f"{self.title} holds other tables than a live store's. Name a file of its own."
            )
        _use_write_ahead_log(connection)
        connection.execute("BEGIN IMMEDIATE")
        if not _tables_of(connection):  # Else another process has just made them.
            # With these columns in the index, a list finds all that it reads on one page, however
            # large the store is.
            covered = ", time, item_id, kind"
            for statement in creating_statements("INTEGER PRIMARY KEY AUTOINCREMENT", covered):
                connection.execute(statement)
        connection.execute("COMMIT")

    def _is_usable(self, connection: _Connection) -> bool:
        """Whether the path still leads to the open file. Writes to a deleted file would be lost."""
        with suppress(OSError):
            return self._path.stat().st_ino == connection.inode
        return False

    def _translate_error(self, error: Exception) -> LiveStoreError:
        if isinstance(error, OSError):
            is_lasting = error.errno not in (errno.ENOSPC, errno.EDQUOT)
            cause = str(error.strerror)
        else:
            is_lasting = getattr(error, "sqlite_errorname", "") in _LASTING_FAULTS
            cause = str(error)
        if is_lasting:
            return UnusableLiveStoreError(
                f"Cannot use the live store {self.title}: {cause}. Check the file and its "
                "permissions, or name another with --live-store."
            )
        return LiveStoreError(
            f"The live store {self.title} failed: {cause}. Check that its disk has room, and that "
            "no other program holds it locked."
        )


def _tables_of(connection: _Connection) -> list[str]:
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return [name for (name,) in rows]


def _use_write_ahead_log(connection: _Connection) -> None:
    """Switches the file to WAL mode, and retries while it is locked.

    This one change does not wait for a lock by itself, and workers start side by side.
    """
    deadline = time.monotonic() + USUAL_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
