"""Copies what the live store has on an experiment into DuckDB, a page at a time.

It makes the tables `lists` and `events`, and `users`, which has each user's arm and first list.
The view `user_events` has those users' events, and says which count and which came before.
"""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.experiments.holds import hold_name
from sqlrec_runtime.live.database import Parameters
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import SECOND
from sqlrec_runtime.store.experiments import Experiment

_NEVER = 2**62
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
_PLACES_OF_LISTS = {"request_id": _TEXT, "items": _TEXT, "item_arms": _TEXT}
_PLACES_OF_EVENTS = {"request_id": _TEXT, "item_id": _TEXT}


def copy_log(
    store: LiveStore | None, experiment: Experiment, database: duckdb.DuckDBPyConnection
) -> None:
    """Without a store, the tables are empty."""
    is_interleaved = experiment.method == "interleave"
    end = _NEVER if experiment.stopped is None else experiment.stopped
    lists = pa.schema(_LIST_COLUMNS | (_PLACES_OF_LISTS if is_interleaved else {}))
    events = pa.schema(_EVENT_COLUMNS | (_PLACES_OF_EVENTS if is_interleaved else {}))
    database.from_arrow(lists.empty_table()).create("lists")
    database.from_arrow(events.empty_table()).create("events")
    if store is not None:
        _require_whole(store, experiment)
        in_experiment = "experiment = ? AND user_id IS NOT NULL AND time >= ? AND time < ?"
        span = [experiment.name, experiment.started, end]
        for page in _pages(store, LISTS, lists, in_experiment, span):
            database.from_arrow(page).insert_into("lists")
        for page in _pages(store, EVENTS, events, "(time < ? OR arrived < ?)", [end, end]):
            database.from_arrow(page).insert_into("events")
    database.execute("""
        CREATE TABLE users AS
        SELECT user_id, any_value(arm) AS arm, min(time) AS first_list, count(*) AS lists
        FROM lists GROUP BY user_id""")
    # An event happened no later than it arrived. A time of whole seconds may have been cut short.
    database.execute(f"""
        CREATE VIEW user_events AS
        SELECT events.*, least(time, arrived) AS happened,
            least(time + if(time % {SECOND} = 0, {SECOND - 1}, 0), arrived) AS happened_by,
            happened_by >= first_list AS counts, happened_by < {experiment.started} AS is_before
        FROM events JOIN users USING (user_id)""")


def _pages(
    store: LiveStore, table: str, schema: pa.Schema, condition: str, values: Parameters
) -> Iterator[pa.Table]:
    columns = ", ".join(schema.names)
    query = f"SELECT {columns} FROM {table} WHERE number BETWEEN ? AND ? AND {condition}"
    for rows in store.pages(query, store.numbers_in(table), _ROWS_IN_A_PAGE[table], values):
        yield pa.table(list(zip(*rows, strict=True)), schema=schema)


def _require_whole(store: LiveStore, experiment: Experiment) -> None:
    """A result from only the later rows would look right, and be wrong."""
    if experiment.is_running or hold_name(experiment) in store.holds():
        return
    if store.may_have_removed_lists_since(experiment.started):
        raise Error(
            f"The live store {store.database.title} no longer has the lists of {experiment.name}. It "
            "keeps them for --live-days after the experiment has stopped. To keep a result, write it "
            "INTO a table."
        )
