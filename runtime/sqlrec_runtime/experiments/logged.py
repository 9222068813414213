"""Copies what the live store has logged about an experiment into DuckDB, for SHOW EXPERIMENT.

Times are microseconds since 1970. The module makes these tables:

- `lists` has the recommendation lists that were served in the experiment.
- `events` has all users' events until the experiment's end.
- `users` has each user's arm, the time of their first list, and their count of lists.
- `user_events`, a view, has those users' events. `counts` marks the events since the user's first
  list, and `is_before` those from before the experiment.
"""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.experiments.holds import hold_name
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import SECOND
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.references import parse_experiment

_NEVER = 2**62  # The end of an experiment that still runs
# How many rows one read of the live store covers
_ROWS_IN_A_PAGE = {LISTS: 20_000, EVENTS: 100_000}
_TEXT = pa.string()
_INTEGER = pa.int64()
_LIST_COLUMNS = {
    "user_id": _TEXT,
    "time": _INTEGER,
    "arm": _TEXT,
    "version": _INTEGER,
    "treatment_failed": _INTEGER,
}
_EVENT_COLUMNS = {
    "user_id": _TEXT,
    "kind": _TEXT,
    "time": _INTEGER,
    "arrived": _INTEGER,
    "value": pa.float64(),
}
# Only interleaving asks which list an event came from.
_INTERLEAVING_LIST_COLUMNS = {"request_id": _TEXT, "items": _TEXT, "item_arms": _TEXT}
_INTERLEAVING_EVENT_COLUMNS = {"request_id": _TEXT, "item_id": _TEXT}
# For SELECT * REPLACE (…): parses a list's JSON arrays into DuckDB's lists
WITH_ARRAYS_READ = """from_json(items, '["VARCHAR"]') AS items,
    from_json(item_arms, '["VARCHAR"]') AS item_arms"""


def copy_log(
    store: LiveStore | None, experiment: Experiment, database: duckdb.DuckDBPyConnection
) -> None:
    """Makes the tables `lists` and `events`, a page at a time. Without a store, they are empty."""
    if store is not None and not is_whole(store, experiment):
        raise Error(f"The live store {store.database.title} {lacking_lists(experiment)}")
    list_columns = _LIST_COLUMNS
    event_columns = _EVENT_COLUMNS
    list_selection = "*"
    if experiment.method == "interleave":
        list_columns = _LIST_COLUMNS | _INTERLEAVING_LIST_COLUMNS
        event_columns = _EVENT_COLUMNS | _INTERLEAVING_EVENT_COLUMNS
        list_selection = f"* REPLACE ({WITH_ARRAYS_READ})"
    for table, name, schema, selection in (
        (LISTS, "lists", pa.schema(list_columns), list_selection),
        (EVENTS, "events", pa.schema(event_columns), "*"),
    ):
        database.from_arrow(schema.empty_table()).select(selection).create(name)
        if store is not None:
            for page in _pages(store, table, schema, experiment):
                database.from_arrow(page).select(selection).insert_into(name)


def belonging_to(experiment: Experiment, table: str) -> str:
    """Returns the SQL condition that picks the experiment's rows from a table of the live store.

    SQLite, PostgreSQL and DuckDB all read it.
    """
    end = _NEVER if experiment.stopped is None else experiment.stopped
    if table == EVENTS:
        return f"(time < {end} OR arrived < {end})"
    # A name has only letters, digits and a few marks, none of which is a quote.
    return (
        f"experiment = '{parse_experiment(experiment.name)}' AND user_id IS NOT NULL "
        f"AND time >= {experiment.started} AND time < {end}"
    )


def add_users(experiment: Experiment, database: duckdb.DuckDBPyConnection) -> None:
    """Makes the table `users` and the view `user_events`, from `lists` and `events`."""
    database.execute("""
        CREATE TABLE users AS
        SELECT user_id, any_value(arm) AS arm, min(time) AS first_list, count(*) AS lists
        FROM lists GROUP BY user_id""")
    # An event happened no later than it arrived. A time of whole seconds may have been cut short,
    # so `happened_by` is the end of that second.
    database.execute(f"""
        CREATE VIEW user_events AS
        SELECT events.*, least(time, arrived) AS happened,
            least(time + if(time % {SECOND} = 0, {SECOND - 1}, 0), arrived) AS happened_by,
            happened_by >= first_list AS counts, happened_by < {experiment.started} AS is_before
        FROM events JOIN users USING (user_id)""")


def is_whole(store: LiveStore, experiment: Experiment) -> bool:
    """Whether the store still has all of the experiment's rows.

    A result from only the later rows would look right, and be wrong.
    """
    if experiment.is_running or hold_name(experiment) in store.holds():
        return True
    return not store.may_have_removed_lists_since(experiment.started)


def lacking_lists(experiment: Experiment) -> str:
    """Returns the end of the message for a store that is not whole. The caller names the store first."""
    return (
        f"no longer has the lists of {experiment.name}. It keeps them for --live-days after the "
        "experiment has stopped. To keep a result, write it INTO a table."
    )


def _pages(
    store: LiveStore, table: str, schema: pa.Schema, experiment: Experiment
) -> Iterator[pa.Table]:
    condition = f"number BETWEEN ? AND ? AND {belonging_to(experiment, table)}"
    query = f"SELECT {', '.join(schema.names)} FROM {table} WHERE {condition}"
    for rows in store.pages(query, store.numbers_in(table), _ROWS_IN_A_PAGE[table]):
        yield pa.table(list(zip(*rows, strict=True)), schema=schema)
