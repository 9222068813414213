"""What every writer has, and the steps of a write in the SQL that most databases share."""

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
    @property
    def names(self) -> list[str]: ...


Runner = TypeVar("Runner", bound=SqlRunner, covariant=True)
Transacting = TypeVar("Transacting", bound=TransactionRunner, covariant=True)


class TableWriter(ABC, Generic[Runner]):
    """Makes one write into one table. A copy of old rows and the write succeed or fail together."""

    max_name_bytes = 255
    max_comment_bytes = 2**30
    insert = "INSERT"

    def __init__(
        self, db: Runner, name: TableName, place: Place, rows: NewRows, guard: Safeguard
    ) -> None:
        self.restoring: list[str] = []  # The statements that bring the copied rows back
        self.is_marked = True  # False if the table could not take the Safeguard's mark
        self._db = db
        self._name = name
        self._place = place
        self._rows = rows
        self._guard = guard
        self._table = db.qualified(place)
        self._targets = {column: column for column in rows.names}  # The table's spelling of each

    def write(self) -> None:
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
                raise self._misfit(error) from None
            raise

    def restoring_script(self, copy: Copy) -> list[str]:
        """Its first statement fails if the copy is gone, before any other can remove a row."""
        return [f"SELECT count(*) FROM {self._as_typed(copy.name)}", *self.restoring]

    def counting(self, copy: Copy) -> str:
        """A query of the number of rows in the copy, whichever schema is the current one."""
        return f"SELECT count(*) AS n FROM {self._beside(copy.name)}"

    def _write_into(self, existing: list[str]) -> None:
        """The table keeps its columns, which are `existing`, and their types."""
        self._targets = self._guard.write.bind(self._name, self._rows.names, existing)
        self._merge()

    def _misfit(self, error: Exception) -> DatabaseError:
        cause = getattr(error, "orig", error)
        is_numbered = len(cause.args) == 2 and isinstance(cause.args[0], int)
        return DatabaseError(
            "The new rows do not fit an index, a constraint or a default of "
            f"{'.'.join(self._name)}. Change the query, drop that from the table, or write to "
            f"another table. {cause.args[1] if is_numbered else cause}"
        )

    def _emptying_would_fire(self, trigger: str) -> Error:
        return Error(
            f"Emptying {'.'.join(self._name)} would fire its trigger {trigger}, whose changes "
            "sqlrec cannot keep a copy of. Drop the trigger, or write to another table."
        )

    @abstractmethod
    def comment(self) -> str: ...

    @abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    @abstractmethod
    def partitions(self, only_incoming: bool) -> list[Fingerprint]: ...

    def name_beside(self, suffix: str) -> str | None:
        stem = self._place.name.encode()[: self.max_name_bytes - len(suffix)]
        name = stem.decode(errors="ignore") + suffix
        return None if self._is_taken(name) else name

    def _is_taken(self, name: str) -> bool:
        return self._db.columns_at(self._place._replace(name=name)) is not None

    @abstractmethod
    def _replace(self) -> None:
        """Create the table, or replace all of its rows."""

    @abstractmethod
    def _merge(self) -> None:
        """Add the rows, in place of any in the same partitions. Each value must fit its column."""

    def _refill(self, copy: Copy) -> str:
        """For `restoring`: the statement that puts the copy's rows back."""
        return f"INSERT INTO {self._as_typed()} SELECT * FROM {self._as_typed(copy.name)}"

    def _rename_back(self, copy: Copy) -> list[str]:
        name = self._db.spelled(self._place.name)
        return [
            f"DROP TABLE {self._as_typed()}",
            f"ALTER TABLE {self._as_typed(copy.name)} RENAME TO {name}",
        ]

    @property
    def _key_name(self) -> str:
        """The column of partition_by, as the table spells it."""
        return self._targets[str(self._guard.write.partition_by)]

    @property
    def _key(self) -> str:
        return self._db.quote(self._key_name)

    def _in_partitions_of(self, other: str, has_null: bool) -> str:
        """The condition for a row in one of the partitions that another table has."""
        key = self._key
        return f"({key} IN (SELECT {key} FROM {other}){f' OR {key} IS NULL' * has_null})"

    def _listed(self, columns: Iterable[str]) -> str:
        return ", ".join(map(self._db.quote, columns))

    def _beside(self, name: str) -> str:
        """SQL for another name in the table's schema."""
        return self._db.qualified(self._place._replace(name=name))

    def _as_typed(self, name: str | None = None) -> str:
        """The table, or one beside it, as the user would type it."""
        prefix = [self._place.catalog, self._place.schema] if self._name[1:] else []
        return ".".join(map(self._db.spelled, filter(None, [*prefix, name or self._place.name])))


class SqlWriter(TableWriter[Transacting]):
    """For a database with transactions, whose SQL we write ourselves."""

    _rows: OutgoingRows
    _waiting = ""  # Where the new rows of a merge are, in the types of the table

    def fingerprint(self) -> Fingerprint:
        return self._fingerprints("")[0]

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        where = f"WHERE {self._is_in(self._waiting)}" if only_incoming else ""
        key = self._key
        return self._fingerprints(
            f"{where} GROUP BY {key} ORDER BY {key} DESC LIMIT {MAX_PARTITIONS + 1}"
        )

    @abstractmethod
    def _summary(self, columns: list[str]) -> str:
        """An aggregate whose value changes when any row does. The columns are quoted."""

    @abstractmethod
    def _set_comment(self, text: str) -> None: ...

    @abstractmethod
    def _column_types(self) -> dict[str, str]:
        """The type of each of the table's columns."""

    @abstractmethod
    def _capacities(self) -> Callable[[str], Capacity]:
        """What a column of each type holds."""

    @abstractmethod
    def _rows_waiting(self) -> AbstractContextManager[str]:
        """Loads the new rows beside the table, so that it is locked only briefly."""

    def _merge(self) -> None:
        is_partitioned = self._guard.write.partition_by is not None
        is_whole = not self._guard.write.keeps_rows
        types = self._column_types()
        self._rows.fit_into(target_columns(self._name, self._targets, types, self._capacities()))
        with self._db.transaction(), self._rows_waiting() as self._waiting:
            self._lock()
            if is_partitioned:
                self._clear_partitions()
            elif is_whole:
                self._clear_all()
            columns = self._listed(self._targets.values())
            self._db.run(
                f"{self.insert} INTO {self._table} ({columns}) SELECT {columns} FROM {self._waiting}"
            )
            if is_partitioned or is_whole:
                self._set_comment(self._guard.comment_after(self, merged=is_partitioned))

    def _clear_all(self) -> None:
        if copy := self._guard.before_replacing(self):
            self._copy_rows(copy)
            self.restoring = [self._emptying(copy), self._refill(copy)]
        self._db.run(f"DELETE FROM {self._table}")

    def _emptying(self, copy: Copy) -> str:
        """For `restoring`. Without the copy it deletes nothing, also in a client that goes on."""
        saved = self._as_typed(copy.name)
        return f"DELETE FROM {self._as_typed()} WHERE EXISTS (SELECT 1 FROM {saved})"

    def _clear_partitions(self) -> None:
        incoming = self._rows.count_distinct(str(self._guard.write.partition_by))
        condition = self._is_in(self._waiting)
        if copy := self._guard.before_replacing_partitions(self, incoming):
            self._copy_rows(copy, "1 = 1" if copy.is_whole else condition)
            # MySQL cannot read the copy in a transaction that is older than it.
            saved = self._is_in(
                self._as_typed(copy.name), f"(SELECT * FROM {self._table} WHERE {condition}) o"
            )
            clearing = f"DELETE FROM {self._as_typed()} WHERE {saved}"
            self.restoring = [
                self._emptying(copy) if copy.is_whole else clearing,
                self._refill(copy),
            ]
        self._db.run(f"DELETE FROM {self._table} WHERE {condition}")

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        rows = f"SELECT * FROM {self._table} WHERE {condition}"
        self._db.run(f"CREATE TABLE {self._beside(copy.name)} AS {rows}")

    def _lock(self) -> None:
        """Keeps other writers out until the transaction ends, if that itself does not."""

    def _fingerprints(self, clauses: str) -> list[Fingerprint]:
        columns = self._db.columns_at(self._place) or []
        summary = self._summary([self._db.quote(column) for column in columns])
        found = self._db.run(f"SELECT count(*), {summary} FROM {self._table} {clauses}")
        return [Fingerprint.of(row, columns) for row in found]

    def _is_in(self, other: str, same_rows: str | None = None) -> str:
        """As `_in_partitions_of`. It looks for a NULL key in `same_rows`, or else in `other`."""
        query = f"SELECT 1 FROM {same_rows or other} WHERE {self._key} IS NULL LIMIT 1"
        return self._in_partitions_of(other, bool(self._db.run(query)))

    def _index_still_fits(self, index: str, old_columns: Iterable[str]) -> bool:
        """Whether the new rows have every column that the SQL of an old index names."""
        lost = lost_columns(old_columns, self._rows.names)
        return lost.isdisjoint(columns_named(tokens_of(index, self._db.dialect)))

    def _definition_with(self, shape: dict[str, str], rules: TableRules) -> str:
        """What follows the name in CREATE TABLE. `shape` has each column's type."""
        columns = (
            f"{self._db.quote(name)} {kind} {rules.clauses(name)}".rstrip()
            for name, kind in shape.items()
        )
        return f"({', '.join([*columns, *rules.of_table])})"


class BulkWriter(SqlWriter[Transacting]):
    """For a database that has temporary tables, and whose types we declare ourselves."""

    drop_temporary = "DROP TABLE"

    @abstractmethod
    def _declared(self, column: OutgoingColumn) -> str:
        """The type for a column that came from elsewhere."""

    @abstractmethod
    def _load(self, table: str) -> None: ...

    def _shape(self) -> dict[str, str]:
        return {each.name: each.native or self._declared(each) for each in self._rows.columns}

    def _definition(self, *more: str) -> str:
        return self._definition_with(self._shape(), TableRules(of_table=list(more)))

    def _rows_waiting(self) -> AbstractContextManager[str]:
        columns = self._listed(self._targets.values())
        return self._temporary(f"AS SELECT {columns} FROM {self._table} LIMIT 0")

    @contextmanager
    def _temporary(self, definition: str) -> Iterator[str]:
        """A table of the new rows. Use it in a transaction, or a pooler may change our session."""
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
