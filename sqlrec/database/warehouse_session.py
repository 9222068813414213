"""The connection to a warehouse (Spark, Hive, ClickHouse or MaxCompute), and its statements.

A server may end an idle session, as it may during a long training. The next statement then opens a
new session, and runs the user's SET and USE statements again. `warehouse.py` builds on this class,
and adds the catalog and the writing of tables.
"""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlrec.database.base import DatabaseError, Place, Row, full_disk
from sqlrec.database.driver import RECONNECTING, SETTING, DriverDatabase, Item
from sqlrec.database.sources import DataSource
from sqlrec.interrupts import interruptible
from sqlrec.language.dialect import tokens_of
from sqlrec.result import Result
from sqlrec_runtime.errors import Error, redact
from sqlrec_runtime.scratch import says_disk_is_full
from sqlrec_runtime.spec.events import Listener

# Nothing can be undone here, so a rehearsal (a dry run) allows only queries and these statements.
_HARMLESS = re.compile(r"(SET|RESET|USE|SHOW|DESC(RIBE)?|CREATE TEMP(ORARY)?)\b")


class WarehouseSession(DriverDatabase):
    """Runs statements in a session that is opened on first use, and reopened if it was lost."""

    driver_errors: tuple[type[Exception], ...]  # The exceptions that the driver raises

    def __init__(self, source: DataSource, emit: Listener) -> None:
        super().__init__(source, emit)
        self._source = source
        self._is_open = False
        self._settings: list[str] = []  # The user's SET and USE statements
        self._home: Place | None = None  # The current schema, as a place without a name
        self._unstoppable = threading.Lock()  # Held in `uninterrupted`

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _ping(self) -> None:
        """Raises if the server has dropped the session."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    @abstractmethod
    def _message(self, error: Exception) -> str:
        """Returns the server's own message, without its stack trace."""

    @abstractmethod
    def _current_schema(self) -> Place: ...

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        opening = self._first_words(sql)
        if self._rehearsing and not (self._is_query(sql) or _HARMLESS.match(opening)):
            raise self._cannot_undo(sql)
        result = super().execute(sql, max_rows)
        if SETTING.match(opening) or opening.startswith("RESET"):
            self._settings.append(sql)
            self._home = None
        return result

    def close(self) -> None:
        self._drop_session()
        super().close()

    def run(self, sql: str) -> list[Row]:
        """Runs one of sqlrec's own statements, and returns all its rows."""
        if not self._unstoppable.locked():
            self._raise_if_stopped()
        with self._translating_errors(), self._answer(sql, max_rows=None) as answer:
            rows: list[Row] = []
            for batch in answer.batches:
                rows += zip(*(array.to_pylist() for array in batch), strict=True)
            return rows

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Makes Ctrl-C wait for the end of the block, whose statements make sense only together."""
        with self._unstoppable:
            self._stopping.clear()  # The block must run after a Ctrl-C too, as when it tidies up.
            yield

    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        def guarded() -> Item:
            self._open_session()
            self._temporary.check_sql(sql)
            with self._translating_errors():
                return work()

        def cancel() -> None:
            with self._unstoppable, suppress(Exception):
                self._stopping.set()
                if self._is_open:
                    self._cancel()

        self._stopping.clear()
        return interruptible(guarded, cancel)

    def _open_session(self) -> None:
        """Connects, or reconnects if the server ended the session, as it may in a long training."""
        if self._is_open:
            with suppress(*self.driver_errors):
                self._ping()
                return
            self._drop_session()
            if self._temporary.lose() or self._settings:
                self.warn(RECONNECTING)
        with self._translating_errors(f"Cannot connect to {redact(self._source.url)}: "):
            self._connect()
        self._is_open = True
        try:
            for statement in self._settings:
                self.run(statement)
        except Error:
            self._drop_session()
            raise

    def _drop_session(self) -> None:
        """Disconnects if the session is open, and ignores the driver's errors in doing so."""
        if self._is_open:
            self._is_open = False
            with suppress(*self.driver_errors):
                self._disconnect()

    @contextmanager
    def _translating_errors(self, prefix: str = "") -> Iterator[None]:
        """Turns the driver's errors into DatabaseErrors, whose messages start with `prefix`."""
        try:
            yield
        except self.driver_errors as error:
            if isinstance(error, OSError) and (error.filename or says_disk_is_full(str(error))):
                raise  # Hive's driver raises OSError, but this one is from our own disk.
            complaint = self._message(error).strip()
            if says_disk_is_full(str(error)):
                raise full_disk(redact(self._source.url), complaint) from None
            raise DatabaseError(prefix + complaint) from None

    @property
    def _current(self) -> Place:
        """The current catalog and schema. The server is asked only if they are not known."""
        self._home = self._home or self._current_schema()
        return self._home

    def _is_query(self, sql: str) -> bool:
        if self._first_word(sql) not in ("WITH", "FROM"):
            return super()._is_query(sql)
        # In HiveQL, an INSERT may also start with WITH or FROM.
        return not any(word == "INSERT" for word, _ in self._outer_words(sql))

    def _outer_words(self, sql: str) -> Iterator[tuple[str, int]]:
        """Yields each token outside of brackets, in capitals, with its offset in `sql`."""
        depth = 0
        for token in tokens_of(sql, self.dialect):
            depth += (token.text == "(") - (token.text == ")")
            if not depth:
                yield token.text.upper(), token.span.start
