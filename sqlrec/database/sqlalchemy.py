"""The base class of the databases behind SQLAlchemy: SQLite, PostgreSQL, MySQL and the generic path.

It handles transactions, reconnecting, and finding tables in the catalog. A subclass reads rows
through its own driver, and names the `TableWriter` that writes its tables.

A `Place` is a table's catalog, schema and name. A *rehearsal* is a dry run for compiling a script:
its SQL runs, and is then undone. A statement's *opening* is its first three words, in capitals.
"""

import re
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

import sqlalchemy as sa

from sqlrec.database.base import (
    Place,
    Row,
    Stage,
    TableInfo,
    TableName,
    Write,
    columns_of,
    no_such_schema,
)
from sqlrec.database.connection import Connection
from sqlrec.database.driver import RECONNECTING, SETTING, DriverDatabase, Item
from sqlrec.database.sources import DataSource
from sqlrec.database.writers.base import TableWriter
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec.database.writers.runners import SqlAlchemyRunner
from sqlrec.database.writers.safeguard import FinishedWrite, Safeguard
from sqlrec.interrupts import interruptible
from sqlrec.language.tables import tables_named
from sqlrec.result import Result
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener

# Matches the opening of a statement that begins or ends a transaction
_TRANSACTION = re.compile(
    r"(BEGIN|(START|PREPARE) TRANSACTION|COMMIT|END|ABORT|ROLLBACK)\b(?! TO\b)"
)
# These can be rolled back even in a database such as MySQL, where CREATE, ALTER and DROP commit.
_CAN_ROLL_BACK = re.compile(
    r"(SELECT|WITH|INSERT|UPDATE|DELETE|REPLACE|SET|USE|SHOW|(CREATE|DROP) TEMPORARY)\b"
)


class SqlAlchemyDatabase(DriverDatabase):
    """A database behind SQLAlchemy. The public methods that `Database` lacks serve its writer."""

    writer: type[TableWriter[SqlAlchemyRunner]]
    undoes_ddl = True  # Whether ROLLBACK undoes CREATE, ALTER and DROP
    begin = "BEGIN"  # The statement that starts sqlrec's own transactions

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, emit)
        self.connection = self._open(source, lock_timeout)
        self._after_transaction: list[str] = []  # Statements that wait for the transaction's end
        self._was_in_transaction = False  # Whether one was open when the last `_call` ended

    @abstractmethod
    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        """Returns the connection to the data source."""

    @abstractmethod
    def in_transaction(self) -> bool: ...

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        opening = self._first_words(sql)
        if self._rehearsing and _TRANSACTION.match(opening):
            return Result()
        if self._rehearsing and not self._can_roll_back(opening):
            raise self._cannot_undo(sql)
        result = super().execute(sql, max_rows)
        # A setting inside a transaction may be rolled back, so it is not kept for a reconnection.
        if SETTING.match(opening) and not self._was_in_transaction:
            self.connection.settings.append(sql)
        self._give_held_advice()
        return result

    def _can_roll_back(self, opening: str) -> bool:
        """Whether ROLLBACK undoes a statement that starts with the words `opening`."""
        return self.undoes_ddl or bool(_CAN_ROLL_BACK.match(opening))

    def table_columns(self, table: TableName) -> list[str] | None:
        def find() -> list[str] | None:
            self._temporary.check_name(table)
            place = self._locate(table)
            if place.name in self.views(place.schema):
                raise Error(f"{'.'.join(table)} is a view. Write to another name.")
            return self.columns_at(place)

        return self._call(find)

    def reads(self, query: str, table: TableName) -> bool:
        def search(sql: str, targets: set[Place], seen: set[Place]) -> bool:
            """Whether `sql` reads a target. `seen` holds the views that were searched already."""
            for name in tables_named(sql, self.dialect):
                with suppress(Error):
                    place = self._locate(name[-2:])
                    if place._replace(name=place.name.lower()) in targets:
                        return True
                    if place not in seen and place.name in self.views(place.schema):
                        seen.add(place)
                        if search(self._view_definition(place), targets, seen):
                            return True
            return False

        def find() -> bool:
            places = self._tables_sharing_rows(self._locate(table))
            targets = {place._replace(name=place.name.lower()) for place in places}
            return search(query, targets, set())

        return self._call(find)

    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        def work(guard: Safeguard) -> FinishedWrite:
            self._temporary.check_name(table)
            with closing(OutgoingRows(stages)) as rows:
                writer = self.writer(self, table, self._locate(table), rows, guard)
                writer.write()
            return writer

        def attempt(guard: Safeguard) -> FinishedWrite:
            return self._call(lambda: work(guard))

        self._write_safely(table, columns_of(stages), stages[-1].rows, write, attempt)

    @contextmanager
    def writing_together(self) -> Iterator[bool]:
        if self._was_in_transaction or not self.undoes_ddl:
            yield False
            return
        self._call(lambda: self.run(self.begin))
        try:
            yield True
            self._call(lambda: self.run("COMMIT"))
        except BaseException:
            with suppress(Error):
                self._call(lambda: self.run("ROLLBACK"))
            raise
        self._give_held_advice()

    def _has_open_transaction(self) -> bool:
        return self._was_in_transaction

    def tables(self) -> list[TableInfo]:
        def find() -> Iterator[TableInfo]:
            type_text = self.connection.type_text
            for schema in self._schemas():
                is_qualified = schema and schema != self._current_schema()
                views = self.views(schema)
                # None for the name asks for all tables of the schema.
                by_table = self.connection.traits.columns(self.connection.opened, schema, None)
                for name, columns in sorted(by_table.items()):
                    path = [str(schema), name] if is_qualified else [name]
                    types = {column["name"]: type_text(column["type"]) for column in columns}
                    kind = "view" if name in views else "table"
                    yield TableInfo(".".join(path), ".".join(map(self.spelled, path)), kind, types)

        # The tables of the current schema come first, since only the others' names have a dot.
        return sorted(self._call(lambda: list(find())), key=lambda table: "." in table.name)

    def spelled(self, name: str) -> str:
        is_plain = name.isidentifier() and self.folded(name) == name
        reserved = self.connection.engine.dialect.identifier_preparer.reserved_words
        return name if is_plain and name.lower() not in reserved else self.quote(name)

    @contextmanager
    def browsing(self) -> Iterator[None]:
        """A context for completion. Raises an Error if a transaction is open."""
        if self._was_in_transaction:
            raise Error("A transaction is open.")
        yield

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Runs the block in a transaction that is rolled back. Raises an Error if one is open.

        In the block, `execute` refuses what cannot be undone, and skips statements that begin or
        end a transaction.
        """
        if self._was_in_transaction:
            raise Error("A transaction is open. COMMIT it or ROLLBACK first.")
        self._call(lambda: self.run("BEGIN"))
        try:
            with super().rehearsal():
                yield
        finally:
            self._call(lambda: self.run("ROLLBACK"))

    def close(self) -> None:
        self.connection.close()
        super().close()

    def run(self, sql: str) -> list[Row]:
        """Runs one of sqlrec's own statements, and returns all its rows."""
        return self.connection.run(sql)

    def attempt(self, sql: str) -> bool:
        """Runs a statement whose failure does no harm, and returns whether it worked."""
        try:
            with self.transaction() if self.undoes_ddl else nullcontext():
                self.run(sql)
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated or self._stopping.is_set():
                raise
            return False
        return True

    def after_transaction(self, sql: str) -> None:
        """Attempts a statement that would commit: now, or once the open transaction has ended."""
        if self.in_transaction():
            self._after_transaction.append(sql)
        else:
            self.attempt(sql)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Runs the block in a new transaction, or under a savepoint if a transaction is open."""
        nested = self.in_transaction()
        savepoint = f"SAVEPOINT sqlrec_{uuid.uuid4().hex}"
        self.run(savepoint if nested else self.begin)
        try:
            yield
            self.run(f"RELEASE {savepoint}" if nested else "COMMIT")
        except BaseException:
            with suppress(sa.exc.SQLAlchemyError):
                self.run(f"ROLLBACK TO {savepoint}" if nested else "ROLLBACK")
            raise

    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        def guarded() -> Item:
            try:
                with self.connection.translating_errors():
                    # A transaction that was lost with the connection must fail, not go on.
                    if not self._was_in_transaction and self.connection.close_if_lost():
                        self.warn(RECONNECTING)
                        self._temporary.lose()
                    self._temporary.check_sql(sql)
                    return work()
            finally:
                self._was_in_transaction = False
                with suppress(Exception):
                    self._was_in_transaction = self.connection.is_open and self.in_transaction()
                    while self._after_transaction and not self._was_in_transaction:
                        self.attempt(self._after_transaction.pop(0))

        def cancel() -> None:
            self._stopping.set()
            with suppress(Exception):
                if self.connection.is_open:
                    self._cancel()

        self._stopping.clear()
        return interruptible(guarded, cancel)

    def _tables_sharing_rows(self, place: Place) -> list[Place]:
        """Returns the table's place, and those of other tables through which its rows can be read."""
        return [place]

    def _locate(self, table: TableName) -> Place:
        """Returns where a name leads: to an existing table, typed in any case, or else to a new one."""
        *prefix, name = map(self.folded, table)
        schema = self._current_schema()
        schemas = self.inspector().get_schema_names()
        if prefix:
            schema = _spelling(prefix[-1], schemas)
            if schema not in schemas or prefix[:-1] not in ([], [self.connection.url.database]):
                raise no_such_schema((*prefix, name), schemas)
        elif schema is None and schemas:
            advice = self.connection.traits.choosing_a_schema
            raise Error(f"No database is selected for the table {name}. {advice}")
        return Place(schema, _spelling(name, [*self._table_names(schema), *self.views(schema)]))

    def _table_names(self, schema: str | None) -> list[str]:
        return self.inspector().get_table_names(schema)

    def columns_at(self, place: Place) -> list[str] | None:
        """Returns the names of a table's columns, or None if there is no such table."""
        if not self.inspector().has_table(place.name, place.schema):
            return None
        return self._names(f"SELECT * FROM {self.qualified(place)}")

    def views(self, schema: str | None) -> list[str]:
        return self.inspector().get_view_names(schema)

    def _view_definition(self, place: Place) -> str:
        return self.inspector().get_view_definition(place.name, place.schema)

    def _current_schema(self) -> str | None:
        return self.inspector().default_schema_name

    def _schemas(self) -> list[str | None]:
        """Returns the schemas whose tables `tables` lists."""
        return [self._current_schema()]

    def inspector(self) -> sa.Inspector:
        return sa.inspect(self.connection.opened)

    def quote(self, name: str) -> str:
        quoted = self.connection.engine.dialect.identifier_preparer.quote_identifier(name)
        # SQLAlchemy doubles % for drivers that take parameters, and we pass none.
        return quoted.replace("%%", "%") if quoted.count("%") > name.count("%") else quoted

    def qualified(self, place: Place) -> str:
        """Returns SQL for a table's full name, with each part quoted."""
        return ".".join(self.quote(part) for part in place if part is not None)


def _spelling(name: str, known: list[str]) -> str:
    """Returns the known name that equals `name` apart from case. With none or several, `name`."""
    alike = [candidate for candidate in known if candidate.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name
