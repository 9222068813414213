"""The base class of the warehouses: Spark, Hive, ClickHouse and MaxCompute.

None of them has transactions across statements. So a write first loads all new rows into a *spare*
(a scratch table beside the target), and then a `WarehouseWriter` *publishes* them in SQL, by
renaming, swapping or inserting. A `Place` is a table's catalog, schema and name.
`warehouse_session.py` has the connection itself.
"""

import re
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
    no_such_schema,
)
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.driver import Item
from sqlrec.database.sources import DataSource
from sqlrec.database.warehouse_session import WarehouseSession
from sqlrec.database.writers.fit import TargetColumn, target_columns
from sqlrec.database.writers.outgoing import OutgoingColumn, OutgoingRows
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import FinishedWrite, Safeguard
from sqlrec.database.writers.spares import Spares
from sqlrec.database.writers.warehouse import LoadedRows, WarehouseWriter
from sqlrec.language.dialect import is_keyword
from sqlrec.language.tables import tables_named
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener

_BROWSING_SECONDS = 2  # How long completion may spend on fetching the columns of tables


class Warehouse(WarehouseSession):
    """A database without transactions. The public methods that `Database` lacks serve its writer."""

    writer: type[WarehouseWriter[WarehouseRunner]]
    loads_while_scoring = True

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, emit)
        self._browsing = False  # True while completion uses the database
        self._writing = False  # True during a write
        # Describing a table takes a request, so the answers are cached until the next `_call`, or
        # through a whole write.
        self._descriptions: dict[Place, Description | None] = {}

    @abstractmethod
    def _describe(self, place: Place) -> Description | None:
        """Asks the catalog about a table. Returns None if there is no such table."""

    @abstractmethod
    def _schema_names(self, catalog: str | None) -> list[str]: ...

    @abstractmethod
    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        """Returns the tables and views in the schema of `beside` whose names start with `prefix`."""

    @abstractmethod
    def _view_definition(self, place: Place) -> str: ...

    @abstractmethod
    def _declared(self, column: OutgoingColumn) -> str:
        """Returns the type that a new table gives to a column which came from outside this database."""

    @abstractmethod
    def _capacity_of(self, declared: str) -> Capacity:
        """Returns which values a column of the declared type holds unchanged."""

    @abstractmethod
    def _load(self, place: Place, rows: OutgoingRows) -> None:
        """Creates a table at `place`, and fills it with the rows."""

    def table_columns(self, table: TableName) -> list[str] | None:
        """Returns the columns of a table that is to be written, or None if it does not exist.

        It first brings back a table that a killed write had set aside. Raises if the name cannot be
        written to.
        """

        def find() -> list[str] | None:
            place = self._target(table)
            if self.describe(place) is None:
                Spares(self, place).recover()  # A killed write may have set the table aside.
            return self.columns_at(place)

        return self._call(find)

    def reads(self, query: str, table: TableName) -> bool:
        def find() -> bool:
            target = self._locate(table)
            seen: set[Place | str] = set()  # Views by place, and temporary views by their SQL
            pending = [(query, self._current)]  # SQL, with the schema that its bare names are in
            while pending:
                sql, home = pending.pop()
                for name in tables_named(sql, self.dialect):
                    view_sql = self._temporary.view(name)
                    if view_sql and view_sql not in seen:
                        seen.add(view_sql)
                        pending.append((view_sql, home))
                        continue
                    place = self._place(name, home)
                    if place == target:
                        return True
                    if place not in seen and self._is_view(place):
                        seen.add(place)
                        pending.append((self._view_definition(place), place))
            return False

        return self._call(find)

    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        def load(spare: Place) -> int:
            with closing(OutgoingRows(stages)) as rows:
                old = self.describe(self._locate(table)) if write.keeps_rows else None
                if old:
                    rows.fit_into(self._target_columns(table, write, rows.names, old))
                rows.fit_into(self._new_columns(table, rows))
                self._load(spare, rows)
            return stages[-1].rows

        self._write_through(table, write, load)

    def _target_columns(
        self, table: TableName, write: Write, names: list[str], old: Description
    ) -> dict[str, TargetColumn]:
        """Maps each of the new columns' `names` to the column of the `old` table that takes it."""
        spellings = write.bind(table, names, list(old.columns))
        return target_columns(table, spellings, old.columns, self._capacity_of)

    def _new_columns(self, table: TableName, rows: OutgoingRows) -> dict[str, TargetColumn]:
        """Returns the columns of the spare into which the rows are loaded."""
        types = dict(zip(rows.names, self._new_types(rows), strict=True))
        spellings = {name: name for name in rows.names}
        return target_columns(table, spellings, types, self._capacity_of, are_new=True)

    def _new_types(self, rows: OutgoingRows) -> list[str]:
        """Returns the type that a new table declares for each column of the rows."""
        return [column.native or self._declared(column) for column in rows.columns]

    def _write_through(self, table: TableName, write: Write, load: Callable[[Place], int]) -> int:
        """Loads new rows into a spare, publishes them in the table, and returns their number.

        `load` creates the spare at the place that it is given, and returns the number of rows.
        """
        place = self._call(lambda: self._target(table))
        spares = Spares(self, place)

        def fill() -> LoadedRows:
            spares.recover()
            spare = spares.new()
            count = load(spare)
            self.forget_descriptions()  # Loading may have taken long, and tables may have changed.
            return LoadedRows(self, spare, count)

        def publish(guard: Safeguard) -> FinishedWrite:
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
                # Each table takes a request, so in a large schema completion lacks some columns.
                is_late = self._browsing and time.monotonic() > deadline
                place = self._current._replace(name=name)
                description = Description({}) if is_late else self.describe(place)
                if description:
                    kind = "view" if description.is_view else "table"
                    yield TableInfo(name, self.spelled(name), kind, description.columns)

        return self._call(lambda: list(find()))

    def spelled(self, name: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
        return name if is_plain and not is_keyword(name, self.dialect) else self.quote(name)

    @contextmanager
    def browsing(self) -> Iterator[None]:
        """A context for completion, in which slow look-ups are cut short or refused."""
        self._browsing = True
        try:
            yield
        finally:
            self._browsing = False

    def run(self, sql: str) -> list[Row]:
        if not sql.startswith(("SELECT", "SHOW", "DESCRIBE", "INSERT")):
            # The statement may change the definition of any table that it names.
            self._descriptions = {
                place: description
                for place, description in self._descriptions.items()
                if self.quote(place.name) not in sql
            }
        return super().run(sql)

    def describe(self, place: Place) -> Description | None:
        """Returns what the catalog says of a table, or None if it is missing. The answer is cached."""
        if place not in self._descriptions:
            self._descriptions[place] = self._describe(place)
        return self._descriptions[place]

    def forget_descriptions(self) -> None:
        """Empties the cache of `describe`."""
        self._descriptions.clear()

    def columns_at(self, place: Place) -> list[str] | None:
        """Returns the names of a table's columns, or None if there is no such table."""
        description = self.describe(place)
        return list(description.columns) if description else None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, text: str) -> str:
        """Returns a text as a quoted SQL string."""
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def qualified(self, place: Place) -> str:
        """Returns SQL for a table's full name, with each part quoted."""
        return ".".join(map(self.quote, filter(None, (place.catalog, place.schema, place.name))))

    def rename_statement(self, table: str, new: Place) -> str:
        """Returns the statement that gives a table another name in its schema."""
        return f"ALTER TABLE {table} RENAME TO {self.qualified(new._replace(catalog=None))}"

    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        if not self._writing:
            self.forget_descriptions()
        return super()._call(work, sql)

    def _place(self, table: TableName, home: Place) -> Place:
        """Resolves a table's name from the schema `home`, in the catalog's own spelling."""
        name, *prefix = (part.lower() for part in reversed(table))
        schema = prefix[0] if prefix else home.schema
        catalog = prefix[1] if len(prefix) > 1 else home.catalog
        return Place(schema, name, catalog)

    def _locate(self, table: TableName) -> Place:
        """Returns where a table's name leads. Raises an Error if it names a missing schema."""
        place = self._place(table, self._current)
        if len(table) > 1:
            self._require_schema(table, place)
        return place

    def _require_schema(self, table: TableName, place: Place) -> None:
        schemas = self._schema_names(place.catalog)
        if place.schema not in schemas:
            raise no_such_schema(table, schemas, "database")

    def _target(self, table: TableName) -> Place:
        """Returns the place of a table that is to be written. Refuses a view or a temporary table."""
        self._temporary.check_name(table)
        if self._temporary.holds(table):
            raise Error(
                f"{table[-1]} is temporary, and cannot take a result. Write to another name."
            )
        place = self._locate(table)
        description = self.describe(place)
        if description and description.is_view:
            raise Error(f"{'.'.join(table)} is a view. Write to another name.")
        return place

    def _is_view(self, place: Place) -> bool:
        # Not everything that a query names can be described. Spark's parquet.`path` cannot.
        with suppress(DatabaseError):
            description = self.describe(place)
            return description is not None and description.is_view
        return False
