"""Gathers the history for one user's list, and turns it into the pipeline's `Queries`.

A user's events can come from four origins:

- stored: the model version keeps the events that it was trained on.
- live: the live store has what the user has done since.
- `recent`: the request names events to add after those.
- `history`: the request names events that replace the stored and the live ones.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.history import LiveHistory, NamedEvent
from sqlrec_runtime.recommending.history import HistoryReader, listed_history
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.serving.list_args import ListArgs, table_of_ids
from sqlrec_runtime.serving.user_rows import UserRows


class UserEventReader:
    """Reads users' events for one model version."""

    def __init__(self, model: ListModel, users: UserRows) -> None:
        assert model.columns is not None
        self._model = model
        self._item_names = model.columns.item
        self._users = users
        self.live_history = LiveHistory(model.columns, model.log, model.stored.metadata.created)

    def queries(
        self, args: ListArgs, reader: HistoryReader, row: pa.Table, history: pa.Table | None
    ) -> Queries:
        """Returns a batch of one query, with the user's history and the items that it rules out.

        `row` has the user's columns, and `history` has the item ids of the request's `history`.
        """
        if history is not None and not (args.recent or args.kinds):
            return reader.queries(row, listed_history(history))
        is_guest = args.user is None
        if history is not None or (is_guest and (args.recent or reader.log is not None)):
            return self._queries_from_request(args, reader, row)
        if reader.stored is None and args.live is None and args.recent is None:
            self._model.check_without_events(reader.repeat)

        live_events = [] if args.live_user is None else args.live_user.events
        if not (live_events or args.recent):
            return reader.queries(row)
        stored = reader.stored_of(row)
        stored_history = None if stored is None else stored.histories
        added = self.live_history.added(live_events, _named_events(args, "recent"), stored_history)
        if added is None:
            return reader.queries(row)
        queries = reader.queries_adding(row, stored, added)
        if stored is None and not self._users.is_known_to_the_model(row):
            # The model has learned nothing of this user, so it must go by the added events alone.
            return replace(queries, is_given=queries.histories.lengths > 0)
        return queries

    def is_known(self, args: ListArgs, user_id: pa.Table, queries: Queries) -> bool:
        """Returns the reply's `known_user`: whether the version or the live store knows the user."""
        if args.user is None:
            return False
        if args.history is None and not args.recent and len(queries.histories.items):
            return True  # The request named no events, so these are the user's own.
        live_events = [] if args.live_user is None else args.live_user.events
        has_live_events = self.live_history.can_read_any(live_events)
        return has_live_events or self._users.is_known_to_the_model(user_id)

    def _queries_from_request(
        self, args: ListArgs, reader: HistoryReader, row: pa.Table
    ) -> Queries:
        """Returns the query for the request's `history` and `recent` alone."""
        items: list[object] = []
        if args.kinds:
            events = [*_named_events(args, "history"), *_named_events(args, "recent")]
            added = self.live_history.added(live=[], recent=events, stored=None)
            if added is not None:
                return replace(
                    reader.queries_adding(row, stored=None, added=added), is_given=np.ones(1, bool)
                )
        else:
            items = [*(args.history or ()), *(args.recent or ())]
        return reader.queries(row, listed_history(table_of_ids(self._item_names, items, "item")))


def _named_events(args: ListArgs, field_name: str) -> list[NamedEvent]:
    """Returns the (item, kind) pairs of the request's field "history" or "recent"."""
    return list(zip(getattr(args, field_name) or (), args.kinds_of(field_name), strict=True))
