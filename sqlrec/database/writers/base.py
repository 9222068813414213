"""The base classes of table writers, with the steps of a write that most databases share.

A write either *replaces* a table, or *merges* rows into it: it appends them, or replaces only some
partitions. A *partition* here is all rows with one value in the column that partition_by names.

The `Safeguard` decides whether old rows must first be kept in a *copy*, a table beside the target.
It does so from the *mark* in the table's comment, which holds *fingerprints* (counts and hashes)
of the rows that sqlrec wrote. A writer gives it those facts, and makes the copy.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from sqlrec.database.base import DatabaseError, Place, TableName
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.writers.fit import target_columns
from sqlrec.database.writers.outgoing import OutgoingColumn, OutgoingRows
from sqlrec.database.writers.runners import SqlRunner, TransactionRunner
from sqlrec.database.writers.safeguard import MAX_PARTITIONS, Copy, Fingerprint, Safeguard
from sqlrec.database.writers.table_rules import TableRules, columns_named, lost_columns
from sqlrec.language.dialect import tokens_of
from sqlrec_runtime.errors import Error


class NewRows(Protocol):
    """What every writer knows of the new rows, wherever they are: their columns' names."""

    @property
    def names(self) -> list[str]: ...


Runner = TypeVar("Runner", bound=SqlRunner, covariant=True)
AnyTransactionRunner = TypeVar("AnyTransactionRunner", bound=TransactionRunner, covariant=True)


class TableWriter(ABC, Generic[Runner]):
    """Makes one write into one table. With transactions, a failure also undoes any copy of old rows.

    `comment`, `fingerprint`, `partitions` and `name_beside` serve the Safeguard: see its `Target`.
    """

    max_name_bytes = 255  # The database's limit on a table's name
    max_comment_bytes = 2**30  # Its limit on a table's comment. The default stands for no limit.
    insert = "INSERT"  # The words before INTO

    def __init__(
        self, db: Runner, name: TableName, place: Place, rows: NewRows, guard: Safeguard
    ) -> None:
        self.restore_statements: list[str] = []  # The statements that bring the copied rows back
        self.is_marked = True  # False if the table could not take the Safeguard's mark
        self._db = db
        self._name = name  # As the user typed it
        self._place = place  # As the catalog has it
        self._rows = rows
        self._guard = guard
        self._table = db.qualified(place)  # SQL for the table
        # Maps each column of the new rows to the table's spelling of that name
        self._targets = {column: column for column in rows.names}

    def write(self) -> None:
        """Makes the write: creates or replaces the table, or adds to the rows that it keeps."""
        write = self._guard.write
        existing = self._db.columns_at(self._place) if write.keeps_rows else None
        try:
            if existing is None:
                self._replace()
            else:
                self._write_into(existing)
        except Exception as error:
            # Every driver has a class of this name, as does SQLAlchemy, and they share no base.
            if any(kind.__name__ == "IntegrityError" for kind in type(error).__mro__):
                raise self._constraint_error(error) from None
            raise

    def restore_script(self, copy: Copy) -> list[str]:
        """Returns the statements with which a user brings the copied rows back.

        The first statement fails if the copy is gone, before any other can remove a row.
        """
        return [f"SELECT count(*) FROM {self._typed_name(copy.name)}", *self.restore_statements]

    def copy_count_query(self, copy: Copy) -> str:
        """Returns a query of the number of rows in the copy, which works from any schema."""
        return f"SELECT count(*) AS n FROM {self._sibling(copy.name)}"

    def _write_into(self, existing: list[str]) -> None:
        """Merges the rows into the table, which keeps its `existing` columns and their types."""
        self._targets = self._guard.write.bind(self._name, self._rows.names, existing)
        self._merge()

    def _constraint_error(self, error: Exception) -> DatabaseError:
        """Returns the error for rows that break one of the table's rules, with the driver's message."""
        cause = getattr(error, "orig", error)
        is_numbered = len(cause.args) == 2 and isinstance(cause.args[0], int)
        return DatabaseError(
            "The new rows do not fit an index, a constraint or a default of "
            f"{'.'.join(self._name)}. Change the query, drop that from the table, or write to "
            f"another table. {cause.args[1] if is_numbered else cause}"
        )

    def _trigger_error(self, trigger: str) -> Error:
        """Returns the error that refuses to empty the table, since that would fire `trigger`."""
        return Error(
            f"Emptying {'.'.join(self._name)} would fire its trigger {trigger}, whose changes "
            "sqlrec cannot keep a copy of. Drop the trigger, or write to another table."
        )

    @abstractmethod
    def comment(self) -> str:
        """Returns the table's comment, which is empty if it has none."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """Returns the table's count of rows, and a digest that changes when its rows do."""

    @abstractmethod
    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        """Returns a fingerprint of each partition, or only of those that the new rows have."""

    def name_beside(self, suffix: str) -> str | None:
        """Returns the table's name, cut to fit, with a suffix. Returns None if that name is taken."""
        stem = self._place.name.encode()[: self.max_name_bytes - len(suffix)]
        name = stem.decode(errors="ignore") + suffix
        return None if self._is_taken(name) else name

    def _is_taken(self, name: str) -> bool:
        return self._db.columns_at(self._place._replace(name=name)) is not None

    @abstractmethod
    def _replace(self) -> None:
        """Creates the table, or replaces all of its rows."""

    @abstractmethod
    def _merge(self) -> None:
        """Adds the rows, in place of any in the same partitions. Each value must fit its column."""

    def _refill_statement(self, copy: Copy) -> str:
        """Returns the restoring statement that inserts the copy's rows into the table."""
        return f"INSERT INTO {self._typed_name()} SELECT * FROM {self._typed_name(copy.name)}"

    def _rename_back_statements(self, copy: Copy) -> list[str]:
        """Returns the restoring statements that drop the table and give the copy its name."""
        name = self._db.spelled(self._place.name)
        return [
            f"DROP TABLE {self._typed_name()}",
            f"ALTER TABLE {self._typed_name(copy.name)} RENAME TO {name}",
        ]

    @property
    def _key_name(self) -> str:
        """The column of partition_by, as the table spells it."""
        return self._targets[str(self._guard.write.partition_by)]

    @property
    def _key(self) -> str:
        """The column of partition_by, in quotes."""
        return self._db.quote(self._key_name)

    def _in_partitions_of(self, other: str, has_null: bool) -> str:
        """Returns the condition for a row in one of the partitions that the `other` table has.

        IN never matches NULL, so `has_null` says whether the partition of NULL is among them.
        """
        key = self._key
        or_null = f" OR {key} IS NULL" if has_null else ""
        return f"({key} IN (SELECT {key} FROM {other}){or_null})"

    def _quoted_list(self, columns: Iterable[str]) -> str:
        return ", ".join(map(self._db.quote, columns))

    def _sibling(self, name: str) -> str:
        """Returns SQL for another name in the table's schema."""
        return self._db.qualified(self._place._replace(name=name))

    def _typed_name(self, name: str | None = None) -> str:
        """Returns the table's name, or another in its schema, as the user would type it."""
        is_qualified = len(self._name) > 1
        prefix = [self._place.catalog, self._place.schema] if is_qualified else []
        return ".".join(map(self._db.spelled, filter(None, [*prefix, name or self._place.name])))


class SqlWriter(TableWriter[AnyTransactionRunner]):
    """A writer for a database that has transactions, and whose SQL sqlrec writes itself."""

    _rows: OutgoingRows
    _waiting = ""  # During a merge: SQL for the new rows, converted to the types of the table

    def fingerprint(self) -> Fingerprint:
        return self._fingerprints("")[0]

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        where = f"WHERE {self._in_same_partitions(self._waiting)}" if only_incoming else ""
        key = self._key
        return self._fingerprints(
            f"{where} GROUP BY {key} ORDER BY {key} DESC LIMIT {MAX_PARTITIONS + 1}"
        )

    @abstractmethod
    def _checksum_sql(self, columns: list[str]) -> str:
        """Returns SQL for an aggregate that changes when any row does. The columns are quoted."""

    @abstractmethod
    def _set_comment(self, text: str) -> None: ...

    @abstractmethod
    def _column_types(self) -> dict[str, str]:
        """Returns the declared type of each of the table's columns."""

    @abstractmethod
    def _capacities(self) -> Callable[[str], Capacity]:
        """Returns the function that says which values a column of a declared type holds unchanged."""

    @abstractmethod
    def _rows_waiting(self) -> AbstractContextManager[str]:
        """Loads the new rows beside the table, which is then locked only briefly. Yields their SQL."""

    def _merge(self) -> None:
        is_partitioned = self._guard.write.partition_by is not None
        # A replacement comes here if the writer must keep the table itself, as for its triggers.
        is_whole = not self._guard.write.keeps_rows
        types = self._column_types()
        self._rows.fit_into(target_columns(self._name, self._targets, types, self._capacities()))
        with self._db.transaction(), self._rows_waiting() as self._waiting:
            self._lock()
            if is_partitioned:
                self._clear_partitions()
            elif is_whole:
                self._clear_all()
            columns = self._quoted_list(self._targets.values())
            self._db.run(
                f"{self.insert} INTO {self._table} ({columns}) SELECT {columns} FROM {self._waiting}"
            )
            if is_partitioned or is_whole:
                self._set_comment(self._guard.comment_after(self, merged=is_partitioned))

    def _clear_all(self) -> None:
        """Deletes all rows, after copying them if the Safeguard says so."""
        if copy := self._guard.before_replacing(self):
            self._copy_rows(copy)
            self.restore_statements = [self._empty_statement(copy), self._refill_statement(copy)]
        self._db.run(f"DELETE FROM {self._table}")

    def _empty_statement(self, copy: Copy) -> str:
        """Returns the restoring statement that empties the table.

        If the copy is gone it deletes nothing, even in a client that goes on after an error.
        """
        saved = self._typed_name(copy.name)
        return f"DELETE FROM {self._typed_name()} WHERE EXISTS (SELECT 1 FROM {saved})"

    def _clear_partitions(self) -> None:
        """Deletes the partitions that the new rows replace, after copying them if needed."""
        incoming = self._rows.count_distinct(str(self._guard.write.partition_by))
        condition = self._in_same_partitions(self._waiting)
        if copy := self._guard.before_replacing_partitions(self, incoming):
            self._copy_rows(copy, "1 = 1" if copy.is_whole else condition)
            # The table is asked for a NULL key, and not the copy, since MySQL cannot read a table
            # that is newer than the transaction.
            copied_rows = f"(SELECT * FROM {self._table} WHERE {condition}) o"
            saved = self._in_same_partitions(self._typed_name(copy.name), copied_rows)
            clearing = f"DELETE FROM {self._typed_name()} WHERE {saved}"
            self.restore_statements = [
                self._empty_statement(copy) if copy.is_whole else clearing,
                self._refill_statement(copy),
            ]
        self._db.run(f"DELETE FROM {self._table} WHERE {condition}")

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        """Creates the table `copy`, with the target's rows that meet the condition."""
        rows = f"SELECT * FROM {self._table} WHERE {condition}"
        self._db.run(f"CREATE TABLE {self._sibling(copy.name)} AS {rows}")

    def _lock(self) -> None:
        """Keeps other writers out until the transaction ends, if the transaction alone does not."""

    def _fingerprints(self, clauses: str) -> list[Fingerprint]:
        """Returns a fingerprint for each group of rows that the `clauses` after FROM make."""
        columns = self._db.columns_at(self._place) or []
        summary = self._checksum_sql([self._db.quote(column) for column in columns])
        summaries = self._db.run(f"SELECT count(*), {summary} FROM {self._table} {clauses}")
        return [Fingerprint.of(row, columns) for row in summaries]

    def _in_same_partitions(self, other: str, same_rows: str | None = None) -> str:
        """Returns the condition for a row in one of the partitions that the `other` table has.

        A query first finds out whether NULL is among them. It reads `same_rows` if that is given:
        SQL for rows with the same partitions as `other`.
        """
        query = f"SELECT 1 FROM {same_rows or other} WHERE {self._key} IS NULL LIMIT 1"
        return self._in_partitions_of(other, bool(self._db.run(query)))

    def _index_still_fits(self, index: str, old_columns: Iterable[str]) -> bool:
        """Whether the new rows have every column that the SQL of an old index names."""
        lost = lost_columns(old_columns, self._rows.names)
        return lost.isdisjoint(columns_named(tokens_of(index, self._db.dialect)))

    def _definition_with(self, shape: dict[str, str], rules: TableRules) -> str:
        """Returns what follows the name in CREATE TABLE. `shape` has each column's type."""
        columns = (
            f"{self._db.quote(name)} {kind} {rules.clauses(name)}".rstrip()
            for name, kind in shape.items()
        )
        return f"({', '.join([*columns, *rules.of_table])})"


class BulkWriter(SqlWriter[AnyTransactionRunner]):
    """A writer that loads rows in bulk into temporary tables, and declares their types itself."""

    drop_temporary = "DROP TABLE"  # The words that drop a temporary table

    @abstractmethod
    def _declared(self, column: OutgoingColumn) -> str:
        """Returns the type to declare for a column that came from outside this database."""

    @abstractmethod
    def _load(self, table: str) -> None:
        """Inserts all new rows into an existing table."""

    def _shape(self) -> dict[str, str]:
        """Returns the type that a new table gives to each column of the new rows."""
        return {
            column.name: column.native or self._declared(column) for column in self._rows.columns
        }

    def _definition(self, *entries: str) -> str:
        """Returns the column list of a new table, with any further `entries`, such as a key."""
        return self._definition_with(self._shape(), TableRules(of_table=list(entries)))

    def _rows_waiting(self) -> AbstractContextManager[str]:
        columns = self._quoted_list(self._targets.values())
        return self._temporary(f"AS SELECT {columns} FROM {self._table} LIMIT 0")

    @contextmanager
    def _temporary(self, definition: str) -> Iterator[str]:
        """Yields the name of a temporary table that holds the new rows.

        Use it inside a transaction, or a connection pooler may switch to another session.
        """
        name = self._db.quote(f"sqlrec_{uuid.uuid4().hex}")
        self._db.run(f"CREATE TEMPORARY TABLE {name} {definition}")
        try:
            self._load(name)
            yield name
        except BaseException:
            with suppress(Exception):
                self._db.run(f"{self.drop_temporary} {name}")
            raise
        self._db.run(f"{self.drop_temporary} {name}")
