"""`Live` is all that one server worker, or one `load_model(live=True)`, does with the live store.

The live store is the database of users' events and of the lists that were shown. `Live` takes
events in, logs lists, and reads what a list needs: the user's events, the trends of what sells, and
how often items were shown. A failed read gives empty or older data, so a list is made whether or
not the store answers.

A hold is a named entry in the store that keeps rows from being removed for their age. Experiments
set holds on the rows that their results need.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.live.database import LiveStoreError, UnusableLiveStoreError
from sqlrec_runtime.live.events import EventIntake
from sqlrec_runtime.live.following import Follower, LiveTrends, ShownCounts
from sqlrec_runtime.live.health import Health, Report
from sqlrec_runtime.live.ids import id_text, is_storable
from sqlrec_runtime.live.list_log import ListLog
from sqlrec_runtime.live.store import LiveStore, UsersEvent
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.recommending.signals.items import ItemSignals
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.durations import DAY_SECONDS, seconds_of_length
from sqlrec_runtime.spec.values.moments import DAY, SECOND, wall_clock

# The pauses of the upkeep threads, in seconds
_LOG_SECONDS = 0.1  # Between two writes of the waiting lists
_UPKEEP_SECONDS = 0.25  # Between two checks for new trends, or for changed holds
_REMOVAL_SECONDS = 60.0  # Between two rounds of removing old rows, at most
_PAUSE_BETWEEN_REMOVALS = 0.05  # Between two batches of one such round

_CLOSING_SECONDS = 2.0  # How long `close` waits for those threads

# By a hold's name: the time from which it keeps the rows (microseconds), or None to release it
Holds = Mapping[str, int | None]


class LiveUser(NamedTuple):
    """What the live store has on the user who asks for a list."""

    events: list[UsersEvent]
    shown: set[str]  # The items that skip_shown leaves out


class Live:
    """One process's access to the live store. Threads may share it.

    Without `follows_trends`, the signals of what sells stay as they were in training. `report` gets
    the facts for the server's metrics.
    """

    def __init__(
        self, address: str, follows_trends: bool = True, report: Report = lambda _: None
    ) -> None:
        self.store = store = LiveStore(address)
        self.intake = EventIntake(store, report)
        self.lists = ListLog(store, report)
        self._follows_trends = follows_trends
        self._reading = Health("reading", lambda: store.events_of(""), report)
        self._trends: WeakKeyDictionary[ListModel, LiveTrends] = WeakKeyDictionary()
        self._exposures: WeakKeyDictionary[ItemIndex, ShownCounts] = WeakKeyDictionary()
        self._wanted_holds: Holds = {}
        self._applied_holds: Holds = {}
        self._upkeep: list[threading.Thread] = []
        self._is_closed = threading.Event()
        try:
            is_new = not store.database.exists()
            store.check()
            if is_new:
                text = f"The live store {store.database.title} is new, and has no events yet."
                emit(Notice(text))
        except UnusableLiveStoreError:
            raise
        except LiveStoreError as error:  # A server must be able to start while the store is away.
            self._reading.note_failure(error, was_slow=False)

    def start_upkeep(self, kept_days: float) -> None:
        """Starts a server's threads that write the log, follow trends and holds, and remove old rows."""
        # Rows that are kept only briefly are removed four times within that time.
        removal_seconds = min(_REMOVAL_SECONDS, max(kept_days * DAY_SECONDS / 4, _UPKEEP_SECONDS))
        self._repeat(self.lists.write, _LOG_SECONDS)
        self._repeat(self._follow_trends, _UPKEEP_SECONDS)
        self._repeat(self._follow_holds, _UPKEEP_SECONDS)
        self._repeat(lambda: self._remove_older_than(kept_days), removal_seconds)

    def hold_rows(self, holds: Holds) -> None:
        """Says which holds are wanted. The upkeep sets and releases them before it removes any row."""
        self._wanted_holds = holds

    def close(self) -> None:
        self._is_closed.set()
        self.lists.close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._upkeep:  # Otherwise one might open the store again.
            thread.join(max(0, deadline - time.monotonic()))
        self.store.database.close()

    def user(self, user: object, skip_shown: object = None) -> LiveUser:
        """Reads a user's live events, and the items shown to them within the time `skip_shown`.

        Both are empty for a guest, or if the store fails. Raises a RequestError if `skip_shown` is no
        length of time, or is given for a guest.
        """
        since = None if skip_shown is None else _shown_since(skip_shown, user)
        user_id = "" if user is None else id_text(user)
        if is_storable(user_id):
            if since is not None:  # The user's previous page may still wait in memory.
                self.lists.write_for_a_request()
            with suppress(LiveStoreError), self._reading.watching():
                shown = set() if since is None else self.store.shown_to(user_id, since)
                return LiveUser(self.store.events_of(user_id), shown)
        return LiveUser([], set())

    def trends(self, model: ListModel) -> ItemSignals | None:
        """Returns the model's signals of what sells, or None unless live events have changed them."""
        if not self._follows_trends or not model.signals.items.fadings:
            return None
        if (trends := self._trends.get(model)) is None:
            trends = self._trends.setdefault(model, LiveTrends(model))
        if not self._upkeep:  # Outside a server, no thread reads the new events.
            self._catch_up(trends)
        return trends.signals

    def follow_trends_of(self, models: Iterable[ListModel]) -> None:
        """Starts following these models' trends, so that their first lists already have them."""
        for model in models:
            if model.follows_trends:
                self.trends(model)

    def exposures(self, items: ItemIndex) -> np.ndarray:
        """Returns how often each item of the index was shown lately."""
        if (exposures := self._exposures.get(items)) is None:
            exposures = self._exposures.setdefault(items, ShownCounts(items))
        self._catch_up(exposures)
        return exposures.counts

    def _catch_up(self, follower: Follower) -> None:
        if follower.is_due:
            with suppress(LiveStoreError), self._reading.watching():
                follower.catch_up(self.store)

    def _follow_trends(self) -> None:
        for weak_model in self._trends.keyrefs():
            model = weak_model()
            if model is not None:
                self._catch_up(self._trends[model])

    def _follow_holds(self) -> None:
        if self._wanted_holds != self._applied_holds:
            with suppress(LiveStoreError):
                self._apply_holds()

    def _apply_holds(self) -> None:
        wanted_holds = self._wanted_holds
        stored_holds = self.store.holds() if wanted_holds else {}
        for name, since in wanted_holds.items():
            if since is None and name in stored_holds:
                self.store.release(name)
            elif since is not None and name not in stored_holds:
                self.store.hold(name, since)
        self._applied_holds = wanted_holds

    def _remove_older_than(self, days: float) -> None:
        cutoff = max(0, wall_clock() - round(days * DAY))
        with suppress(LiveStoreError):  # The next round tries again.
            self._apply_holds()
            while self.store.remove_some_older_than(cutoff) and not self._is_closed.is_set():
                time.sleep(_PAUSE_BETWEEN_REMOVALS)

    def _repeat(self, work: Callable[[], object], pause_seconds: float) -> None:
        """Starts a thread that calls `work` now, and again after each pause until `close`."""

        def run() -> None:
            work()
            while not self._is_closed.wait(pause_seconds):
                work()

        thread = threading.Thread(target=run, daemon=True)
        self._upkeep.append(thread)
        thread.start()


def _shown_since(length: object, user: object) -> int:
    """Checks the option skip_shown, a length of time, and returns the moment that long ago."""
    if user is None:
        raise RequestError("skip_shown needs a user. For a guest, send a session's id as the user.")
    try:
        seconds = seconds_of_length(length)
    except ValueError as advice:
        raise RequestError(f"skip_shown is {length!r:.60}: {advice}.") from None
    return max(0, wall_clock() - math.ceil(seconds * SECOND))
