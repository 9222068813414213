"""Writes into any database that has a SQLAlchemy dialect, even one without transactions.

New rows are usually loaded into a *waiting* table first, so that the old rows go only once the new
ones are whole. If the Safeguard wants old rows kept, they go into a *copy* beside the table, and
`restore_statements` gets the statements that bring them back. `base.py` defines the other terms.
"""

import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from sqlrec.database.base import DatabaseError, Place
from sqlrec.database.dialects.statements import Rename
from sqlrec.database.dialects.traits import SqlType, Traits
from sqlrec.database.writers import generic_tables as tables
from sqlrec.database.writers.base import TableWriter
from sqlrec.database.writers.fit import TargetColumn
from sqlrec.database.writers.generic_fit import are_alike
from sqlrec.database.writers.generic_inserts import MAX_ROWS, NewValues
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec.database.writers.runners import SqlAlchemyRunner
from sqlrec.database.writers.safeguard import MAX_PARTITIONS, Copy, Fingerprint, Mark

_KEYS_AT_A_TIME = 500  # The most partition values in one IN list
_MAX_NAME_BYTES = 128  # Hive's limit, which Trino's dialect does not know
# SQLAlchemy doubles each % in what it compiles. A driver undoes that only if it gets parameters.
_COMPILED = {"no_parameters": False}


class GenericWriter(TableWriter[SqlAlchemyRunner]):
    """Databases share no hash function, so this writer reads the rows and fingerprints them itself."""

    _rows: OutgoingRows
    _values: NewValues  # Set once the rows are known to fit a table
    _copy_table: sa.Table | None = None  # The copy of old rows that this write has made

    def write(self) -> None:
        self.max_name_bytes = min(_MAX_NAME_BYTES, self._dialect.max_identifier_length)
        super().write()

    def comment(self) -> str:
        return tables.comment_of(self._db.connection, self._place)

    def fingerprint(self) -> Fingerprint:
        table = self._reflected()
        rows = 0
        total = 0
        for row in self._streamed(table.select()):
            rows += 1
            total += _hash(row)
        return Fingerprint.of([rows, total], table.c.keys())

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        table = self._reflected()
        key = table.c[self._key_name]
        rows: Counter[str] = Counter()
        totals: Counter[str] = Counter()
        for condition in self._incoming(table) if only_incoming else [sa.true()]:
            for row in self._streamed(table.select().where(condition).order_by(key.desc())):
                partition = repr(row._mapping[key])
                rows[partition] += 1
                totals[partition] += _hash(row)
        return [
            Fingerprint.of([rows[partition], totals[partition]], table.c.keys())
            for partition in list(rows)[: MAX_PARTITIONS + 1]
        ]

    def _replace(self) -> None:
        types = tables.types_for(self._rows, self._traits)
        if self._db.columns_at(self._place) is None:
            self._create(tables.declared(self._place, types))
        else:
            waiting = tables.declared(self._spare_place(), types)
            if self._traits.ddl_commits:  # A broken key must show before the old table is dropped.
                tables.add_keys(waiting, self._db.connection, self._place)
            self._swap(self._create(waiting), types)
        self._set_comment(self._guard.comment_after(self))

    def _create(self, declared: sa.Table) -> sa.Table:
        """Makes a table and fills it. Returns it as the database has named and typed its columns."""
        with self._db.transaction():
            self._execute(sa.schema.CreateTable(declared))
        with self._dropped_on_failure(declared), self._db.transaction():
            table = self._reflected(declared.name)
            self._targets = dict(zip(self._rows.names, table.c.keys(), strict=True))
            self._fit_rows(table, is_new=True)
            self._insert(table)
        return table

    def _swap(self, waiting: sa.Table, types: dict[str, SqlType]) -> None:
        """Replaces the table's rows with the waiting ones. The table is rebuilt if its columns differ."""
        with self._changing(waiting, self.fingerprint):
            table = self._reflected()
            is_reused, kept_types = self._compare_columns(table, waiting)
            if copy := self._guard.before_replacing(self):
                self._make_copy(copy, table, [sa.true()])
                if is_reused:
                    self.restore_statements = self._put_back_statements(copy, table, "1 = 1")
                else:
                    self.restore_statements = self._rename_back_statements(copy)
            if is_reused:
                self._execute(table.delete().where(sa.true()))  # BigQuery requires a WHERE.
            else:
                table = self._rebuild(types, kept_types)
            self._insert_from(waiting, table)

    def _compare_columns(self, old: sa.Table, waiting: sa.Table) -> tuple[bool, dict[str, SqlType]]:
        """Returns whether the old table can take the new rows unaltered, and its types that fit."""
        old_capacities = tables.capacities_of(self._db.connection, old)
        new_capacities = tables.capacities_of(self._db.connection, waiting)
        alike = {
            column: old_capacities[name]
            for column, name in self._targets.items()
            if name in old_capacities and are_alike(old_capacities[name], new_capacities[name])
        }
        fitting = set(alike) - self._rows.misfitting_columns(alike)
        is_reused = old.c.keys() == waiting.c.keys() and len(fitting) == len(old.c)
        return is_reused, {column: old.c[self._targets[column]].type for column in fitting}

    def _rebuild(self, types: dict[str, SqlType], kept_types: dict[str, SqlType]) -> sa.Table:
        """Drops the table and makes it anew, with those of its keys and indexes that still apply."""
        table = tables.declared(self._place, types)
        tables.add_keys(table, self._db.connection, self._place)
        tables.add_indexes(table, self._db.connection, self._place)
        # Our type for text may be too wide for a key, as SQL Server's NVARCHAR(max) is.
        for key in [*table.constraints, *table.indexes]:
            for column in getattr(key, "columns", ()):
                if isinstance(kept_types.get(column.name), sa.String):
                    column.type = kept_types[column.name]
        self._execute(sa.schema.DropTable(table))
        self._execute(sa.schema.CreateTable(table))
        for index in table.indexes:
            self._execute(sa.schema.CreateIndex(index))
        return self._reflected()

    def _merge(self) -> None:
        """Adds the rows, in place of any in the same partitions. Each value must fit its column.

        An empty table whose types sqlrec had to guess is replaced instead.
        """
        table = self._reflected()
        if self._has_guessed_types(table):
            self._replace()
            return
        # A reflected name also says whether it needs quotes.
        self._targets = {column: table.c[name].name for column, name in self._targets.items()}
        self._fit_rows(table, is_new=False)
        is_partitioned = self._guard.write.partition_by is not None
        if self._traits.has_transactions:
            with self._changing():
                self._clear_partitions(table)
                with self._writing_identities(table):
                    self._insert(table)
        else:  # The rows are loaded into a waiting table, so that one statement adds them all.
            waiting = self._empty_copy(self._spare_place(), table, self._targets.values())
            with self._dropped_on_failure(waiting):
                self._insert(waiting)
            with self._changing(waiting, self._replaced_partitions):
                self._clear_partitions(table)
                self._insert_from(waiting, table)
        if is_partitioned:
            self._set_comment(self._guard.comment_after(self, merged=True))

    def _replaced_partitions(self) -> list[Fingerprint]:
        """Returns the fingerprints of the partitions that this merge replaces. An append has none."""
        if self._guard.write.partition_by is None:
            return []
        return self.partitions(only_incoming=True)

    def _has_guessed_types(self, table: sa.Table) -> bool:
        """Whether sqlrec made the table from no rows, and so without knowing its columns' types.

        It is taken to be so if the table is marked and empty, and has as many columns as the rows.
        """
        mark = Mark.find(self.comment())
        if mark is None or mark.partitions or len(table.c) != len(self._targets):
            return False
        return not list(self._streamed(table.select().limit(1)))

    def _clear_partitions(self, table: sa.Table) -> None:
        if self._guard.write.partition_by is None:
            return
        if copy := self._guard.before_replacing_partitions(self, len(self._partition_values)):
            self._make_copy(copy, table, [sa.true()] if copy.is_whole else self._incoming(table))
            saved = self._in_partitions_of(
                self._typed_name(copy.name), None in self._partition_values
            )
            self.restore_statements = self._put_back_statements(
                copy, table, "1 = 1" if copy.is_whole else saved
            )
        for condition in self._incoming(table):
            self._execute(table.delete().where(condition))

    @contextmanager
    def _changing(
        self, waiting: sa.Table | None = None, state: Callable[[], object] = lambda: None
    ) -> Iterator[None]:
        """Runs the block in a transaction that changes the table, and then drops `waiting`.

        After a failure, `state` shows whether the table is as before. If not, `waiting` is kept.
        """
        with self._dropped_on_failure(waiting):
            state_before = state()

        def is_damaged() -> bool:
            return self._db.columns_at(self._place) is None or state() != state_before

        try:
            with self._db.transaction():
                yield
        except BaseException as error:
            if waiting is not None and is_damaged():
                old_rows = (
                    ""
                    if self._copy_table is None
                    else f" The old ones are in {self._copy_table.name}."
                )
                raise DatabaseError(
                    "The write stopped midway, and this database cannot undo it. The new rows are "
                    f"whole in {waiting.name}.{old_rows} {self._db.connection.error_message(error)}"
                ) from None
            if self._traits.ddl_commits or not self._traits.has_transactions:
                self._drop(self._copy_table)
            self._drop(waiting)
            raise
        self._drop(waiting)

    def _make_copy(
        self, copy: Copy, table: sa.Table, conditions: Iterable[sa.ColumnElement[bool]]
    ) -> None:
        """Creates the copy, and fills it with the table's rows that meet any of the conditions."""
        names = [column.name for column in table.c]
        self._copy_table = self._empty_copy(self._place._replace(name=copy.name), table, names)
        for condition in conditions:
            self._execute(
                self._copy_table.insert().from_select(names, table.select().where(condition))
            )

    def _empty_copy(self, place: Place, table: sa.Table, names: Iterable[str]) -> sa.Table:
        """Creates an empty table at `place` with the named columns of `table`."""
        types = {name: table.c[name].type for name in names}
        copy = tables.declared(place, types)
        if template := self._traits.empty_copy:  # A reflected type may hold less than the real one.
            columns = self._quoted_list(types)
            target = self._db.qualified(place)
            self._db.run(template.format(copy=target, table=self._table, columns=columns))
        else:
            self._execute(sa.schema.CreateTable(copy))
        return copy

    def _put_back_statements(self, copy: Copy, table: sa.Table, condition: str) -> list[str]:
        """Returns the restoring statements that replace the rows which meet the condition."""
        target = self._typed_name()
        refill = self._refill_statement(copy)
        if any(column.info["is_identity"] or column.info["is_computed"] for column in table.c):
            names = self._quoted_list(
                column.name for column in table.c if not column.info["is_computed"]
            )
            refill = (
                f"INSERT INTO {target} ({names}) SELECT {names} FROM {self._typed_name(copy.name)}"
            )
        before, after = self._identity_switches(target, table.c)
        return [f"DELETE FROM {target} WHERE {condition}", *before, refill, *after]

    def _rename_back_statements(self, copy: Copy) -> list[str]:
        name = self._place.name
        rename = Rename(
            self._typed_name(copy.name), self._typed_name(), self._db.spelled(name), name
        )
        return [f"DROP TABLE {self._typed_name()}", self._traits.rename_statement(rename)]

    def _identity_switches(
        self, table: str, written: Iterable[sa.Column[Any]]
    ) -> tuple[list[str], list[str]]:
        """Returns the statements that must come before and after an INSERT into these columns."""
        template = self._traits.identity_insert
        if template is None or not any(column.info["is_identity"] for column in written):
            return [], []
        switch_on = template.format(table=table, on_or_off="ON")
        switch_off = template.format(table=table, on_or_off="OFF")
        return [switch_on], [switch_off]

    @contextmanager
    def _writing_identities(self, table: sa.Table) -> Iterator[None]:
        """Lets the block insert values into an identity column, where that needs a switch."""
        written = [table.c[name] for name in self._targets.values()]
        before, after = self._identity_switches(self._table, written)
        for statement in before:
            self._db.run(statement)
        try:
            yield
        finally:
            for statement in after:  # A rollback does not turn the switch off.
                self._db.attempt(statement)

    @cached_property
    def _partition_values(self) -> set[object]:
        """The distinct values that the new rows have in the column of partition_by."""
        return self._values.distinct(str(self._guard.write.partition_by))

    def _incoming(self, table: sa.Table) -> Iterator[sa.ColumnElement[bool]]:
        """Yields conditions that together find the rows of the partitions that are written."""
        key = table.c[self._key_name]
        if None in self._partition_values:
            yield key.is_(None)
        column = str(self._guard.write.partition_by)
        values = [
            self._values.parameter(column, value) for value in self._partition_values - {None}
        ]
        for start in range(0, len(values), _KEYS_AT_A_TIME):
            yield key.in_(values[start : start + _KEYS_AT_A_TIME])

    def _fit_rows(self, table: sa.Table, is_new: bool) -> None:
        """Checks all rows against the table's columns now, since a partial write may not be undone."""
        capacities = tables.capacities_of(self._db.connection, table)
        targets = {}
        for column, name in self._targets.items():
            declared = self._db.connection.type_text(table.c[name].type) or "of an unknown type"
            targets[column] = TargetColumn(self._name, name, declared, capacities[name], is_new)
        self._rows.fit_into(targets)
        self._rows.check_all()
        columns = [table.c[name] for name in self._targets.values()]
        self._values = NewValues(self._rows, columns, self._traits)

    def _insert(self, table: sa.Table) -> None:
        for statement, rows in self._db.until_stopped(self._values.inserts(table, self._dialect)):
            self._execute(statement, rows)

    def _insert_from(self, waiting: sa.Table, table: sa.Table) -> None:
        with self._writing_identities(table):
            self._execute(table.insert().from_select(waiting.c.keys(), waiting.select()))

    def _set_comment(self, text: str) -> None:
        table = tables.declared(self._place, {})
        table.comment = self.comment()
        if text == table.comment:
            return
        self.is_marked = False
        if self._dialect.supports_comments:
            with suppress(sa.exc.SQLAlchemyError), self._db.transaction():
                for statement in self._traits.comment_statements(table, text):
                    self._execute(statement)
                self.is_marked = True

    @property
    def _traits(self) -> Traits:
        return self._db.connection.traits

    @property
    def _dialect(self) -> sa.Dialect:
        return self._db.connection.engine.dialect

    def _spare_place(self) -> Place:
        """Returns a fresh name for a waiting table, short enough for a limit of 30 characters."""
        return self._place._replace(name=f"sqlrec_{uuid.uuid4().hex[:20]}")

    def _reflected(self, name: str | None = None) -> sa.Table:
        return tables.reflect(
            self._db.connection, self._place._replace(name=name or self._place.name)
        )

    @contextmanager
    def _dropped_on_failure(self, table: sa.Table | None) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._db.connection.opened.rollback()
            self._drop(table)
            raise

    def _drop(self, table: sa.Table | None) -> None:
        if table is not None:
            with suppress(sa.exc.SQLAlchemyError), self._db.transaction():
                self._execute(sa.schema.DropTable(table))

    def _streamed(self, query: sa.Executable) -> Iterator[sa.Row[Any]]:
        options = {**_COMPILED, "yield_per": MAX_ROWS}
        with self._db.connection.opened.execute(query, execution_options=options) as result:
            yield from self._db.until_stopped(result)

    def _execute(
        self, statement: sa.Executable, rows: list[dict[str, object]] | None = None
    ) -> None:
        result = self._db.connection.opened.execute(statement, rows, execution_options=_COMPILED)
        if result.returns_rows:  # Trino's statement has ended only once its count is read.
            result.all()


def _hash(row: Sequence[object]) -> int:
    return zlib.crc32(ascii(tuple(row)).encode())
