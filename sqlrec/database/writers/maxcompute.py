"""Writes into MaxCompute, where INSERT OVERWRITE is atomic.

`warehouse.py` has the steps of a write, and `hiveql.py` the statements that Hive shares.

A *copy* is a table that keeps old rows which the user may want back.
"""

from sqlrec.database.base import Place
from sqlrec.database.writers.hiveql import HiveqlWriter
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.warehouse import describe_existing


class MaxComputeWriter(HiveqlWriter):
    dynamic_mode = ()  # An INSERT needs no SET before it to name its partitions.
    max_comment_bytes = 1024

    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Puts the rows of the scratch table `new` in the place of the table's.

        If it can, it overwrites the table, which then keeps its grants and its lifecycle. It renames
        the tables if the old rows need a `copy`, the table has partitions, or the columns differ.
        """
        old = self._description
        filled = describe_existing(self._db, new)
        has_same_columns = list(old.columns.items()) == list(filled.columns.items())
        if copy or old.partitioned_by or not has_same_columns:
            super()._swap(new, copy)
            return
        self._db.run(
            f"INSERT OVERWRITE TABLE {self._table} SELECT * FROM {self._db.qualified(new)}"
        )
        self._set_comment(filled.comment)

    def _set_comment(self, text: str) -> None:
        self._db.run(f"ALTER TABLE {self._table} SET COMMENT {self._db.literal(text)}")
