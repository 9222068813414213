"""Logs each recommendation list that was shown into the live store.

A list first waits in memory, so that its reply need not wait for the disk. A server's background
thread calls `ListLog.write` to store the waiting lists in batches. Experiments, the console and the
option skip_shown read the log.
"""

import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from sqlrec_runtime.errors import count_of
from sqlrec_runtime.live.database import LIST_SECONDS, LiveStoreError
from sqlrec_runtime.live.health import Health, ListsDropped, Report
from sqlrec_runtime.live.ids import id_text, is_integer, is_storable
from sqlrec_runtime.live.schema import ListRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.moments import wall_clock

MAX_WAITING_BYTES = 64_000_000  # While the waiting lists take this much, new ones are dropped.
# About what a waiting list takes in memory: for itself, and for each of its items
_LIST_BYTES = 400
_ITEM_BYTES = 100
_LISTS_IN_A_COMMIT = 2000
_LAST_TRY_SECONDS = 3  # How long `close` keeps trying a store that fails


def new_request_id() -> str:
    """Returns a new id for a list. It begins with the time, so the log's index grows only at its end."""
    return f"{wall_clock():014x}{os.urandom(9).hex()}"


class ShownList(NamedTuple):
    """A list as it was served. `row` converts it for the store."""

    request_id: str
    time: int  # In microseconds since 1970
    user: object
    is_guest: bool | None  # Whether the user is absent or unknown. None for similar items.
    model: str
    version: int
    items: list[object]
    scores: list[float | None]
    # The chance that each item had of its position, or None if nothing was left to chance
    propensities: Sequence[float | None] | None = None
    item_arms: list[str | None] | None = None  # In an interleaved list, the arm of each item
    experiment: str | None = None
    arm: str | None = None
    treatment_failed: bool = False

    def row(self) -> ListRow:
        user = None if self.user is None else id_text(self.user)
        return ListRow(
            request_id=self.request_id,
            time=self.time,
            user_id=user if user and is_storable(user) else None,
            is_guest=None if self.is_guest is None else int(self.is_guest),
            model=self.model,
            version=self.version,
            items=_json([id_text(item) for item in self.items]),
            scores=_json(self.scores),
            propensities=None if self.propensities is None else _json(self.propensities),
            item_arms=None if self.item_arms is None else _json(self.item_arms),
            user_is_integer=int(self.user is None or is_integer(self.user)),
            item_is_integer=int(all(map(is_integer, self.items))),
            experiment=self.experiment,
            arm=self.arm,
            treatment_failed=int(self.treatment_failed),
        )


class ListLog:
    """The queue of lists that wait to be written. Threads may share it."""

    def __init__(self, store: LiveStore, report: Report) -> None:
        self._store = store
        self._report = report
        self._health = Health("lists", store.check_writing, report)
        self._waiting: deque[ShownList] = deque()
        self._waiting_bytes = 0
        self._has_dropped = False  # Whether drops were warned of since the last write
        self._write_began = math.inf  # Infinite while no write is under way
        self._changing = threading.Lock()  # Guards the queue
        self._writing = threading.Lock()  # Lets one write run at a time

    def add(self, shown: ShownList) -> None:
        """Queues a list, or drops it if the queue holds MAX_WAITING_BYTES."""
        with self._changing:
            has_room = self._waiting_bytes < MAX_WAITING_BYTES
            if has_room:
                self._waiting.append(shown)
                self._waiting_bytes += _bytes_of(shown)
        if not has_room:
            self._report(ListsDropped(lists=1))
            if not self._has_dropped:
                self._has_dropped = True
                text = "Too many lists wait for the live store, so new ones are not logged."
                emit(Notice(text, warning=True))

    def write(self) -> bool:
        """Writes the waiting lists. If the store fails, returns False and leaves them in the queue."""
        commits = math.ceil(len(self._waiting) / _LISTS_IN_A_COMMIT)
        with suppress(LiveStoreError):
            for _ in range(commits):
                self._write_some()
            return True
        return False

    def write_for_a_request(self) -> None:
        """As `write`, but waits at most LIST_SECONDS, and not at all if another write already hangs."""
        if self._waiting and time.monotonic() < self._write_began + LIST_SECONDS:
            writer = threading.Thread(target=self.write, daemon=True)
            writer.start()
            writer.join(LIST_SECONDS)

    def close(self) -> None:
        """Writes the waiting lists with a few retries, and warns of any that are lost."""
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        while not self.write() and time.monotonic() < deadline:
            time.sleep(0.1)
        if self._waiting:
            lost = count_of(len(self._waiting), "list")
            emit(Notice(f"The live store has failed, so {lost} could not be logged.", warning=True))

    def _write_some(self) -> None:
        """Writes one commit of the oldest lists. They leave the queue only once that has worked."""
        with self._writing:
            with self._changing:
                lists = list(islice(self._waiting, _LISTS_IN_A_COMMIT))
            self._write_began = time.monotonic()
            try:
                if lists:
                    with self._health.watching():
                        self._store.add_lists([shown.row() for shown in lists])
            finally:
                self._write_began = math.inf
            with self._changing:
                for _ in lists:
                    self._waiting_bytes -= _bytes_of(self._waiting.popleft())
            self._has_dropped = False


def _json(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()


def _bytes_of(shown: ShownList) -> int:
    return _LIST_BYTES + _ITEM_BYTES * len(shown.items) + sys.getsizeof(shown.user)
