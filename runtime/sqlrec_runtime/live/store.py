"""The queries and writes of the live store, in SQL that SQLite and PostgreSQL share.

The live store keeps users' events, the log of the lists that were shown, and holds, which keep old
rows from being removed. `schema.py` has the tables. Ids are text, and times are microseconds since
1970. Each event and list has a `number` that rises in the order of arrival.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from sqlrec_runtime.live.addresses import open_database
from sqlrec_runtime.live.database import ERASING_SECONDS, Parameters, Row
from sqlrec_runtime.live.schema import EVENTS, HOLDS, LISTS, EventRow, ListRow

# The most rows that one list reads for a user, so that a crawler's lists stay quick
MAX_HISTORY_EVENTS = 10_000
MAX_SHOWN_LISTS = 1000
_ROWS_REMOVED_AT_A_TIME = 2000
_USERS_ERASED_AT_A_TIME = 1000


class UsersEvent(NamedTuple):
    """The columns of an event that making a list needs. These tuples sort by time."""

    time: int
    number: int
    item_id: str
    kind: str | None


class LiveStore:
    """The live store at an address. Threads may share it. Any method may raise a LiveStoreError."""

    def __init__(self, address: str) -> None:
        self.database = open_database(address)

    def check(self) -> None:
        """Reaches the store, and makes its tables if it is new."""
        self.database.rows(f"SELECT count(*) FROM {HOLDS}")

    def check_writing(self) -> None:
        """Waits for whatever a write would wait for, and changes nothing."""
        self.database.change(f"DELETE FROM {EVENTS} WHERE number < 0")

    def add_events(self, events: Sequence[EventRow]) -> None:
        self.database.insert(EVENTS, events)

    def add_lists(self, lists: Sequence[ListRow]) -> None:
        self.database.insert(LISTS, lists)

    def events_of(self, user: str) -> list[UsersEvent]:
        """Returns the user's latest events, oldest first."""
        latest = f"""(
            SELECT {", ".join(UsersEvent._fields)} FROM {EVENTS}
            WHERE user_id = ? ORDER BY number DESC LIMIT {MAX_HISTORY_EVENTS}
        ) AS latest"""
        rows = self.database.rows_for_a_list(UsersEvent._fields, latest, [user])
        return sorted(map(UsersEvent._make, rows))

    def shown_to(self, user: str, since: int) -> set[str]:
        """Returns the items in the user's latest lists, from the time `since` on."""
        latest = f"""(
            SELECT items FROM {LISTS}
            WHERE user_id = ? AND time >= ? ORDER BY time DESC LIMIT {MAX_SHOWN_LISTS}
        ) AS latest"""
        rows = self.database.rows_for_a_list(["items"], latest, [user, since])
        return {item for (items,) in rows for item in msgspec.json.decode(items)}

    def numbers_in(self, table: str) -> range:
        """Returns the range from the table's first row number to its last. It may have gaps."""
        sql = f"SELECT (SELECT min(number) FROM {table}), (SELECT max(number) FROM {table})"
        ((first, last),) = self.database.rows(sql)
        return range(0) if first is None else range(first, last + 1)

    def pages(
        self, query: str, numbers: range, size: int, parameters: Parameters = ()
    ) -> Iterator[list[Row]]:
        """Yields a query's rows for `size` row numbers at a time, so that no read is long or large.

        The query's first two parameters are those of `number BETWEEN ? AND ?`, and `parameters`
        follow. Empty pages are skipped.
        """
        for first in numbers[::size]:
            last = min(first + size, numbers.stop) - 1
            if rows := self.database.rows(query, [first, last, *parameters]):
                yield rows

    def hold(self, name: str, since: int) -> None:
        """Keeps the rows from that time on, whatever their age, until the name is released."""
        self.database.change(
            f"INSERT INTO {HOLDS} VALUES (?, ?) ON CONFLICT DO NOTHING", [name, since]
        )

    def release(self, name: str) -> None:
        self.database.change(f"DELETE FROM {HOLDS} WHERE name = ?", [name])

    def holds(self) -> dict[str, int]:
        """Returns, by each hold's name, the time from which it keeps the rows."""
        return {row[0]: row[1] for row in self.database.rows(f"SELECT name, since FROM {HOLDS}")}

    def may_have_removed_lists_since(self, time: int) -> bool:
        """Whether lists from that time on may be missing, because old rows were removed."""
        rows = self.database.rows(f"SELECT number, time FROM {LISTS} ORDER BY number LIMIT 1")
        if not rows:
            return self.database.has_numbered(LISTS)
        first_number, first_time = rows[0]
        # Numbers start at 1, so a higher first one says that rows were removed.
        return bool(first_number > 1 and first_time > time)

    def remove_some_older_than(self, cutoff: int) -> int:
        """Removes a batch of rows that arrived before `cutoff` and are under no hold.

        Returns their count. The batch is small enough that writers hardly wait.
        """
        cutoff = min([cutoff, *self.holds().values()])
        removed = 0
        for table, arrival in ((EVENTS, "arrived"), (LISTS, "time")):
            # Numbers rise with the time of arrival, so the old rows are the first.
            first_rows = (
                f"SELECT number FROM {table} ORDER BY number LIMIT {_ROWS_REMOVED_AT_A_TIME}"
            )
            old_rows = f"FROM {table} WHERE number IN ({first_rows}) AND {arrival} < ?"
            if self.database.rows(f"SELECT 1 {old_rows} LIMIT 1", [cutoff]):
                removed += self.database.change(f"DELETE {old_rows}", [cutoff])
        return removed

    def erase(self, users: Sequence[str]) -> tuple[set[str], int]:
        """Removes all rows of these users. Returns the users who had any, and the count of events."""
        erased: set[str] = set()
        event_count = 0
        for start in range(0, len(users), _USERS_ERASED_AT_A_TIME):
            batch = users[start : start + _USERS_ERASED_AT_A_TIME]
            condition = f"WHERE user_id IN ({', '.join('?' * len(batch))})"
            for table in (EVENTS, LISTS):
                rows = self.database.rows(
                    f"SELECT DISTINCT user_id FROM {table} {condition}", batch
                )
                erased.update(user for (user,) in rows)
                count = self.database.change(
                    f"DELETE FROM {table} {condition}", batch, ERASING_SECONDS
                )
                if table == EVENTS:
                    event_count += count
        # Wipe even if no user had a row: an earlier run may have been killed just before this step.
        self.database.wipe_deleted()
        return erased, event_count
