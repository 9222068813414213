"""Computes the figures of the console's overview: the lists and the events of a period.

DuckDB adds them up from the Parquet copy of the live store. The period's window is cut into steps,
which are the bars of the charts. The earlier window is the equally long one before it, against
which changes are shown. The structs are sent to the page as JSON.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
from msgspec import Struct

from sqlrec_runtime.experiments.scratch_database import scratch_database
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.summaries.catalogue import Catalogues
from sqlrec_runtime.summaries.live_copy import LiveCopy
from sqlrec_runtime.summaries.periods import Window
from sqlrec_runtime.summaries.questions import TrafficQuestion

_SHOWN_KINDS = 5  # The commonest kinds of event get a series each in the chart.
_SHOWN_ITEMS = 8  # The length of "Most shown"
_SHOWN_VERSIONS = 200  # The most rows in the table of model versions
_EARLIER = -1  # The number of the step that stands for the whole earlier window
_NO_KIND = "no kind"
_OTHER_KINDS = "other kinds"


class Counts(Struct):
    """The counts of one step, or of a whole window."""

    lists: int = 0
    led_to_event: int = 0  # Lists that an event names in its request_id
    for_people: int = 0  # Lists other than those of similar items
    for_guests: int = 0  # Those of them with no user or an unknown one
    events: int = 0


class VersionCounts(Struct):
    model: str
    version: int
    lists: int
    led_to_event: int


class ShownItem(Struct):
    key: str  # Its id, as the live store spells it
    model: str  # One that has listed it
    shown: int  # How often it was listed
    events: int  # All its events in the window, whether or not a list led to them


class Coverage(Struct):
    """How many of the catalogue's `items` were `shown` in any list."""

    shown: int
    items: int


class Traffic(Struct):
    window: dict[str, int]
    total: Counts
    earlier: Counts | None  # None unless the log of lists covers all of that window
    steps: list[Counts]
    kinds: list[tuple[str, list[int]]]  # Each kind's events in each step, the commonest kind first
    events_name_lists: bool  # Whether any event has a request_id
    versions: list[VersionCounts]
    coverage: Coverage | None
    most_shown: list[ShownItem]


def summarize_traffic(
    question: TrafficQuestion, copy: LiveCopy, catalogues: Catalogues
) -> Iterator[float | Traffic]:
    """Yields the progress of copying the live store, from 0 to 1, and at last the summary."""
    window = question.period.window_until(wall_clock())
    has_earlier = _log_reaches_back_to(copy.store, window.earlier.since)
    since = window.earlier.since if has_earlier else window.since
    yield from copy.update(since)
    with scratch_database(copy.folder, threads=1) as database:
        lists = copy.rows(database, LISTS, since)
        shown_items = copy.shown_items(database, window.since, window.until)
        if question.model is not None:
            is_asked = duckdb.ColumnExpression("model") == duckdb.ConstantExpression(question.model)
            lists = lists.filter(is_asked)
            shown_items = shown_items.filter(is_asked)
        shown_items.create_view("shown_items")
        lists.select(f"*, {_step_of_a_row(window)} AS step").create_view("lists")
        events = copy.rows(database, EVENTS, since)
        events.select(f"*, {_step_of_a_row(window)} AS step").create_view("events")
        yield _Sums(database, window).traffic(has_earlier, catalogues)


def _log_reaches_back_to(store: LiveStore, time: int) -> bool:
    first = store.database.rows(f"SELECT time FROM {LISTS} ORDER BY number LIMIT 1")
    return bool(first) and first[0][0] <= time


def _step_of_a_row(window: Window) -> str:
    """Returns the SQL for the number of a row's step, from 0.

    It is _EARLIER for a row in the earlier window, and NULL for one in neither window.
    """
    earlier = window.earlier
    return f"""CASE
        WHEN time BETWEEN {window.since} AND {window.until} THEN (time - {window.since}) // {window.step}
        WHEN time BETWEEN {earlier.since} AND {earlier.until} THEN {_EARLIER} END"""


class _Sums:
    """Adds up the views `lists`, `events` and `shown_items`. `step >= 0` selects the present window."""

    def __init__(self, database: duckdb.DuckDBPyConnection, window: Window) -> None:
        self._database = database
        self._window = window

    def traffic(self, has_earlier: bool, catalogues: Catalogues) -> Traffic:
        self._database.execute("""
            CREATE TABLE counts AS
            SELECT step, model, version, count(*) AS lists, count(*) FILTER (is_named) AS led_to_event,
                count(is_guest) AS for_people, count(*) FILTER (is_guest = 1) AS for_guests
            FROM (SELECT *, request_id IN (SELECT request_id FROM events WHERE request_id IS NOT NULL)
                AS is_named FROM lists WHERE step IS NOT NULL)
            GROUP BY ALL""")
        self._database.execute("""
            CREATE TABLE event_counts AS
            SELECT step, kind, count(*) AS events, count(request_id) AS naming_a_list
            FROM events WHERE step IS NOT NULL GROUP BY ALL""")
        self._database.execute("""
            CREATE TABLE shown AS
            SELECT item_id, model, sum(shown) AS shown FROM shown_items GROUP BY ALL""")
        versions = self._rows(f"""
            SELECT model, version, sum(lists), sum(led_to_event) FROM counts WHERE step >= 0
            GROUP BY ALL ORDER BY 3 DESC, 1, 2 LIMIT {_SHOWN_VERSIONS}""")
        by_step = self._counts_by("step")
        by_window = self._counts_by("step >= 0")
        return Traffic(
            window=self._window._asdict(),
            total=by_window.get(True, Counts()),
            earlier=by_window.get(False, Counts()) if has_earlier else None,
            steps=[by_step.get(step, Counts()) for step in range(self._window.steps)],
            kinds=list(self._kinds().items()),
            events_name_lists=bool(self._rows("FROM event_counts WHERE naming_a_list > 0 LIMIT 1")),
            versions=[VersionCounts(*row) for row in versions],
            coverage=self._coverage(catalogues),
            most_shown=self._most_shown(),
        )

    def _counts_by(self, key: str) -> dict[int, Counts]:
        """Returns the counts for each value of the SQL expression `key`."""
        rows = self._rows(f"""
            SELECT {key}, sum(lists), sum(led_to_event), sum(for_people), sum(for_guests), sum(events)
            FROM (FROM counts UNION ALL BY NAME FROM event_counts) GROUP BY 1""")
        return {group: Counts(*(total or 0 for total in sums)) for group, *sums in rows}

    def _kinds(self) -> dict[str, list[int]]:
        """Returns each kind's events in each step. The rarer kinds are added up under one name."""
        rows = self._rows(f"""
            WITH named AS (
                SELECT step, coalesce(kind, '{_NO_KIND}') AS kind, events FROM event_counts WHERE step >= 0
            ), ranks AS (
                SELECT kind, row_number() OVER (ORDER BY sum(events) DESC, kind) AS rank
                FROM named GROUP BY kind
            )
            SELECT if(rank <= {_SHOWN_KINDS}, kind, '{_OTHER_KINDS}'), step, sum(events)
            FROM named JOIN ranks USING (kind) GROUP BY 1, 2 ORDER BY min(rank)""")
        kinds: dict[str, list[int]] = {}
        for kind, step, events in rows:
            kinds.setdefault(kind, [0] * self._window.steps)[step] = events
        return kinds

    def _coverage(self, catalogues: Catalogues) -> Coverage | None:
        """Counts the catalogue's items and those that were shown. Returns None if it has no items.

        The catalogue is that of each model's newest version that has made a list in the window.
        """
        newest = self._rows("SELECT model, max(version) FROM counts WHERE step >= 0 GROUP BY model")
        ids = catalogues.ids_of((model, version) for model, version in newest)
        self._database.from_arrow(ids).create_view("catalogue")
        ((shown, items),) = self._rows("""
            SELECT count(*) FILTER (item_id IN (SELECT item_id FROM shown)), count(*)
            FROM (SELECT DISTINCT item_id FROM catalogue)""")
        return Coverage(shown, items) if items else None

    def _most_shown(self) -> list[ShownItem]:
        rows = self._rows(f"""
            WITH top AS (
                SELECT item_id, arg_max(model, shown) AS model, sum(shown) AS times
                FROM shown GROUP BY item_id ORDER BY times DESC, item_id LIMIT {_SHOWN_ITEMS}
            )
            SELECT item_id, model, times, count(events.time)
            FROM top LEFT JOIN (FROM events WHERE step >= 0) events USING (item_id)
            GROUP BY ALL ORDER BY times DESC, item_id""")
        return [ShownItem(*row) for row in rows]

    def _rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._database.execute(query).fetchall()
