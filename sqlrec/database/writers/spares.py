"""The tables that a write into a warehouse makes on its way, and those that a killed one left."""

import re
import secrets
import time
import zlib

from sqlrec.database.base import Place
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import copy_suffixes

# No lock shows whether a write is still running, so its spare is dropped only at this age.
ABANDONED_SECONDS = 24 * 3600
_AFTER_A_KILL = {
    "kept": "A killed write replaced {table}. Its old rows are in {copy}.",
    "swap": "A write into {table} was killed as it swapped the rows. If {table} has the new ones, "
    "the old ones are in {copy}. If not, {copy} has the new ones, and you can drop it.",
}


class Spares:
    """A spare's name says which table it is for, when it was made, and what it holds.

    That is `new` rows, or the table's own: `old` ones that may go, or ones that must be `kept`.
    A `swap` is about to be exchanged with the table, or just has been, so it may hold either.
    """

    def __init__(self, db: WarehouseRunner, table: Place) -> None:
        self._db = db
        self._table = table
        stem = re.sub(r"\W", "_", table.name, flags=re.ASCII)[:60].lower()
        self._prefix = f"sqlrec_{stem}_{zlib.crc32(table.name.encode()):08x}_"
        self._ours: list[Place] = []

    def new(self) -> Place:
        """A place for new rows. Its table is dropped when the write ends."""
        self._ours.append(spare := self.named("new"))
        return spare

    def named(self, role: str) -> Place:
        name = f"{self._prefix}{int(time.time())}{secrets.token_hex(2)}_{role}"
        return self._table._replace(name=name)

    def forget(self, spare: Place) -> None:
        """For a spare that has been renamed, and so needs no dropping."""
        self._ours.remove(spare)

    def discard(self) -> None:
        while self._ours:
            self.drop(self._ours.pop())

    def drop(self, spare: Place) -> None:
        self._db.run(f"DROP TABLE IF EXISTS {self._db.qualified(spare)}")

    def rename(self, old: Place, new: Place) -> None:
        self._db.run(self._db.renaming(self._db.qualified(old), new))

    def settle(self) -> None:
        """Clears up after any killed write into the table, without losing a row."""
        db = self._db
        table = self._table
        for name in sorted(db.table_names(table, self._prefix), reverse=True):
            found = re.fullmatch(rf"{self._prefix}(\d+)\w{{4}}_(new|old|kept|swap)", name)
            if found is None:
                continue
            spare = table._replace(name=name)
            age = time.time() - int(found[1])
            if found[2] == "new":
                if age > ABANDONED_SECONDS:
                    self.drop(spare)
            elif db.describe(table) is None:
                self.rename(spare, table)
                db.warn(f"A killed write had set the table {table.name} aside. It is back.")
            elif found[2] == "old":
                self.drop(spare)
            else:
                places = (table._replace(name=table.name + each) for each in copy_suffixes())
                self.rename(spare, copy := next(p for p in places if db.describe(p) is None))
                db.warn(_AFTER_A_KILL[found[2]].format(table=table.name, copy=copy.name))


def external_spare(spare: Place) -> Place:
    """A name for Hive's external table of a spare's rows, such that `settle` finds it too."""
    return spare._replace(name=re.sub(r"\w{4}_new$", "file_new", spare.name))
