"""The tables of the live store, where a server keeps users' events and the lists that it showed.

Ids are text, as `ids.py` spells them. Times are microseconds since 1970, and flags are 0 or 1.
Events and lists also have a column `number`, which rises in the order of their commits.
"""

from typing import NamedTuple

SCHEMA_VERSION = 1
VERSION_TABLE = "sqlrec_live_version"
EVENTS = "sqlrec_live_events"
LISTS = "sqlrec_live_lists"
HOLDS = "sqlrec_live_holds"
INTERLEAVED = "interleaved"  # The arm of a list that has items of both arms


class EventRow(NamedTuple):
    """One interaction of a user with an item."""

    user_id: str
    item_id: str
    kind: str | None  # Such as "view". None stands for the kind that a model predicts.
    time: int  # When it happened, as the client says
    arrived: int  # When the server got it
    value: float | None  # Such as the price that was paid
    id: str | None  # The client's own id, by which an event that is sent twice counts once
    request_id: str | None  # The list that led to the event
    # Whether the ids came as JSON integers, so that SHOW LIVE can give them back as such
    user_is_integer: int
    item_is_integer: int


class ListRow(NamedTuple):
    """One list that was shown. The whole list is one row, which makes logging it cheap."""

    request_id: str
    time: int
    user_id: str | None
    is_guest: int | None  # Whether the user was absent or unknown. NULL for similar items.
    model: str
    version: int
    # These four are JSON arrays, with an entry for each listed item.
    items: str
    scores: str
    propensities: str | None  # Each item's chance of its position. NULL stands for all 1.
    item_arms: str | None  # Only for an interleaved list
    user_is_integer: int
    item_is_integer: int
    experiment: str | None = None
    arm: str | None = None
    treatment_failed: int = 0


def creating_statements(serial_key: str, also_indexed: str = "") -> list[str]:
    """Returns the SQL statements that create the tables.

    `serial_key` is the database's type for a primary key that only ever counts up. `also_indexed`
    has more columns for the index of users' events, each after a comma.
    """
    return [
        f"""CREATE TABLE {EVENTS} (
            number {serial_key},
            user_id TEXT NOT NULL,
            item_id TEXT NOT NULL,
            kind TEXT,
            time BIGINT NOT NULL,
            arrived BIGINT NOT NULL,
            value DOUBLE PRECISION,
            id TEXT,
            request_id TEXT,
            user_is_integer SMALLINT NOT NULL,
            item_is_integer SMALLINT NOT NULL
        )""",
        f"CREATE INDEX {EVENTS}_by_user ON {EVENTS} (user_id, number{also_indexed})",
        f"CREATE UNIQUE INDEX {EVENTS}_by_id ON {EVENTS} (id) WHERE id IS NOT NULL",
        f"""CREATE TABLE {LISTS} (
            number {serial_key},
            request_id TEXT NOT NULL UNIQUE,
            time BIGINT NOT NULL,
            user_id TEXT,
            is_guest SMALLINT,
            model TEXT NOT NULL,
            version INTEGER NOT NULL,
            items TEXT NOT NULL,
            scores TEXT NOT NULL,
            propensities TEXT,
            item_arms TEXT,
            user_is_integer SMALLINT NOT NULL,
            item_is_integer SMALLINT NOT NULL,
            experiment TEXT,
            arm TEXT,
            treatment_failed SMALLINT NOT NULL
        )""",
        f"CREATE INDEX {LISTS}_by_user ON {LISTS} (user_id, time) WHERE user_id IS NOT NULL",
        # While a hold is there, no row from its time on is removed for its age.
        f"CREATE TABLE {HOLDS} (name TEXT PRIMARY KEY, since BIGINT NOT NULL)",
        f"CREATE TABLE {VERSION_TABLE} (version INTEGER NOT NULL)",
        f"INSERT INTO {VERSION_TABLE} VALUES ({SCHEMA_VERSION})",
    ]
