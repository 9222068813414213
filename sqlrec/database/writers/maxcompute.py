"""Writes into MaxCompute, where INSERT OVERWRITE is atomic."""

from sqlrec.database.base import Place
from sqlrec.database.writers.hiveql import HiveqlWriter
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.warehouse import described


class MaxComputeWriter(HiveqlWriter):
    dynamic_mode = ()
    max_comment_bytes = 1024

    def _swap(self, new: Place, copy: Copy | None) -> None:
        """Where it can, the table stays itself, with its grants and its lifecycle."""
        old = self._described
        filled = described(self._db, new)
        if copy or old.partitioned_by or [*old.columns.items()] != [*filled.columns.items()]:
            super()._swap(new, copy)
            return
        self._db.run(
            f"INSERT OVERWRITE TABLE {self._table} SELECT * FROM {self._db.qualified(new)}"
        )
        self._set_comment(filled.comment)

    def _set_comment(self, text: str) -> None:
        self._db.run(f"ALTER TABLE {self._table} SET COMMENT {self._db.literal(text)}")
