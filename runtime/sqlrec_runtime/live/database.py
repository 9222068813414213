"""What the live store needs of SQLite or PostgreSQL, and the connections that threads share."""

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

# The most seconds that a statement may take
LIST_SECONDS = 1.0
USUAL_SECONDS = 10.0
ERASING_SECONDS = 3600.0
_MAX_IDLE_CONNECTIONS = 8


class LiveStoreError(Error):
    """The live store did not do what was asked. It may be away or full, and that may pass."""


class UnusableLiveStoreError(LiveStoreError):
    """Waiting will not help, as with a wrong password or a file that is no database."""


class _Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=_Closable)


class LiveDatabase(ABC, Generic[Connection]):
    """Statements mark their parameters with ?. Each is a transaction of its own."""

    title: str  # For messages. It holds no secret.
    is_remote: bool
    driver_errors: tuple[type[Exception], ...]

    def __init__(self) -> None:
        # By process, since a connection must be neither used nor closed after a fork.
        self._idle: dict[int, deque[Connection]] = {}

    @abstractmethod
    def exists(self) -> bool:
        """Whether the tables are there. It does not make them, as every other method does."""

    @abstractmethod
    def rows(
        self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS
    ) -> list[Row]:
        """The result of a query."""

    def rows_for_a_list(
        self, columns: Sequence[str], source: str, parameters: Parameters
    ) -> list[Row]:
        """SELECT columns FROM source, in any order, for a request that waits for it."""
        return self.rows(f"SELECT {', '.join(columns)} FROM {source}", parameters, LIST_SECONDS)

    def columns(self, names: Sequence[str], source: str) -> Sequence[Sequence[Any]]:
        """SELECT names FROM source, in any order, with a sequence for each column. It is for many rows."""
        rows = self.rows(f"SELECT {', '.join(names)} FROM {source}")
        return list(zip(*rows, strict=True)) or [() for _ in names]

    @abstractmethod
    def change(self, sql: str, parameters: Parameters = (), seconds: float = USUAL_SECONDS) -> int:
        """Runs a statement that writes, and returns the count of its rows."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[EventRow] | Sequence[ListRow]) -> None:
        """All rows or none, but for those whose key is taken. They are on disk when it returns.

        Rows get their numbers in the order of the commits, so a reader can follow them by number.
        """

    @abstractmethod
    def has_numbered(self, table: str) -> bool:
        """Whether the table has ever had a row."""

    @abstractmethod
    def wipe_deleted(self) -> None:
        """Clears what deleted rows have left in the database's files, as far as it can."""

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            self._close(connection)

    @abstractmethod
    def _connect(self) -> Connection:
        """A new connection, to a database that has the tables."""

    @abstractmethod
    def _is_sound(self, connection: Connection) -> bool:
        """Whether an idle connection still leads to the database."""

    @abstractmethod
    def _explained(self, error: Exception) -> LiveStoreError: ...

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        idle = self._idle.setdefault(os.getpid(), deque())
        connection = None
        try:
            connection = self._idle_connection(idle) or self._connect()
            yield connection
        except BaseException as error:
            if connection is not None:
                self._close(connection)
            if isinstance(error, self.driver_errors):
                raise self._explained(error) from None
            raise
        if len(idle) < _MAX_IDLE_CONNECTIONS:
            idle.append(connection)
        else:
            self._close(connection)

    def _idle_connection(self, idle: deque[Connection]) -> Connection | None:
        with suppress(IndexError):  # Another thread may take the last one at any moment.
            while not self._is_sound(connection := idle.pop()):
                self._close(connection)
            return connection
        return None

    def _close(self, connection: Connection) -> None:
        with suppress(*self.driver_errors):
            connection.close()

    def _check_version(self, version: int) -> None:
        if version > SCHEMA_VERSION:
            raise UnusableLiveStoreError(
                f"The live store {self.title} was made by a newer sqlrec (schema {version}; this "
                f"one reads up to {SCHEMA_VERSION}). Upgrade sqlrec."
            )
