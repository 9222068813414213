"""Names, drops and recovers spares: the scratch tables of a write into a warehouse.

A warehouse, such as Spark or ClickHouse, has no transactions. So a write builds its rows in spares
beside the target table, and a write that is killed leaves them behind.

A `Place` is a table's catalog, schema and name.
"""

import re
import secrets
import time
import zlib

from sqlrec.database.base import Place
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.safeguard import copy_suffixes

# No lock shows whether a write is still running, so its spare is dropped only at this age.
ABANDONED_SECONDS = 24 * 3600
_STEM_CHARACTERS = 60  # How much of the table's name a spare's name repeats
# The warning for a recovered spare, by its role
_AFTER_A_KILL = {
    "kept": "A killed write replaced {table}. Its old rows are in {copy}.",
    "swap": "A write into {table} was killed as it swapped the rows. If {table} has the new ones, "
    "the old ones are in {copy}. If not, {copy} has the new ones, and you can drop it.",
}


class Spares:
    """The spares of one table. A spare's name has the table, the time of its making, and its role.

    - `new` holds new rows.
    - `old` holds the table's former rows, which may be dropped.
    - `kept` holds the table's former rows, which must be kept.
    - `swap` is about to be exchanged with the table, or just has been, so it may hold either.
    """

    def __init__(self, db: WarehouseRunner, table: Place) -> None:
        self._db = db
        self._table = table
        stem = re.sub(r"\W", "_", table.name, flags=re.ASCII)[:_STEM_CHARACTERS].lower()
        self._prefix = f"sqlrec_{stem}_{zlib.crc32(table.name.encode()):08x}_"
        self._to_drop: list[Place] = []

    def new(self) -> Place:
        """Returns a place for new rows. `discard` drops its table when the write ends."""
        spare = self.named("new")
        self._to_drop.append(spare)
        return spare

    def named(self, role: str) -> Place:
        """Returns a fresh place for a spare of this role. `discard` does not drop it."""
        name = f"{self._prefix}{int(time.time())}{secrets.token_hex(nbytes=2)}_{role}"
        return self._table._replace(name=name)

    def forget(self, spare: Place) -> None:
        """Keeps `discard` from dropping a spare. Call it once the spare has been renamed."""
        self._to_drop.remove(spare)

    def discard(self) -> None:
        """Drops the spares that `new` has handed out."""
        while self._to_drop:
            self.drop(self._to_drop.pop())

    def drop(self, spare: Place) -> None:
        self._db.run(f"DROP TABLE IF EXISTS {self._db.qualified(spare)}")

    def rename(self, old: Place, new: Place) -> None:
        self._db.run(self._db.rename_statement(self._db.qualified(old), new))

    def recover(self) -> None:
        """Clears up after any killed write into the table, without losing a row."""
        db = self._db
        table = self._table
        for name in sorted(db.table_names(table, self._prefix), reverse=True):
            # After the prefix come the time, four random characters and the role.
            match = re.fullmatch(rf"{self._prefix}(\d+)\w{{4}}_(new|old|kept|swap)", name)
            if match is None:
                continue
            made_at, role = match.groups()
            spare = table._replace(name=name)
            age = time.time() - int(made_at)
            if role == "new":
                if age > ABANDONED_SECONDS:
                    self.drop(spare)
            elif db.describe(table) is None:
                self.rename(spare, table)
                db.warn(f"A killed write had set the table {table.name} aside. It is back.")
            elif role == "old":
                self.drop(spare)
            else:
                places = (table._replace(name=table.name + suffix) for suffix in copy_suffixes())
                copy = next(place for place in places if db.describe(place) is None)
                self.rename(spare, copy)
                db.warn(_AFTER_A_KILL[role].format(table=table.name, copy=copy.name))


def external_spare(spare: Place) -> Place:
    """Returns a name for Hive's external table of a spare's rows. `Spares.recover` finds it too."""
    # "file" takes the place of the four random characters.
    return spare._replace(name=re.sub(r"\w{4}_new$", "file_new", spare.name))
