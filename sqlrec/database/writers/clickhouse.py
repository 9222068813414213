"""Writes into ClickHouse, which exchanges two tables, or replaces a partition, in one step."""

from sqlrec.database.base import Description, Place
from sqlrec.database.clickhouse_types import bare
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.warehouse import WarehouseWriter

PLAIN_ENGINE = "ENGINE = MergeTree ORDER BY tuple()"
# By default a NULL would become a 0, and one insert could not write over 100 partitions.
_STRICT = "SETTINGS insert_null_as_default = 0, max_partitions_per_insert_block = 0"


class ClickHouseWriter(WarehouseWriter[WarehouseRunner]):
    def _swap(self, new: Place, copy: Copy | None) -> None:
        name = self._db.qualified(new)
        with self._db.uninterrupted():
            if copy is None:  # The spare then holds the old rows, and is dropped as any other.
                self._db.run(f"EXCHANGE TABLES {name} AND {self._table}")
                return
            aside = f"{self._table} TO {self._beside(copy.name)}"
            self._db.run(f"RENAME TABLE {aside}, {name} TO {self._table}")
            self._spares.forget(new)

    def _overwrite_partitions(self, new: Place) -> None:
        name = self._db.qualified(new)
        steps = [
            f"REPLACE PARTITION ID {self._db.literal(partition)} FROM {name}"
            for (partition,) in self._db.run(f"SELECT DISTINCT _partition_id FROM {name}")
        ]
        if steps:
            self._db.run(f"ALTER TABLE {self._table} {', '.join(steps)}")

    def _append(self) -> None:
        """An insert that fails keeps its first blocks, so the rows are tried on a spare first."""
        if not self._described.why_irreplaceable:
            self._conformed()
        super()._append()

    def _inserting(self, table: str, query: str, columns: str = "") -> str:
        return f"INSERT INTO {table} {columns}{_STRICT} {query}"

    def _creating_like(self, new: str, table: str) -> str:
        return f"CREATE TABLE {new} AS {table}"

    def _keep_rows(self, copy: str, query: str) -> None:
        self._db.run(f"CREATE TABLE {copy} {PLAIN_ENGINE} AS {query}")

    def _summary(self, columns: dict[str, str]) -> str:
        return f"sum(cityHash64(toString(tuple({self._listed(columns)}))))"

    def _set_comment(self, text: str) -> None:
        self._db.run(f"ALTER TABLE {self._table} MODIFY COMMENT {self._db.literal(text)}")

    def _kinds(self, table: Description) -> dict[str, str]:
        return {name: bare(kind) for name, kind in table.columns.items()}
