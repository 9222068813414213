"""What Spark, Hive, ClickHouse and MaxCompute share. None has transactions across statements.

So new rows are first loaded whole into a spare table, which a writer then publishes in SQL.
"""

import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from sqlrec.database.base import (
    DatabaseError,
    Description,
    Place,
    Row,
    Stage,
    TableInfo,
    TableName,
    Write,
    full_disk,
    no_such_schema,
)
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.driver import RECONNECTING, SETTING, DriverDatabase, Item
from sqlrec.database.sources import DataSource
from sqlrec.database.writers.fit import TargetColumn, target_columns
from sqlrec.database.writers.outgoing import OutgoingColumn, OutgoingRows
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import Safeguard, Written
from sqlrec.database.writers.spares import Spares
from sqlrec.database.writers.warehouse import LoadedRows, WarehouseWriter
from sqlrec.interrupts import interruptible
from sqlrec.language.dialect import is_keyword, tokens_of
from sqlrec.language.tables import tables_named
from sqlrec.result import Result
from sqlrec_runtime.errors import Error, redact
from sqlrec_runtime.scratch import says_disk_is_full
from sqlrec_runtime.spec.events import Listener

# Nothing can be undone here, so a rehearsal runs only queries and these.
_HARMLESS = re.compile(r"(SET|RESET|USE|SHOW|DESC(RIBE)?|CREATE TEMP(ORARY)?)\b")
_BROWSING_SECONDS = 2


class Warehouse(DriverDatabase):
    """Its public methods beyond those of Database are for its writer."""

    writer: type[WarehouseWriter[WarehouseRunner]]
    driver_errors: tuple[type[Exception], ...]
    loads_while_scoring = True

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, emit)
        self._source = source
        self._is_open = self._browsing = self._writing = False
        self._settings: list[str] = []  # Run again in a new session
        self._home: Place | None = None  # The current schema, as a place without a name
        # Each takes a request, so they are kept until the next `_call`, or through a whole write.
        self._descriptions: dict[Place, Description | None] = {}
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
        """The server's own words, without its stack trace."""

    @abstractmethod
    def _describe(self, place: Place) -> Description | None: ...

    @abstractmethod
    def _current_schema(self) -> Place: ...

    @abstractmethod
    def _schema_names(self, catalog: str | None) -> list[str]: ...

    @abstractmethod
    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        """The tables and views in the schema of `beside`, whose names start with `prefix`."""

    @abstractmethod
    def _view_definition(self, place: Place) -> str: ...

    @abstractmethod
    def _declared(self, column: OutgoingColumn) -> str:
        """The type that a new table gives a column which came from elsewhere."""

    @abstractmethod
    def _capacity_of(self, declared: str) -> Capacity: ...

    @abstractmethod
    def _load(self, place: Place, rows: OutgoingRows) -> None:
        """Creates a table of these rows."""

    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        opening = self._opening(sql)
        if self._rehearsing and not (self._is_query(sql) or _HARMLESS.match(opening)):
            raise self._cannot_undo(sql)
        result = super().execute(sql, max_rows)
        if SETTING.match(opening) or opening.startswith("RESET"):
            self._settings.append(sql)
            self._home = None
        return result

    def table_columns(self, table: TableName) -> list[str] | None:
        def find() -> list[str] | None:
            place = self._target(table)
            if self.describe(place) is None:
                Spares(self, place).settle()  # A killed write may have set the table aside.
            return self.columns_at(place)

        return self._call(find)

    def reads(self, query: str, table: TableName) -> bool:
        def find() -> bool:
            target = self._locate(table)
            seen = set[object]()
            waiting = [(query, self._current)]
            while waiting:
                sql, home = waiting.pop()
                for name in tables_named(sql, self.dialect):
                    if (made := self._temporary.view(name)) and made not in seen:
                        seen.add(made)
                        waiting.append((made, home))
                        continue
                    place = self._place(name, home)
                    if place == target:
                        return True
                    if place not in seen and self._is_view(place):
                        seen.add(place)
                        waiting.append((self._view_definition(place), place))
            return False

        return self._call(find)

    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        def load(spare: Place) -> int:
            with closing(OutgoingRows(stages)) as rows:
                if write.keeps_rows and (old := self.describe(self._locate(table))):
                    rows.fit_into(self._target_columns(table, write, rows.names, old))
                rows.fit_into(self._new_columns(table, rows))
                self._load(spare, rows)
            return stages[-1].rows

        self._write_through(table, write, load)

    def _target_columns(
        self, table: TableName, write: Write, names: list[str], old: Description
    ) -> dict[str, TargetColumn]:
        """The columns of the old table that take the new ones of these names."""
        spellings = write.bind(table, names, list(old.columns))
        return target_columns(table, spellings, old.columns, self._capacity_of)

    def _new_columns(self, table: TableName, rows: OutgoingRows) -> dict[str, TargetColumn]:
        """The columns of the spare into which the rows are loaded."""
        types = dict(zip(rows.names, self._new_types(rows), strict=True))
        spellings = {name: name for name in rows.names}
        return target_columns(table, spellings, types, self._capacity_of, are_new=True)

    def _new_types(self, rows: OutgoingRows) -> list[str]:
        return [column.native or self._declared(column) for column in rows.columns]

    def _write_through(self, table: TableName, write: Write, load: Callable[[Place], int]) -> int:
        """`load` makes a table of the new rows and counts them. Returns that count."""
        spares = Spares(self, place := self._call(lambda: self._target(table)))

        def fill() -> LoadedRows:
            spares.settle()
            count = load(spare := spares.new())
            self.forget_descriptions()  # That may have taken long.
            return LoadedRows(self, spare, count)

        def publish(guard: Safeguard) -> Written:
            writer = self.writer(self, table, place, rows, guard, spares)
            try:
                self._call(writer.write)
            finally:
                self.forget_descriptions()
            return writer

        self._writing = True
        try:
            rows = self._call(fill)
            self._write_safely(table, rows.names, rows.count, write, publish)
        finally:
            self._writing = False
            with suppress(Error):  # A later write clears what is left.
                self._call(spares.discard)
        return rows.count

    def tables(self) -> list[TableInfo]:
        def find() -> Iterator[TableInfo]:
            deadline = time.monotonic() + _BROWSING_SECONDS
            for name in sorted(self.table_names(self._current)):
                # Each takes a request, so in a large schema completion lacks some columns.
                is_late = self._browsing and time.monotonic() > deadline
                place = self._current._replace(name=name)
                if found := Description({}) if is_late else self.describe(place):
                    kind = "view" if found.is_view else "table"
                    yield TableInfo(name, self.spelled(name), kind, found.columns)

        return self._call(lambda: list(find()))

    def spelled(self, name: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
        return name if is_plain and not is_keyword(name, self.dialect) else self.quote(name)

    @contextmanager
    def browsing(self) -> Iterator[None]:
        self._browsing = True
        try:
            yield
        finally:
            self._browsing = False

    def close(self) -> None:
        self._drop_session()
        super().close()

    def run(self, sql: str) -> list[Row]:
        if not self._unstoppable.locked():
            self._raise_if_stopped()
        if not sql.startswith(("SELECT", "SHOW", "DESCRIBE", "INSERT")):
            # It may change the definition of any table that it names.
            known = self._descriptions.items()
            self._descriptions = {k: v for k, v in known if self.quote(k.name) not in sql}
        with self._explained(), self._answer(sql, None) as answer:
            batches = ([array.to_pylist() for array in batch] for batch in answer.batches)
            return [row for batch in batches for row in zip(*batch, strict=True)]

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Ctrl-C waits for the end of these statements, which make sense only together."""
        with self._unstoppable:
            self._stopping.clear()
            yield

    def describe(self, place: Place) -> Description | None:
        if place not in self._descriptions:
            self._descriptions[place] = self._describe(place)
        return self._descriptions[place]

    def forget_descriptions(self) -> None:
        self._descriptions.clear()

    def columns_at(self, place: Place) -> list[str] | None:
        return list(found.columns) if (found := self.describe(place)) else None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def qualified(self, place: Place) -> str:
        return ".".join(map(self.quote, filter(None, (place.catalog, place.schema, place.name))))

    def renaming(self, table: str, new: Place) -> str:
        """The statement that gives a table another name in its schema."""
        return f"ALTER TABLE {table} RENAME TO {self.qualified(new._replace(catalog=None))}"

    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        def guarded() -> Item:
            if not self._writing:
                self.forget_descriptions()
            self._open_session()
            self._temporary.check_sql(sql)
            with self._explained():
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
                return self._ping()
            self._drop_session()
            if self._temporary.lose() or self._settings:
                self.warn(RECONNECTING)
        with self._explained(f"Cannot connect to {redact(self._source.url)}: "):
            self._connect()
        self._is_open = True
        try:
            for statement in self._settings:
                self.run(statement)
        except Error:
            self._drop_session()
            raise
        return None

    def _drop_session(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(*self.driver_errors):
                self._disconnect()

    @contextmanager
    def _explained(self, opening: str = "") -> Iterator[None]:
        """The driver's errors become ours."""
        try:
            yield
        except self.driver_errors as error:
            if isinstance(error, OSError) and (error.filename or says_disk_is_full(str(error))):
                raise  # Hive's driver raises OSError, but this one is from our own disk.
            complaint = self._message(error).strip()
            if says_disk_is_full(str(error)):
                raise full_disk(redact(self._source.url), complaint) from None
            raise DatabaseError(opening + complaint) from None

    @property
    def _current(self) -> Place:
        self._home = self._home or self._current_schema()
        return self._home

    def _place(self, table: TableName, home: Place) -> Place:
        """Where a name leads from a schema, in the catalog's own spelling."""
        name, *prefix = (part.lower() for part in reversed(table))
        schema = prefix[0] if prefix else home.schema
        return Place(schema, name, prefix[1] if prefix[1:] else home.catalog)

    def _locate(self, table: TableName) -> Place:
        place = self._place(table, self._current)
        if table[1:]:
            self._require_schema(table, place)
        return place

    def _require_schema(self, table: TableName, place: Place) -> None:
        if place.schema not in (known := self._schema_names(place.catalog)):
            raise no_such_schema(table, known, "database")

    def _target(self, table: TableName) -> Place:
        """Where a table to write is. Fails for a view or a temporary table."""
        self._temporary.check_name(table)
        if self._temporary.holds(table):
            raise Error(
                f"{table[-1]} is temporary, and cannot take a result. Write to another name."
            )
        place = self._locate(table)
        if (found := self.describe(place)) and found.is_view:
            raise Error(f"{'.'.join(table)} is a view. Write to another name.")
        return place

    def _is_view(self, place: Place) -> bool:
        with suppress(DatabaseError):  # Not all that a query names is a table, as parquet.`x`.
            return (found := self.describe(place)) is not None and found.is_view
        return False

    def _is_query(self, sql: str) -> bool:
        if self._first_word(sql) not in ("WITH", "FROM"):
            return super()._is_query(sql)
        return not any(word == "INSERT" for word, _ in self._outer_words(sql))

    def _outer_words(self, sql: str) -> Iterator[tuple[str, int]]:
        """The words outside of brackets, in capitals, each with its offset."""
        depth = 0
        for token in tokens_of(sql, self.dialect):
            depth += (token.text == "(") - (token.text == ")")
            if not depth:
                yield token.text.upper(), token.span.start
