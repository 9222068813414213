"""The interface that the live store needs of SQLite or PostgreSQL, with a pool of connections.

The live store keeps users' events and a log of the recommendation lists that a server showed.
`store.py` has its queries, and `sqlite.py` and `postgres.py` implement this interface.
"""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar

from sqlrec_runtime.errors import Error
from sqlrec_runtime.live.schema import SCHEMA_VERSION, EventRow, ListRow

Row = Sequence[Any]
Parameters = Sequence[object]

# Time limits for one statement
LIST_SECONDS = 1.0  # While a request waits for its list
USUAL_SECONDS = 10.0
ERASING_SECONDS = 3600.0  # For FORGET
_MAX_IDLE_CONNECTIONS = 8


class LiveStoreError(Error):
    """An operation on the live store failed. The cause may pass, like an outage or a full disk."""


class UnusableLiveStoreError(LiveStoreError):
    """A failure that waiting will not mend, such as a wrong password or a file that is no database."""


class _Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=_Closable)


class LiveDatabase(ABC, Generic[Connection]):
    """A database that threads share. SQL marks its parameters with `?`.

    Each statement is a transaction of its own.
    """

    title: str  # Names the database in messages, so it holds no password
    is_remote: bool
    driver_errors: tuple[type[Exception], ...]

    def __init__(self) -> None:
        # Idle connections by process id, since a connection must be neither used nor closed after a
        # fork.
        self._idle: dict[int, deque[Connection]] = {}

    @abstractmethod
    def exists(self) -> bool:
        """Whether the store's file or tables are there. Unlike other methods, it creates nothing."""

    @abstractmethod
    def rows(
        self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS
    ) -> list[Row]:
        """Runs a query and returns its rows. `seconds` is the time limit on a remote database."""

    def rows_for_a_list(
        self, columns: Sequence[str], source: str, parameters: Parameters
    ) -> list[Row]:
        """Runs SELECT `columns` FROM `source` for a request that waits, with a short time limit.

        The rows may come in any order.
        """
        return self.rows(f"SELECT {', '.join(columns)} FROM {source}", parameters, LIST_SECONDS)

    def columns(self, names: Sequence[str], source: str) -> Sequence[Sequence[Any]]:
        """Runs SELECT `names` FROM `source`, and returns a sequence of values for each column.

        This is the method for reading many rows. They may come in any order.
        """
        rows = self.rows(f"SELECT {', '.join(names)} FROM {source}")
        return list(zip(*rows, strict=True)) or [() for _ in names]

    @abstractmethod
    def change(self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS) -> int:
        """Runs a statement that writes, and returns how many rows it changed."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[EventRow] | Sequence[ListRow]) -> None:
        """Inserts the rows in one transaction, and returns once they are on disk.

        A row whose unique key is taken is skipped. Rows get their `number` in the order of the
        commits, so a reader can find the new rows by that column.
        """

    @abstractmethod
    def has_numbered(self, table: str) -> bool:
        """Whether the table has ever had a row."""

    @abstractmethod
    def wipe_deleted(self) -> None:
        """Clears what deleted rows have left in the database's files, as far as it can."""

    def close(self) -> None:
        """Closes this process's idle connections."""
        for connection in self._idle.pop(os.getpid(), ()):
            self._close(connection)

    @abstractmethod
    def _connect(self) -> Connection:
        """Opens a new connection, and creates the tables if they are missing."""

    @abstractmethod
    def _is_usable(self, connection: Connection) -> bool:
        """Whether an idle connection still leads to the database."""

    @abstractmethod
    def _translate_error(self, error: Exception) -> LiveStoreError:
        """Turns a driver's error into one whose message says what to check."""

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """Lends a connection from the pool. After any error it is closed instead of reused."""
        idle = self._idle.setdefault(os.getpid(), deque())
        connection = None
        try:
            connection = self._idle_connection(idle) or self._connect()
            yield connection
        except BaseException as error:
            if connection is not None:
                self._close(connection)
            if isinstance(error, self.driver_errors):
                raise self._translate_error(error) from None
            raise
        if len(idle) < _MAX_IDLE_CONNECTIONS:
            idle.append(connection)
        else:
            self._close(connection)

    def _idle_connection(self, idle: deque[Connection]) -> Connection | None:
        """Takes a working connection from the pool, and closes the broken ones that it meets."""
        with suppress(IndexError):  # Another thread may take the last one at any moment.
            while True:
                connection = idle.pop()
                if self._is_usable(connection):
                    return connection
                self._close(connection)
        return None

    def _close(self, connection: Connection) -> None:
        with suppress(*self.driver_errors):
            connection.close()

    def _check_version(self, version: int) -> None:
        """Raises if a newer sqlrec made the tables. `version` is that of their schema."""
        if version > SCHEMA_VERSION:
            raise UnusableLiveStoreError(
                f"The live store {self.title} was made by a newer sqlrec (schema {version}; this "
                f"one reads up to {SCHEMA_VERSION}). Upgrade sqlrec."
            )
