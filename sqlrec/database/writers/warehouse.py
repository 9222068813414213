"""The steps of a write into a warehouse (Spark, Hive, ClickHouse, MaxCompute): it has no transactions.

The new rows have been loaded whole into a *spare*, a scratch table beside the target. The writer
then swaps a spare in, appends its rows, or overwrites partitions with it. So the old rows go only
once the new ones are whole.

The Safeguard decides whether old rows are first kept in a *copy*, and writes the *mark*, a note in
the table's comment with fingerprints of its rows. `base.py` says more about those.

The *key* is the column that partition_by names. A `Place` is a table's catalog, schema and name.
"""

from abc import abstractmethod
from copy import copy as shallow_copy
from typing import Self, TypeVar

from sqlrec.database.base import Description, Place, TableName
from sqlrec.database.writers.base import TableWriter
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import MAX_PARTITIONS, Copy, Fingerprint, Safeguard
from sqlrec.database.writers.spares import Spares
from sqlrec_runtime.errors import Error

AnyWarehouse = TypeVar("AnyWarehouse", bound=WarehouseRunner, covariant=True)


class LoadedRows:
    """New rows that have been loaded whole into a spare."""

    def __init__(self, db: WarehouseRunner, place: Place, count: int) -> None:
        self.place = place
        self.count = count
        self.description = describe_existing(db, place)
        self.names = list(self.description.columns)


def describe_existing(db: WarehouseRunner, place: Place) -> Description:
    """Returns the description of a table that must exist.

    Raises an Error if the table has been dropped meanwhile.
    """
    description = db.describe(place)
    if description is None:
        raise Error(f"The table {place.name} was dropped while it was written. Run this again.")
    return description


class WarehouseWriter(TableWriter[AnyWarehouse]):
    max_name_bytes = 128
    _rows: LoadedRows

    def __init__(
        self,
        db: AnyWarehouse,
        name: TableName,
        place: Place,
        rows: LoadedRows,
        guard: Safeguard,
        spares: Spares,
    ) -> None:
        super().__init__(db, name, place, rows, guard)
        self._spares = spares
        self._incoming = ""  # The condition for a row in one of the partitions that are written
        self._written: list[Fingerprint] = []  # The fingerprints that those partitions will have
        # True once the Safeguard has seen the old partitions. `partitions` then gives the new ones.
        self._is_merged = False

    @abstractmethod
    def _checksum_sql(self, columns: dict[str, str]) -> str:
        """Returns SQL for an aggregate that changes when any row does. `columns` has their types."""

    @abstractmethod
    def _set_comment(self, text: str) -> None: ...

    @abstractmethod
    def _create_like_statement(self, new: str, table: str) -> str:
        """Returns the statement that makes an empty table with the columns and layout of another."""

    @abstractmethod
    def _keep_rows(self, copy: Place, condition: str) -> None:
        """Creates a plain table at `copy`, with the target's rows that meet the condition."""

    @abstractmethod
    def _overwrite_partitions(self, new: Place) -> None:
        """Replaces the partitions that `new` has, in a table that is partitioned by the key."""

    @abstractmethod
    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Puts a spare in the place of the old table, which becomes the copy if there is one."""

    def comment(self) -> str:
        return self._description.comment

    def fingerprint(self) -> Fingerprint:
        columns = self._description.columns
        (row,) = self._db.run(f"SELECT count(*), {self._checksum_sql(columns)} FROM {self._table}")
        return Fingerprint.of(row, list(columns))

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        if only_incoming and self._is_merged:
            return self._written
        columns = self._description.columns
        key = self._key
        where = f"WHERE {self._incoming} " if only_incoming else ""
        summaries = self._db.run(
            f"SELECT count(*), {self._checksum_sql(columns)}, {key} FROM {self._table} "
            f"{where}GROUP BY {key} ORDER BY {key} DESC LIMIT {MAX_PARTITIONS + 1}"
        )
        # The first two values are the count and the checksum.
        return [Fingerprint.of(row[:2], list(columns)) for row in summaries]

    def _replace(self) -> None:
        new = self._rows.place
        loaded = self._rows.description
        old = self._db.describe(self._place)
        if old is None:
            self._mark(new)
            self._spares.rename(new, self._place)
            self._spares.forget(new)
            return
        self._require_replaceable()
        copy = self._guard.before_replacing(self)
        # If the columns are the same, the new table keeps the old one's partitions and format.
        has_same_columns = self._comparable_types(old) == self._comparable_types(loaded)
        if old.layout != loaded.layout and has_same_columns:
            new = self._spare_like_table()
        self._mark(new)
        self._swap(new, copy)
        if copy:
            self.restore_statements = self._put_back_statements(self._typed_name(copy.name))

    def _merge(self) -> None:
        """Appends the rows, or replaces the partitions that they have.

        A table that is itself partitioned by the key is changed *in place*. Any other table is
        built anew in a spare, with its other rows, and swapped in.
        """
        key = self._guard.write.partition_by
        if key is None:
            self._append()
            return
        is_in_place = self._description.partitioned_by == (self._targets[key],)
        if not is_in_place:
            self._require_replaceable()
        new = self._spare_like_table()
        rows = self._db.qualified(new)
        rewrites_others = not is_in_place or self._description.groups_values
        state_before = self._state() if rewrites_others else None
        has_null = bool(self._db.run(f"SELECT 1 FROM {rows} WHERE {self._key} IS NULL LIMIT 1"))
        self._incoming = self._in_partitions_of(rows, has_null)
        self._written = self._writer_of(new).partitions(only_incoming=False)
        copy = self._guard.before_replacing_partitions(self, len(self._written))
        copy_spare = self._copy_rows(copy) if copy else None
        self._is_merged = True
        if rewrites_others:
            self._add_other_rows(new, is_in_place)
        if not is_in_place:
            self._mark(new, merged=True)
        if rewrites_others and self._state() != state_before:
            raise Error(
                f"{'.'.join(self._name)} was changed during this write, which would have undone "
                "that. Run this again. Writes of different partitions can run side by side "
                f"if the table is partitioned by {key} itself."
            )
        if copy and copy_spare:
            self.restore_statements = self._restore_partitions_statements(copy)
            self._spares.rename(copy_spare, self._place._replace(name=copy.name))
            self._spares.forget(copy_spare)
        if is_in_place:
            self._overwrite_partitions(new)
            self._set_comment(self._guard.comment_after(self, merged=True))
        else:
            self._swap(new, copy=None)

    def _append(self) -> None:
        self._insert_loaded(self._table)

    def _spare_like_table(self) -> Place:
        """Returns a spare that is made like the table and holds the new rows, in the table's types.

        Columns that the rows lack get the table's defaults.
        """
        new = self._spares.new()
        name = self._db.qualified(new)
        self._db.run(self._create_like_statement(name, self._table))
        self._insert_loaded(name)
        return new

    def _add_other_rows(self, new: Place, is_in_place: bool) -> None:
        """Copies into the spare the old rows that are outside the written partitions, and must stay."""
        is_other = self._outside(self._incoming)
        self._insert(self._copy_statement(self._db.qualified(new), self._table, is_other))

    def _insert_loaded(self, table: str) -> None:
        """Inserts the new rows, from the table that they were loaded into, into `table`."""
        query = (
            f"SELECT {self._quoted_list(self._targets)} FROM {self._db.qualified(self._rows.place)}"
        )
        self._insert(
            self._insert_statement(table, query, f"({self._quoted_list(self._targets.values())}) ")
        )

    def _insert(self, statement: str) -> None:
        """Runs an INSERT into the table, or into a spare with its layout."""
        self._db.run(statement)

    @abstractmethod
    def _insert_statement(self, table: str, query: str, columns: str = "") -> str:
        """Returns an INSERT of a query's rows. `columns` is a list in brackets, then a space."""

    def _copy_statement(self, into: str, source: str, condition: str = "true") -> str:
        """Returns the statement that copies rows between two tables which have the target's columns."""
        return self._insert_statement(into, f"SELECT * FROM {source} WHERE {condition}")

    def _copy_rows(self, copy: Copy) -> Place:
        """Copies the old rows into a spare, which gets the copy's name only just before they go."""
        spare = self._spares.new()
        self._keep_rows(spare, "true" if copy.is_whole else self._incoming)
        return spare

    def _restore_partitions_statements(self, copy: Copy) -> list[str]:
        """Returns restoring statements that build the table anew, since not every table has DELETE."""
        table = self._typed_name()
        new = self._typed_name(f"{copy.name}_back")
        statements = [self._create_like_statement(new, table)]
        if not copy.is_whole:
            statements.append(
                self._copy_statement(new, table, self._outside(self._is_in_copy(copy)))
            )
        statements.append(self._copy_statement(new, self._typed_name(copy.name)))
        return statements + self._put_back_statements(new)

    def _put_back_statements(self, name: str) -> list[str]:
        """Returns the restoring statements that put the table `name` in the place of the target."""
        return [f"DROP TABLE {self._typed_name()}", self._db.rename_statement(name, self._place)]

    def _is_in_copy(self, copy: Copy) -> str:
        """Returns the condition for a row in one of the partitions that the copy has."""
        saved = self._sibling(copy.name)
        is_null = f"{self._key} IS NULL"
        has_null = f"(SELECT count(*) FROM {saved} WHERE {is_null}) > 0"
        return f"{self._in_partitions_of(saved, has_null=False)} OR {is_null} AND {has_null}"

    def _outside(self, condition: str) -> str:
        """Returns SQL for the rows that do not meet `condition`, including those where it is NULL."""
        return f"NOT coalesce({condition}, false)"

    def _mark(self, new: Place, merged: bool = False) -> None:
        """Gives a spare the comment, with the mark, that the table must have after the swap."""
        spare_writer = self._writer_of(new)
        if text := self._guard.comment_after(spare_writer, merged):
            spare_writer._set_comment(text)

    def _state(self) -> tuple[object, ...]:
        """Returns the table's comment and count of rows, which show most writes by other sessions."""
        self._db.forget_descriptions()
        return self.comment(), self._db.run(f"SELECT count(*) FROM {self._table}")

    def _require_replaceable(self) -> None:
        if reason := self._description.why_irreplaceable:
            raise Error(
                f"{'.'.join(self._name)} {reason}, so sqlrec cannot put a new table in its place. "
                "Append to it, or write to another table."
            )

    def _comparable_types(self, table: Description) -> dict[str, str]:
        """Returns column types that are equal for two tables if one holds the other's rows unchanged."""
        return {name.lower(): kind for name, kind in table.columns.items()}

    def _writer_of(self, place: Place) -> Self:
        """Returns a copy of this writer that works on a spare instead of the table."""
        writer = shallow_copy(self)
        writer._place = place
        writer._table = self._db.qualified(place)
        return writer

    @property
    def _description(self) -> Description:
        return describe_existing(self._db, self._place)
