"""The base class that protects a table's old rows around a write, on every database.

Before a write replaces rows that sqlrec did not write itself, it copies them to another table
(`writers/safeguard.py` decides when). This class asks the user first, and afterwards gives the
*advice*: a warning that names the copy, with the statements that restore it.
"""

from collections.abc import Callable
from contextlib import suppress

from sqlrec.database.base import Database, DatabaseError, TableName, Write
from sqlrec.database.writers.safeguard import FinishedWrite, NeedsConsent, Safeguard
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Listener


class SafeguardedDatabase(Database):
    def __init__(self, emit: Listener) -> None:
        super().__init__(emit)
        # Advice about copies that are not yet committed. Each key is a query that counts a copy's rows.
        self._held_advice: dict[str, str] = {}

    def _write_safely(
        self,
        table: TableName,
        columns: list[str],
        rows: int,
        write: Write,
        attempt: Callable[[Safeguard], FinishedWrite],
    ) -> None:
        """Writes `rows` rows by calling `attempt`, which returns its writer, and then warns as needed.

        If the old rows need a copy and the user can be asked, the first attempt stops before it
        changes anything. With the user's consent, `attempt` is then called a second time.
        """
        name = ".".join(table)
        old_columns: list[str] = []
        if write.verb and not write.keeps_rows:
            old_columns = self.table_columns(table) or []
        guard = Safeguard(name, write, rows, asks=self.confirm is not None)
        try:
            writer = attempt(guard)
        except NeedsConsent as request:
            if self.confirm and not self.confirm(request.copy.question):
                raise Error(f"Nothing was written, and {name} is as it was.") from None
            guard = Safeguard(name, write, rows, asks=False)
            writer = attempt(guard)
        new_columns = {column.lower() for column in columns}
        lost_columns = [column for column in old_columns if column.lower() not in new_columns]
        if guard.copy:
            is_marked = writer.is_marked and guard.has_room_for_mark
            advice = guard.copy.warning(writer.restore_script(guard.copy), is_marked)
            if self._has_open_transaction():
                self._held_advice[writer.copy_count_query(guard.copy)] = advice
            else:
                self._held_advice.pop(writer.copy_count_query(guard.copy), None)
                self.warn(advice)
        elif lost_columns:
            self.warn(f"Replaced the table {name}, which also had {listing(lost_columns)}.")

    def _has_open_transaction(self) -> bool:
        return False

    def _give_held_advice(self) -> None:
        """Once a transaction has ended, says how to restore from each copy that it committed."""
        if not self._held_advice or self._has_open_transaction():
            return
        held = self._held_advice
        self._held_advice = {}
        for count_query, advice in held.items():
            # After a rollback the copy is missing, or on MySQL it is empty.
            with suppress(DatabaseError):
                if self.execute(count_query).rows()[0]["n"]:
                    self.warn(advice)
