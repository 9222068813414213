"""Takes events in: checks a batch, and returns once it is on disk."""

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

_LARGEST_VALUE = 1e100  # So that sums of squares stay finite


class SentEvent(Protocol):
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
    rows: list[EventRow] = field(default_factory=list)
    has_ended: threading.Event = field(default_factory=threading.Event)
    fault: str | None = "The commit was cut short."


class EventIntake:
    """Requests that arrive during one commit share the next."""

    def __init__(self, store: LiveStore, report: Report) -> None:
        self._store = store
        self._report = report
        self._health = Health("events", store.check_writing, report)
        self._clock = ArrivalClock()
        self._next = _Commit()
        self._joining = threading.Lock()
        self._committing = threading.Lock()

    def checked(self, events: Sequence[SentEvent]) -> list[EventRow]:
        """Raises a RequestError if any one of them cannot be stored."""
        rows = []
        for event, arrived in zip(events, self._clock.times_for(len(events)), strict=True):
            give_way()
            try:
                rows.append(_row_of(event, arrived))
            except Error as error:
                raise RequestError(f"events[{len(rows)}]: {error} No event was stored.") from None
        return rows

    def store(self, rows: list[EventRow]) -> None:
        if not rows:
            return
        with self._joining:
            commit = self._next
            is_first = not commit.rows
            commit.rows += rows
        if is_first:
            self._carry_out(commit)
        commit.has_ended.wait()
        if commit.fault is not None:
            raise LiveStoreError(commit.fault)

    def _carry_out(self, commit: _Commit) -> None:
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
    if time > arrived + DAY:  # The client's clock is wrong. No later refund could undo this event.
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
    """Forms and trackers send an empty text for what they lack."""
    return None if value is None or not id_text(value) else _text(name, value)


def _text(name: str, value: object) -> str:
    if not is_storable(text := id_text(value)):
        raise Error(f"its {name} must have 1 to {MAX_TEXT_BYTES:,} bytes, and no NUL character.")
    return text
