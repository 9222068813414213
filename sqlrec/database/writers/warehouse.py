"""Publishes a loaded table in a warehouse. The old rows go only once the new ones are whole."""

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
    """New rows that are whole, in a spare table."""

    def __init__(self, db: WarehouseRunner, place: Place, count: int) -> None:
        self.place = place
        self.count = count
        self.described = described(db, place)
        self.names = list(self.described.columns)


def described(db: WarehouseRunner, place: Place) -> Description:
    if (found := db.describe(place)) is None:
        raise Error(f"The table {place.name} was dropped while it was written. Run this again.")
    return found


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
        self._written: list[Fingerprint] = []  # Those partitions, as they will be
        self._is_merged = False

    @abstractmethod
    def _summary(self, columns: dict[str, str]) -> str:
        """An aggregate whose value changes when any row does."""

    @abstractmethod
    def _set_comment(self, text: str) -> None: ...

    @abstractmethod
    def _creating_like(self, new: str, table: str) -> str:
        """The statement that makes an empty table with the columns and the layout of another."""

    @abstractmethod
    def _keep_rows(self, copy: Place, condition: str) -> None:
        """Makes a plain table of those of the table's rows that meet the condition."""

    @abstractmethod
    def _overwrite_partitions(self, new: Place) -> None:
        """Replaces the partitions that `new` has, in a table that is partitioned by the key."""

    @abstractmethod
    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Puts a spare in the place of the old table, which becomes the copy if there is one."""

    def comment(self) -> str:
        return self._described.comment

    def fingerprint(self) -> Fingerprint:
        columns = self._described.columns
        (row,) = self._db.run(f"SELECT count(*), {self._summary(columns)} FROM {self._table}")
        return Fingerprint.of(row, list(columns))

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        if only_incoming and self._is_merged:
            return self._written
        columns = self._described.columns
        key = self._key
        found = self._db.run(
            f"SELECT count(*), {self._summary(columns)}, {key} FROM {self._table} "
            f"{f'WHERE {self._incoming} ' * only_incoming}"
            f"GROUP BY {key} ORDER BY {key} DESC LIMIT {MAX_PARTITIONS + 1}"
        )
        return [Fingerprint.of(row[:2], list(columns)) for row in found]

    def _replace(self) -> None:
        new = self._rows.place
        loaded = self._rows.described
        if (old := self._db.describe(self._place)) is None:
            self._mark(new)
            self._spares.rename(new, self._place)
            self._spares.forget(new)
            return
        self._require_replaceable()
        copy = self._guard.before_replacing(self)
        if old.layout != loaded.layout and self._kinds(old) == self._kinds(loaded):
            new = self._conformed()
        self._mark(new)
        self._swap(new, copy)
        if copy:
            self.restoring = self._putting_back(self._as_typed(copy.name))

    def _merge(self) -> None:
        key = self._guard.write.partition_by
        if key is None:
            self._append()
            return
        is_in_place = self._described.partitioned_by == (self._targets[key],)
        if not is_in_place:
            self._require_replaceable()
        new = self._conformed()
        rows = self._db.qualified(new)
        rewrites_others = not is_in_place or self._described.groups_values
        before = self._state() if rewrites_others else None
        has_null = bool(self._db.run(f"SELECT 1 FROM {rows} WHERE {self._key} IS NULL LIMIT 1"))
        self._incoming = self._in_partitions_of(rows, has_null)
        self._written = self._at(new).partitions(only_incoming=False)
        copy = self._guard.before_replacing_partitions(self, len(self._written))
        kept = self._copy_rows(copy) if copy else None
        self._is_merged = True
        if rewrites_others:
            self._add_other_rows(new, is_in_place)
        if not is_in_place:
            self._mark(new, merged=True)
        if rewrites_others and self._state() != before:
            raise Error(
                f"{'.'.join(self._name)} was changed during this write, which would have undone "
                "that. Run this again. Writes of different partitions can run side by side "
                f"if the table is partitioned by {key} itself."
            )
        if copy and kept:
            self.restoring = self._restoring_partitions(copy)
            self._spares.rename(kept, self._place._replace(name=copy.name))
            self._spares.forget(kept)
        if is_in_place:
            self._overwrite_partitions(new)
            self._set_comment(self._guard.comment_after(self, merged=True))
        else:
            self._swap(new, None)

    def _append(self) -> None:
        self._insert_loaded(self._table)

    def _conformed(self) -> Place:
        """The new rows in a spare like the table, which gives them its types and its defaults."""
        name = self._db.qualified(new := self._spares.new())
        self._db.run(self._creating_like(name, self._table))
        self._insert_loaded(name)
        return new

    def _add_other_rows(self, new: Place, is_in_place: bool) -> None:
        """Copies into the spare those old rows that must outlast the table or their partition."""
        others = self._outside(self._incoming)
        self._insert(self._copying(self._db.qualified(new), self._table, others))

    def _insert_loaded(self, table: str) -> None:
        query = f"SELECT {self._listed(self._targets)} FROM {self._db.qualified(self._rows.place)}"
        self._insert(self._inserting(table, query, f"({self._listed(self._targets.values())}) "))

    def _insert(self, statement: str) -> None:
        """Runs an INSERT into the table, or into a spare with its layout."""
        self._db.run(statement)

    @abstractmethod
    def _inserting(self, table: str, query: str, columns: str = "") -> str: ...

    def _copying(self, into: str, source: str, condition: str = "true") -> str:
        """The statement that copies rows between two tables which have the table's columns."""
        return self._inserting(into, f"SELECT * FROM {source} WHERE {condition}")

    def _copy_rows(self, copy: Copy) -> Place:
        kept = self._spares.new()
        self._keep_rows(kept, "true" if copy.is_whole else self._incoming)
        return kept

    def _restoring_partitions(self, copy: Copy) -> list[str]:
        """The statements build the table anew, since not every table here supports DELETE."""
        table = self._as_typed()
        new = self._as_typed(f"{copy.name}_back")
        statements = [self._creating_like(new, table)]
        if not copy.is_whole:
            statements.append(self._copying(new, table, self._outside(self._is_in_copy(copy))))
        statements.append(self._copying(new, self._as_typed(copy.name)))
        return statements + self._putting_back(new)

    def _putting_back(self, name: str) -> list[str]:
        """For `restoring`: the statements that put another table in the place of this one."""
        return [f"DROP TABLE {self._as_typed()}", self._db.renaming(name, self._place)]

    def _is_in_copy(self, copy: Copy) -> str:
        """The condition for a row in one of the partitions that the copy has."""
        saved = self._beside(copy.name)
        is_null = f"{self._key} IS NULL"
        has_null = f"(SELECT count(*) FROM {saved} WHERE {is_null}) > 0"
        return f"{self._in_partitions_of(saved, has_null=False)} OR {is_null} AND {has_null}"

    def _outside(self, condition: str) -> str:
        return f"NOT coalesce({condition}, false)"

    def _mark(self, new: Place, merged: bool = False) -> None:
        other = self._at(new)
        if text := self._guard.comment_after(other, merged):
            other._set_comment(text)

    def _state(self) -> tuple[object, ...]:
        """A value that changes when another session has written the table."""
        self._db.forget_descriptions()
        return self.comment(), self._db.run(f"SELECT count(*) FROM {self._table}")

    def _require_replaceable(self) -> None:
        if reason := self._described.why_irreplaceable:
            raise Error(
                f"{'.'.join(self._name)} {reason}, so sqlrec cannot put a new table in its place. "
                "Append to it, or write to another table."
            )

    def _kinds(self, table: Description) -> dict[str, str]:
        """Equal for two tables if one holds the other's rows as they are."""
        return {name.lower(): kind for name, kind in table.columns.items()}

    def _at(self, place: Place) -> Self:
        """This writer, aimed at a spare instead of the table."""
        other = shallow_copy(self)
        other._place, other._table = place, self._db.qualified(place)
        return other

    @property
    def _described(self) -> Description:
        return described(self._db, self._place)
