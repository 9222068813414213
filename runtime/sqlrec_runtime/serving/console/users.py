"""The console's handlers that find users, and that show a user's history as one version sees it.

A history has the stored events that the version was trained on, and the live events that the server
has taken in since. The structs are sent to the page as JSON. There, a user or an item is named by
its key, which is its id as text.
"""

import random

import numpy as np
import pyarrow as pa
from msgspec import Struct

from sqlrec_runtime.errors import RequestError, blamed_on_request
from sqlrec_runtime.live.history import IGNORED_KIND
from sqlrec_runtime.live.ids import id_text, id_texts, is_storable
from sqlrec_runtime.live.schema import EVENTS
from sqlrec_runtime.live.store import UsersEvent
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.serving.console.cards import Card, cards_of
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.list_args import table_of_ids
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.searching import best_matches

_FOUND_USERS = 8  # The most matches that a search returns
_SHOWN_EVENTS = 100  # The most events of one user's history that the page gets
_RANDOM_TRIES = 20  # How many users are drawn in search of one who has events


class User(Struct):
    key: str
    events: int | None = None  # How many of their events the version keeps


class Users(Struct):
    users: list[User]


class Event(Struct):
    key: str  # The item's key
    kind: str | None
    time: float | None  # In microseconds since 1970, if it is on a clock
    is_live: bool
    is_read: bool = True  # False if the version does not know its kind


class History(Struct):
    model: str
    version: int
    stored_events: int
    # How many live events the version adds to the stored ones. None without --live.
    live_events: int | None
    keeps_events: bool  # Whether the version stores its users' events at all
    events: list[Event]  # The latest, newest first
    cards: dict[str, Card]  # The events' items, by their keys


def find_users(call: Call) -> Struct:
    """Returns the version's users whose ids or other text columns best match the typed text."""
    model = call.model()
    log = _log_with_users(model)
    if log is None:
        return Users([])
    matches = best_matches(
        log.users.table, log.users.names, title=None, text=call.body.text, count=_FOUND_USERS
    )
    return Users(_stored_users(log, matches))


def random_user(call: Call) -> Struct:
    """Returns a random user: one whose events the version keeps, or else one from the live store.

    Raises a RequestError if there is no user to choose from.
    """
    model = call.model()
    log = _log_with_users(model)
    if log is not None:
        drawn = np.random.default_rng().integers(len(log.users), size=_RANDOM_TRIES)
        users = _stored_users(log, drawn)
        return next((user for user in users if user.events), users[0])
    if call.live is not None:
        with call.turn.aside():
            store = call.live.store
            first = random.choice(store.numbers_in(EVENTS) or [0])
            query = f"SELECT user_id FROM {EVENTS} WHERE number >= ? ORDER BY number LIMIT 1"
            for (key,) in store.database.rows(query, [first]):
                return User(key)
    raise RequestError(f"{model.stored} keeps no events of its users, so type a user's id.")


def history(call: Call) -> Struct:
    """Returns the user's latest stored and live events."""
    model = call.model()
    with blamed_on_request():
        user = table_of_ids(_user_columns(model), [call.body.user], "user")
    log = _log_with_users(model)
    stored = None if log is None else log.histories.take(log.users.numbers(user))
    live: list[UsersEvent] = []
    if call.live is not None:
        key = id_text(call.body.user)
        if is_storable(key):
            with call.turn.aside():
                live = call.live.store.events_of(key)
    added = model.live_history.unlearned(live, stored)
    events = [] if log is None or stored is None else _stored_events(model, log, stored)
    events += _live_events(model, live, added)
    if all(event.time is not None for event in events):
        events.sort(key=lambda event: event.time or 0)
    events = events[::-1][:_SHOWN_EVENTS]
    return History(
        model=model.metadata.name,
        version=model.metadata.version,
        stored_events=0 if stored is None else len(stored.items),
        live_events=None if call.live is None else len(added),
        keeps_events=log is not None,
        events=events,
        cards=cards_of(model.items, [event.key for event in events], call.settings.image_column),
    )


def _user_columns(model: LoadedModel) -> list[str]:
    columns = model.list_model.columns
    if columns is None:
        raise RequestError(f"{model.stored} scores rows, and has no users.")
    return columns.user


def _log_with_users(model: LoadedModel) -> EventLog | None:
    """Returns the version's log of events, or None if it keeps no events of its users."""
    log = model.list_model.log
    return log if log is not None and log.keeps_events else None


def _stored_users(log: EventLog, numbers: np.ndarray) -> list[User]:
    """Returns the users with these numbers in the log, each with their count of events."""
    rows = log.users.table.select(log.users.names).take(numbers)
    starts = log.histories.starts
    counts = (starts[numbers + 1] - starts[numbers]).tolist()
    return list(map(User, id_texts(rows), counts))


def _live_events(
    model: LoadedModel, live: list[UsersEvent], added: list[UsersEvent]
) -> list[Event]:
    """Returns the latest of the `added` live events, oldest first.

    The events whose kind the version ignores are there too, since that may surprise the reader.
    """
    ignored = {
        event for event in live if model.live_history.kind_number(event.kind) == IGNORED_KIND
    }
    return [
        Event(event.item_id, event.kind, event.time, is_live=True, is_read=event not in ignored)
        for event in sorted([*added, *ignored])[-_SHOWN_EVENTS:]
    ]


def _stored_events(model: LoadedModel, log: EventLog, stored: Histories) -> list[Event]:
    """Returns the latest of one user's stored events, oldest first."""
    latest = stored.filter(stored.events_back < _SHOWN_EVENTS)
    keys = id_texts(log.items.table.select(log.items.names).take(pa.array(latest.items)))
    kinds: list[str | None] = [None] * len(keys)
    times: list[float | None] = [None] * len(keys)
    if latest.kinds is not None:
        kinds = [log.columns.kinds[kind].name if kind >= 0 else None for kind in latest.kinds]
    if latest.times is not None and log.columns.day is not None:
        microseconds = model.live_history.microseconds(latest.times).tolist()
        times = [time if np.isfinite(time) else None for time in microseconds]
    return [Event(*event, is_live=False) for event in zip(keys, kinds, times, strict=True)]
