"""Writes into ClickHouse, which can exchange two tables, or replace a partition, in one step.

`warehouse.py` has the steps of a write. The new rows wait in a *spare*, a scratch table beside the
target. A *copy* is a table that keeps old rows which the user may want back.

The statements avoid a RENAME of two tables and CREATE … AS SELECT, since a Replicated database, as
in ClickHouse Cloud, refuses both.
"""

from typing import cast

from sqlrec.database.base import DatabaseError, Description, Place
from sqlrec.database.capacities.declared import CLICKHOUSE
from sqlrec.database.capacities.times import Timestamps
from sqlrec.database.clickhouse_catalog import ClickHouseTable, plain_engine
from sqlrec.database.clickhouse_types import bare
from sqlrec.database.writers.fit import target_columns
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.warehouse import WarehouseWriter
from sqlrec_runtime.errors import Error, count_of, listing

# The length of a timestamp's text without its fraction
_SECONDS_LENGTH = len("2026-01-31 23:59:59")
# By default FINAL would also merge rows of different partitions, which the engine never does.
_AS_MERGED = "do_not_merge_across_partitions_select_final = 1"
# Orders rows as they were inserted. The name of a ClickHouse part has its partition, and then the
# number of its first block.
_OLDEST_FIRST = "ORDER BY toUInt64(splitByChar('_', _part)[2]), _part_offset"
# By default a NULL would become a 0, and one insert could not write over 100 partitions.
_INSERT_SETTINGS = (
    "SETTINGS insert_null_as_default = 0, max_partitions_per_insert_block = 0, "
    f"insert_allow_materialized_columns = 1, {_AS_MERGED}"
)


class ClickHouseWriter(WarehouseWriter[WarehouseRunner]):
    def _replace(self) -> None:
        if self._db.describe(self._place) is not None:
            self._refuse_breaking_views()
        super()._replace()

    def _merge(self) -> None:
        self._refuse_misread_text()
        super()._merge()

    def _append(self) -> None:
        """Tries the rows on a spare first, since an insert that fails keeps its first blocks."""
        # Only an engine that stores its own rows is tried: a spare like a Distributed table would
        # send them on. The rows are not counted, since an append is meant to merge as the engine does.
        if self._clickhouse_table.local_engine or not self._clickhouse_table.why_irreplaceable:
            super()._spare_like_table()
        super()._append()

    def _spare_like_table(self) -> Place:
        new = super()._spare_like_table()
        self._require_rows(new, self._rows.count)
        return new

    def _add_other_rows(self, new: Place, is_in_place: bool) -> None:
        name = self._db.qualified(new)
        condition = self._outside(self._incoming)
        if is_in_place:  # Only rows that share a stored partition, such as the month's other days
            partitions = ", ".join(self._partition_ids(new)) or "NULL"
            condition += f" AND _partition_id IN ({partitions})"
        other_rows = (
            self._count_merged(self._table, condition) if self._clickhouse_table.merges_rows else 0
        )
        self._insert(self._copy_statement(name, self._table, condition))
        self._require_rows(new, self._rows.count + other_rows)

    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Exchanges the tables. If the old one were renamed, its materialized views would follow it."""
        with self._db.uninterrupted():
            if copy is None:  # The spare then holds the old rows, and is dropped like any spare.
                self._exchange(new)
                return
            swapped = self._spares.named("swap")
            self._spares.rename(new, swapped)
            self._spares.forget(new)
            self._exchange(swapped)
            self._spares.rename(swapped, self._place._replace(name=copy.name))

    def _exchange(self, spare: Place) -> None:
        old_id = self._clickhouse_table.uuid
        try:
            self._db.run(f"EXCHANGE TABLES {self._db.qualified(spare)} AND {self._table}")
        except DatabaseError:
            # The exchange may have run, with only its reply lost. The table then has another id.
            if self._clickhouse_table.uuid == old_id:
                self._spares.drop(spare)
                raise

    def _put_back_statements(self, name: str) -> list[str]:
        return [f"EXCHANGE TABLES {name} AND {self._typed_name()}", f"DROP TABLE {name}"]

    def _overwrite_partitions(self, new: Place) -> None:
        name = self._db.qualified(new)
        steps = [
            f"REPLACE PARTITION ID {partition} FROM {name}"
            for partition in self._partition_ids(new)
        ]
        if steps:
            self._db.run(f"ALTER TABLE {self._table} {', '.join(steps)}")

    def _partition_ids(self, spare: Place) -> list[str]:
        """Returns the ids of a spare's partitions, as SQL literals."""
        rows = self._db.run(f"SELECT DISTINCT _partition_id FROM {self._db.qualified(spare)}")
        return [self._db.literal(partition) for (partition,) in rows]

    def _insert_statement(self, table: str, query: str, columns: str = "") -> str:
        return f"INSERT INTO {table} {columns}{_INSERT_SETTINGS} {query}"

    def _copy_statement(self, into: str, source: str, condition: str = "true") -> str:
        """Names all stored columns, since MATERIALIZED ones would otherwise be computed anew."""
        columns = self._quoted_list(self._clickhouse_table.stored_columns)
        query = f"SELECT {columns} FROM {source} WHERE {condition}"
        if self._clickhouse_table.merges_rows:  # The rows' order decides which one a merge keeps.
            query += f" {_OLDEST_FIRST}"
        return self._insert_statement(into, query, f"({columns}) ")

    def _create_like_statement(self, new: str, table: str) -> str:
        return f"CREATE TABLE {new} AS {table} {self._clickhouse_table.local_engine or ''}".rstrip()

    def _keep_rows(self, copy: Place, condition: str) -> None:
        name = self._db.qualified(copy)
        columns = ", ".join(
            f"{self._db.quote(column)} {kind}"
            for column, kind in self._clickhouse_table.stored_columns.items()
        )
        self._db.run(f"CREATE TABLE {name} ({columns}) {plain_engine(self._db, copy)}")
        self._insert(self._copy_statement(name, self._table, condition))

    def _restore_partitions_statements(self, copy: Copy) -> list[str]:
        if not self._clickhouse_table.local_engine:
            return super()._restore_partitions_statements(copy)
        # An exchange would reach only this replica, and these two statements reach all.
        table = self._typed_name()
        condition = "true" if copy.is_whole else self._is_in_copy(copy)
        settings = "SETTINGS mutations_sync = 2, allow_nondeterministic_mutations = 1"
        return [
            f"ALTER TABLE {table} DELETE WHERE {condition} {settings}",
            self._copy_statement(table, self._typed_name(copy.name)),
        ]

    def _require_rows(self, spare: Place, expected: int) -> None:
        """Raises if the table's engine would merge the spare's rows into fewer than `expected`."""
        if not self._clickhouse_table.merges_rows:
            return
        lost = expected - self._count_merged(self._db.qualified(spare))
        if lost > 0:
            raise Error(
                f"{'.'.join(self._name)} is a {self._clickhouse_table.engine}, which merges rows that have "
                f"the same sorting key, so {count_of(lost, 'row')} would vanish. Nothing was "
                "written. Write to a table whose ORDER BY tells the rows apart, or to a new one."
            )

    def _count_merged(self, table: str, condition: str = "true") -> int:
        query = f"SELECT count() FROM {table} FINAL WHERE {condition} SETTINGS {_AS_MERGED}"
        return self._db.run(query)[0][0]

    def _refuse_breaking_views(self) -> None:
        """Refuses a result that lacks a column, if a materialized view reads the table.

        Every later INSERT into the table would fail in a view that misses a column.
        """
        missing = [name for name in self._clickhouse_table.columns if name not in self._rows.names]
        if missing and self._clickhouse_table.views:
            raise Error(
                f"The materialized view {self._clickhouse_table.views[0]} reads {'.'.join(self._name)}, and "
                f"the result lacks its {listing(missing)}. Select the table's columns, drop the "
                "view, or write to another table."
            )

    def _refuse_misread_text(self) -> None:
        """Refuses text that ClickHouse would store as another value.

        Text that is no IP address would become NULL. A time that the column's zone skips, at the
        start of summer time, would move by an hour.
        """
        loaded = self._rows.description.columns
        targets = target_columns(
            self._name, self._targets, self._clickhouse_table.columns, CLICKHOUSE
        )
        for column, target in targets.items():
            value = self._db.quote(column)
            sent = f"lower(toString({value}))"
            stored = f"lower(toString(CAST({value} AS {target.declared})))"
            if isinstance(target.capacity, Timestamps) and bare(loaded[column]) == "String":
                is_same = f"left({stored}, {_SECONDS_LENGTH}) = left({sent}, {_SECONDS_LENGTH})"
            elif target.capacity.needs_parsing and bare(loaded[column]) != bare(target.declared):
                is_same = f"{stored} = {sent}"
            else:
                continue
            if misread := self._db.run(
                f"SELECT toString({value}) FROM {self._db.qualified(self._rows.place)} "
                f"WHERE {value} IS NOT NULL AND NOT coalesce({is_same}, false) LIMIT 1"
            ):
                raise target.refusal(misread[0][0], "VARCHAR")

    def _checksum_sql(self, columns: dict[str, str]) -> str:
        return f"sum(cityHash64(toString(tuple({self._quoted_list(columns)}))))"

    def _set_comment(self, text: str) -> None:
        self._db.run(f"ALTER TABLE {self._table} MODIFY COMMENT {self._db.literal(text)}")

    def _comparable_types(self, table: Description) -> dict[str, str]:
        return {name: bare(kind) for name, kind in table.columns.items()}

    @property
    def _clickhouse_table(self) -> ClickHouseTable:
        """The table's description, with the facts that only ClickHouse has."""
        return cast(ClickHouseTable, self._description)
