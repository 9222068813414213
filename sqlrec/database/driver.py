"""The base class of all databases that are reached through a driver, which is all but DuckDB.

A statement's rows always stream into a stage (Parquet on disk). Even a result that is only shown
is staged first, and then read back by an in-memory DuckDB. Ctrl-C stops a running statement.

A *rehearsal* is a dry run for compiling a script: its SQL runs, and is then undone.
"""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlrec.database.base import NO_ROWS, Stage
from sqlrec.database.duckdb import DuckDB
from sqlrec.database.safeguarded import SafeguardedDatabase
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Batches, Column, write_stage
from sqlrec.database.temporary import TemporaryTables
from sqlrec.language.dialect import tokens_of
from sqlrec.result import Result
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.spec.values.sql import distinct_names

Item = TypeVar("Item")
# Matches the first words of statements that set up the session. Those are run again on reconnecting.
SETTING = re.compile(
    r"(USE|ALTER SESSION|SET(?! (LOCAL|GLOBAL|TRANSACTION|PASSWORD|STATEMENT|IDENTITY_INSERT)))\b"
)
RECONNECTING = "The database connection was lost, with any temporary tables. Connecting again."
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE", "(")  # The first words of queries
# The last word of a message such as "3 rows inserted."
_CHANGES = {"INSERT": "inserted", "UPDATE": "updated", "DELETE": "deleted"}
_OPENING_CHARACTERS = 4000  # How much of a statement is tokenized to find its first words


class Answer(NamedTuple):
    """What the server returns for one statement."""

    columns: list[Column]  # Empty for a statement that returns no rows
    batches: Batches = ()
    changed: int = -1  # The number of rows that were changed, or -1 if the server does not say


class DriverDatabase(SafeguardedDatabase):
    def __init__(self, source: DataSource, emit: Listener) -> None:
        super().__init__(emit)
        self.dialect = source.dialect
        self._temporary = TemporaryTables(source.dialect)
        self._stopping = threading.Event()  # Set by Ctrl-C
        self._local: DuckDB | None = None  # Reads staged rows
        self._rehearsing = False  # True inside `rehearsal`

    @abstractmethod
    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        """Runs `work` so that Ctrl-C can stop it. Every use of the connection must pass here.

        It reconnects if needed, and refuses `sql` if that names a temporary table which was lost
        with an earlier connection.
        """

    @abstractmethod
    def _answer(self, sql: str, max_rows: int | None) -> AbstractContextManager[Answer]:
        """Runs a statement. With `max_rows`, the answer may stop once it has more rows than that."""

    @abstractmethod
    def _names(self, query: str) -> list[str]:
        """Returns the names of a query's columns, which may repeat."""

    @abstractmethod
    def _cancel(self) -> None:
        """Stops the running statement. It is called from another thread."""

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        with scratch_folder() as folder:
            outcome = self._call(lambda: self._run(sql, folder / "rows.parquet", max_rows), sql)
            if isinstance(outcome, Stage):
                return self.read_stages([outcome], max_rows)
        verb = _CHANGES.get(self._first_word(sql))
        if verb and outcome >= 0:
            return Result(message=f"{count_of(outcome, 'row')} {verb}.")
        return Result(message="Done.")

    def query_columns(self, query: str) -> list[str]:
        return distinct_names(self._call(lambda: self._names(query), query))

    def stage(self, query: str, path: Path) -> Stage:
        outcome = self._call(lambda: self._run(query, path, max_rows=None), query)
        if not isinstance(outcome, Stage):
            raise Error(NO_ROWS)
        return outcome

    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result:
        # The DuckDB is kept, since opening one takes longer than a small query does.
        self._local = self._local or DuckDB.in_memory(self._emit)
        return self._local.read_stages([stage.as_returned() for stage in stages], max_rows)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Makes `execute` refuse, in the block, what cannot be undone. A subclass undoes the rest."""
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False

    def close(self) -> None:
        if self._local is not None:
            self._local.close()

    def until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items, but raises before the next one once Ctrl-C has been pressed."""
        for item in items:
            self._raise_if_stopped()
            yield item

    def _raise_if_stopped(self) -> None:
        if self._stopping.is_set():
            raise Error("The statement was stopped.")

    def _run(self, sql: str, path: Path, max_rows: int | None) -> Stage | int:
        """Runs a statement. Returns its rows staged at `path`, or else how many rows it changed."""
        with self._answer(sql, max_rows) as answer:
            outcome: Stage | int = answer.changed
            if answer.columns:
                outcome = write_stage(path, answer.columns, self.until_stopped(answer.batches))
        self._note_temporary_tables(sql)
        return outcome

    def _note_temporary_tables(self, sql: str) -> None:
        self._temporary.follow(sql, self._first_word(sql))

    def _cannot_undo(self, sql: str) -> Error:
        """Returns the error for a statement that compiling would have to undo, and cannot."""
        return Error(
            f"Compiling undoes the plain SQL that it runs, and this database cannot undo "
            f"{self._first_word(sql)}. Run that statement first, and compile the rest."
        )

    def _first_words(self, sql: str) -> str:
        """Returns a statement's first three words, in capitals and without comments."""
        tokens = tokens_of(sql[:_OPENING_CHARACTERS], self.dialect)
        return " ".join(token.text.upper() for token in tokens[:3])

    def _first_word(self, sql: str) -> str:
        return self._first_words(sql).partition(" ")[0]

    def _is_query(self, sql: str) -> bool:
        return self._first_word(sql) in _QUERY_STARTS
