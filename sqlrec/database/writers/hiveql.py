"""Writes into Spark and Hive, whose tables can be renamed but not exchanged.

`warehouse.py` has the steps of a write, and documents the methods here. The new rows wait in a
*spare*, a scratch table beside the target. A *copy* is a table that keeps old rows for the user.
"""

from contextlib import nullcontext

from sqlrec.database.base import Place
from sqlrec.database.writers.runners import HiveqlRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.warehouse import WarehouseWriter


class HiveqlWriter(WarehouseWriter[HiveqlRunner]):
    # What a user must run before an INSERT whose rows name their partitions
    dynamic_mode: tuple[str, ...] = ("SET hive.exec.dynamic.partition.mode=nonstrict",)

    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Renames the old table aside, and the spare into its place.

        INSERT OVERWRITE would not do, since Spark deletes the old files before it has new ones.
        """
        spares = self._spares
        aside = spares.named("kept" if copy else "old")
        with self._db.uninterrupted():
            spares.rename(self._place, aside)
            try:
                spares.rename(new, self._place)
            except Exception:
                spares.rename(aside, self._place)
                raise
            spares.forget(new)
            if copy:
                spares.rename(aside, self._place._replace(name=copy.name))
            else:
                spares.drop(aside)

    def _overwrite_partitions(self, new: Place) -> None:
        rows = f"SELECT * FROM {self._db.qualified(new)}"
        with self._db.dynamic_partitions():
            self._db.run(f"INSERT OVERWRITE TABLE {self._table} {self._partition_clause}{rows}")

    def _insert(self, statement: str) -> None:
        with self._db.dynamic_partitions() if self._partition_clause else nullcontext():
            self._db.run(statement)

    def _restore_partitions_statements(self, copy: Copy) -> list[str]:
        first = self.dynamic_mode if self._partition_clause else ()
        return [*first, *super()._restore_partitions_statements(copy)]

    def _insert_statement(self, table: str, query: str, columns: str = "") -> str:
        return f"INSERT INTO TABLE {table} {self._partition_clause}{columns}{query}"

    def _create_like_statement(self, new: str, table: str) -> str:
        return f"CREATE TABLE {new} LIKE {table}"

    def _keep_rows(self, copy: Place, condition: str) -> None:
        query = f"SELECT * FROM {self._table} WHERE {condition}"
        self._db.run(f"CREATE TABLE {self._db.qualified(copy)} {self._db.storage} AS {query}")

    def _checksum_sql(self, columns: dict[str, str]) -> str:
        texts = (self._db.as_text(self._db.quote(name), kind) for name, kind in columns.items())
        cells = ", ".join(f"coalesce(concat('=', {text}), '')" for text in texts)
        return f"sum(crc32(concat_ws(',', {cells})))"

    def _set_comment(self, text: str) -> None:
        comment = self._db.literal(text)
        self._db.run(f"ALTER TABLE {self._table} SET TBLPROPERTIES ('comment' = {comment})")

    @property
    def _partition_clause(self) -> str:
        """The PARTITION clause of an INSERT with a space after it, or nothing for a plain table."""
        columns = self._description.partitioned_by
        return f"PARTITION ({self._quoted_list(columns)}) " if columns else ""
