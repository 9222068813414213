"""What all databases behind SQLAlchemy share."""

import re
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import sqlalchemy as sa

from sqlrec.database.base import Database, Stage, TableInfo, TableName, Write
from sqlrec.database.connection import Link
from sqlrec.database.duckdb import DuckDB
from sqlrec.database.outgoing import OutgoingRows
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Batches, Column, write_stage
from sqlrec.interrupts import interruptible
from sqlrec.language.dialect import sql_tokens
from sqlrec.language.tables import tables_named
from sqlrec.result import Result
from sqlrec_runtime.errors import Error, count_of, suggest
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.spec.sql import distinct_names

Item = TypeVar("Item")
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE", "(")
_CHANGES = {"INSERT": "inserted", "UPDATE": "updated", "DELETE": "deleted"}
_TRANSACTION = re.compile(r"(BEGIN|START TRANSACTION|COMMIT|END|ROLLBACK)\b(?! TO\b)")
_UNDONE = re.compile(
    r"(SELECT|WITH|INSERT|UPDATE|DELETE|REPLACE|SET|USE|SHOW|(CREATE|DROP) TEMPORARY)\b"
)
_SETTING = re.compile(r"(USE|SET(?! (LOCAL|GLOBAL|TRANSACTION|PASSWORD|STATEMENT)))\b")


class Answer(NamedTuple):
    columns: list[Column]  # Empty for a statement that returns no rows
    batches: Batches = ()
    changed: int = -1


class Place(NamedTuple):
    schema: str | None
    name: str


class Server(Database):
    undoes_ddl = True

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        self._dialect = source.dialect
        self._emit = emit
        self._link = self._open(source, lock_timeout)
        self._stopping = threading.Event()
        self._rehearsing = self._was_in_transaction = False

    @abstractmethod
    def _open(self, source: DataSource, lock_timeout: float) -> Link: ...

    @abstractmethod
    def _answer(self, sql: str, max_rows: int | None) -> AbstractContextManager[Answer]:
        """Runs a statement. With `max_rows`, a few more than that are enough."""

    @abstractmethod
    def _names(self, query: str) -> list[str]: ...

    @abstractmethod
    def _in_transaction(self) -> bool: ...

    @abstractmethod
    def _cancel(self) -> None:
        """Called from another thread."""

    @abstractmethod
    def _merge(
        self, place: Place, rows: OutgoingRows, spellings: dict[str, str], partition: str | None
    ) -> None:
        """Add the rows, in place of any that share their values in `partition`."""

    @abstractmethod
    def _replace(self, place: Place, rows: OutgoingRows) -> None: ...

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        opening = self._opening(sql)
        if self._rehearsing and _TRANSACTION.match(opening):
            return Result()
        if self._rehearsing and not self.undoes_ddl and not _UNDONE.match(opening):
            raise Error(
                f"Compiling undoes the plain SQL that it runs, and this database cannot undo "
                f"{self._first_word(sql)}. Run that statement first, and compile the rest."
            )
        with tempfile.TemporaryDirectory() as folder:
            found = self._call(lambda: self._run(sql, Path(folder, "rows.parquet"), max_rows))
            if _SETTING.match(opening) and not self._was_in_transaction:
                self._link.settings.append(sql)
            if isinstance(found, Stage):
                return self.read_stages([found], max_rows)
        verb = _CHANGES.get(self._first_word(sql))
        return Result(
            message=f"{count_of(found, 'row')} {verb}." if verb and found >= 0 else "Done."
        )

    def query_columns(self, query: str) -> list[str]:
        return distinct_names(self._call(lambda: self._names(query)))

    def stage(self, query: str, path: Path) -> Stage:
        found = self._call(lambda: self._run(query, path, None))
        if not isinstance(found, Stage):
            raise Error("This statement returns no rows. Write a query.")
        return found

    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result:
        with closing(DuckDB(None, 0, self._emit)) as local:
            return local.read_stages([stage.as_returned() for stage in stages], max_rows)

    def table_columns(self, table: TableName) -> list[str] | None:
        def find() -> list[str] | None:
            place = self._locate(table)
            if place.name in self._views(place.schema):
                raise Error(f"{'.'.join(table)} is a view. Write to another name.")
            return self._columns(place)

        return self._call(find)

    def reads(self, query: str, table: TableName) -> bool:
        def search(sql: str, target: Place, seen: set[Place]) -> bool:
            for name in tables_named(sql, self._dialect):
                with suppress(Error):
                    place = self._locate(name[-2:])
                    if (place.schema, place.name.lower()) == (target.schema, target.name.lower()):
                        return True
                    if place not in seen and place.name in self._views(place.schema):
                        seen.add(place)
                        if search(self._view_definition(place), target, seen):
                            return True
            return False

        return self._call(lambda: search(query, self._locate(table), set()))

    def _write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        def work() -> None:
            place, rows = self._locate(table), OutgoingRows(stages)
            existing = self._columns(place) if write.keeps_rows else None
            if existing is None:
                self._replace(place, rows)
            else:
                self._merge(
                    place, rows, write.bind(table, rows.names, existing), write.partition_by
                )

        self._call(work)

    def register(self, name: str, table: pa.Table) -> None:
        raise Error(
            f"A data frame such as {name} can be a table only on DuckDB. "
            "Save it as a file, and load that with `sqlrec import`."
        )

    def unregister(self, name: str) -> None:
        pass  # None can have been registered.

    def tables(self) -> list[TableInfo]:
        def find() -> Iterator[TableInfo]:
            inspector = self._inspector()
            for schema in self._schemas():
                shown = None if schema == self._current_schema() else schema
                views = self._views(schema)
                found = inspector.get_multi_columns(schema, kind=sa.engine.ObjectKind.ANY)
                for (_, name), columns in sorted(found.items()):
                    path = [*filter(None, [shown]), name]
                    types = {each["name"]: self._type_text(each["type"]) for each in columns}
                    kind = "view" if name in views else "table"
                    yield TableInfo(".".join(path), ".".join(map(self.spelled, path)), kind, types)

        return sorted(self._call(lambda: list(find())), key=lambda table: "." in table.name)

    def spelled(self, name: str) -> str:
        is_plain = name.isidentifier() and self.folded(name) == name
        reserved = self._link.engine.dialect.identifier_preparer.reserved_words
        return name if is_plain and name.lower() not in reserved else self._quote(name)

    @contextmanager
    def browsing(self) -> Iterator[None]:
        if self._was_in_transaction:
            raise Error("A transaction is open.")
        yield

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        if self._was_in_transaction:
            raise Error("A transaction is open. COMMIT it or ROLLBACK first.")
        self._call(lambda: self._link.run("BEGIN"))
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False
            self._call(lambda: self._link.run("ROLLBACK"))

    def close(self) -> None:
        self._link.close()

    def _call(self, work: Callable[[], Item]) -> Item:
        """Every use of the connection passes here, so that Ctrl-C can stop it."""

        def guarded() -> Item:
            try:
                with self._link.explained():
                    if not self._was_in_transaction:  # Its loss must be an error.
                        self._link.revive()
                    return work()
            finally:
                self._was_in_transaction = False
                with suppress(Exception):
                    self._was_in_transaction = self._link.is_open and self._in_transaction()

        def cancel() -> None:
            self._stopping.set()
            with suppress(Exception):
                if self._link.is_open:
                    self._cancel()

        self._stopping.clear()
        return interruptible(guarded, cancel)

    def _until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self._stopping.is_set():
                raise Error("The statement was stopped.")
            yield item

    def _run(self, sql: str, path: Path, max_rows: int | None) -> Stage | int:
        with self._answer(sql, max_rows) as answer:
            if not answer.columns:
                return answer.changed
            return write_stage(path, answer.columns, self._until_stopped(answer.batches))

    def _locate(self, table: TableName) -> Place:
        """An existing table as it is spelled, whatever case it was typed in; else a new one."""
        *prefix, name = map(self.folded, table)
        schema, known = self._current_schema(), self._inspector().get_schema_names()
        if prefix:
            schema = _spelling(prefix[-1], known)
            if schema not in known or prefix[:-1] not in ([], [self._link.url.database]):
                message = f"There is no schema {'.'.join(prefix)} for the table {name}."
                raise Error(f"{message} Make it with CREATE SCHEMA.{suggest(prefix[-1], known)}")
        elif schema is None and known:
            raise Error(
                f"No database is selected for the table {name}. Write USE and its name first."
            )
        return Place(
            schema,
            _spelling(name, [*self._inspector().get_table_names(schema), *self._views(schema)]),
        )

    def _columns(self, place: Place) -> list[str] | None:
        if not self._inspector().has_table(place.name, place.schema):
            return None
        return self._names(f"SELECT * FROM {self._qualified(place)}")

    def _views(self, schema: str | None) -> list[str]:
        return self._inspector().get_view_names(schema)

    def _view_definition(self, place: Place) -> str:
        return self._inspector().get_view_definition(place.name, place.schema)

    def _current_schema(self) -> str | None:
        return self._inspector().default_schema_name

    def _schemas(self) -> list[str | None]:
        """Those that are listed."""
        return [self._current_schema()]

    def _inspector(self) -> sa.Inspector:
        return sa.inspect(self._link.connection)

    def _type_text(self, kind: Any) -> str:
        return (
            "" if isinstance(kind, sa.types.NullType) else kind.compile(self._link.engine.dialect)
        )

    def _quote(self, name: str) -> str:
        quoted = self._link.engine.dialect.identifier_preparer.quote_identifier(name)
        # SQLAlchemy doubles % for drivers that take parameters, and we pass none.
        return quoted.replace("%%", "%") if quoted.count("%") > name.count("%") else quoted

    def _qualified(self, place: Place) -> str:
        return ".".join(self._quote(part) for part in place if part is not None)

    def _opening(self, sql: str) -> str:
        tokens, _ = sql_tokens(sql, 0, min(len(sql), 4000), self._dialect)
        return " ".join(token.text.upper() for token in tokens[:3])

    def _first_word(self, sql: str) -> str:
        return self._opening(sql).partition(" ")[0]

    def _is_query(self, sql: str) -> bool:
        return self._first_word(sql) in _QUERY_STARTS


def _spelling(name: str, known: list[str]) -> str:
    alike = [each for each in known if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name
