"""Takes in the events of POST /v1/events: checks a batch, and writes it to the live store.

An event is a user's interaction with an item. Times are microseconds since 1970.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sqlrec_runtime.errors import Error, RequestError
from sqlrec_runtime.live.database import LiveStoreError
from sqlrec_runtime.live.health import EventsAccepted, Health, Report
from sqlrec_runtime.live.ids import MAX_TEXT_BYTES, id_text, is_integer, is_storable
from sqlrec_runtime.live.schema import EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.spec.values.moments import DAY, ArrivalClock, microseconds_of

_LARGEST_VALUE = 1e100  # Of an event's `value`, so that experiments' sums of squares stay finite


class SentEvent(Protocol):
    """An event as a client sent it. `serving/schemas.py` describes the fields."""

    @property
    def user(self) -> object: ...
    @property
    def item(self) -> object: ...
    @property
    def kind(self) -> object: ...
    @property
    def time(self) -> str | float | None: ...
    @property
    def value(self) -> float | None: ...
    @property
    def id(self) -> object: ...
    @property
    def request_id(self) -> str | None: ...


@dataclass
class _Commit:
    """The rows of one transaction, and its outcome for the requests that wait for it."""

    rows: list[EventRow] = field(default_factory=list)
    has_ended: threading.Event = field(default_factory=threading.Event)
    fault: str | None = "The commit was cut short."  # None once it has worked


class EventIntake:
    """Writes events by group commit: requests that arrive during one commit share the next."""

    def __init__(self, store: LiveStore, report: Report) -> None:
        self._store = store
        self._report = report
        self._health = Health("events", store.check_writing, report)
        self._clock = ArrivalClock()
        self._next = _Commit()  # The commit that new rows join
        self._joining = threading.Lock()  # Guards `_next`
        self._committing = threading.Lock()  # Lets one commit run at a time

    def checked(self, events: Sequence[SentEvent]) -> list[EventRow]:
        """Converts events to rows. Raises a RequestError if any one of them cannot be stored."""
        rows = []
        for event, arrived in zip(events, self._clock.times_for(len(events)), strict=True):
            give_way()
            try:
                rows.append(_row_of(event, arrived))
            except Error as error:
                raise RequestError(f"events[{len(rows)}]: {error} No event was stored.") from None
        return rows

    def store(self, rows: list[EventRow]) -> None:
        """Returns once the rows are on disk, or raises a LiveStoreError.

        The first thread to join a commit runs it, and the others wait for it.
        """
        if not rows:
            return
        with self._joining:
            commit = self._next
            is_first = not commit.rows
            commit.rows += rows
        if is_first:
            self._run_commit(commit)
        commit.has_ended.wait()
        if commit.fault is not None:
            raise LiveStoreError(commit.fault)

    def _run_commit(self, commit: _Commit) -> None:
        try:
            with self._committing:
                with self._joining:
                    self._next = _Commit()
                with self._health.watching():
                    self._store.add_events(commit.rows)
            commit.fault = None
            self._report(EventsAccepted(len(commit.rows)))
        except LiveStoreError as error:
            commit.fault = str(error)
        finally:
            commit.has_ended.set()


def _row_of(event: SentEvent, arrived: int) -> EventRow:
    try:
        time = arrived if event.time is None or event.time == "" else microseconds_of(event.time)
    except ValueError as advice:
        raise Error(f"its time is {event.time!r:.60}. Leave it out, or {advice}.") from None
    # A time this far ahead comes from a wrong clock, and no later refund could undo the event.
    if time > arrived + DAY:
        time = arrived
    if event.value is not None and abs(event.value) > _LARGEST_VALUE:
        raise Error(f"its value is beyond {_LARGEST_VALUE:g}. Send a smaller one, or none.")
    return EventRow(
        user_id=_text("user", event.user),
        item_id=_text("item", event.item),
        kind=_optional_text("kind", event.kind),
        time=time,
        arrived=arrived,
        value=event.value,
        id=_optional_text("id", event.id),
        request_id=_optional_text("request_id", event.request_id),
        user_is_integer=int(is_integer(event.user)),
        item_is_integer=int(is_integer(event.item)),
    )


def _optional_text(name: str, value: object) -> str | None:
    """As `_text`, but an empty text becomes None: forms and trackers send one for a missing value."""
    return None if value is None or not id_text(value) else _text(name, value)


def _text(name: str, value: object) -> str:
    """Returns the value as the store spells it. `name` is the event's field, for the error."""
    text = id_text(value)
    if not is_storable(text):
        raise Error(f"its {name} must have 1 to {MAX_TEXT_BYTES:,} bytes, and no NUL character.")
    return text
