"""The events of the user who asks for a list: stored, live, and those that the request names."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.history import LiveHistory, NamedEvent
from sqlrec_runtime.recommending.history import HistoryReader, listed_history
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.serving.asking import Ask, table_of_ids
from sqlrec_runtime.serving.asking_users import AskingUsers


class AskersEvents:
    def __init__(self, model: ListModel, users: AskingUsers) -> None:
        assert model.columns is not None
        self._model = model
        self._item_names = model.columns.item
        self._users = users
        self.live_history = LiveHistory(model.columns, model.log, model.stored.metadata.created)

    def queries(
        self, ask: Ask, reader: HistoryReader, row: pa.Table, history: pa.Table | None
    ) -> Queries:
        """`row` is the user's, and `history` has the ids of the request's history."""
        if history is not None and not (ask.recent or ask.kinds):
            return reader.queries(row, listed_history(history))
        if history is not None or (ask.user is None and (ask.recent or reader.log is not None)):
            return self._of_named_events_alone(ask, reader, row)
        if reader.stored is None and ask.live is None and ask.recent is None:
            self._model.check_without_events(reader.repeat)
        live_events = [] if ask.live_user is None else ask.live_user.events
        if not (live_events or ask.recent):
            return reader.queries(row)
        stored = reader.stored_of(row)
        added = self.live_history.added(
            live_events, _named_events(ask, "recent"), None if stored is None else stored.histories
        )
        if added is None:
            return reader.queries(row)
        queries = reader.queries_adding(row, stored, added)
        if stored is None and not self._users.is_known_to_the_model(row):
            return replace(queries, is_given=queries.histories.lengths > 0)
        return queries

    def is_known(self, ask: Ask, user_id: pa.Table, queries: Queries) -> bool:
        if ask.user is None:
            return False
        if ask.history is None and not ask.recent and len(queries.histories.items):
            return True
        live_events = [] if ask.live_user is None else ask.live_user.events
        has_live_events = self.live_history.can_read_any(live_events)
        return has_live_events or self._users.is_known_to_the_model(user_id)

    def _of_named_events_alone(self, ask: Ask, reader: HistoryReader, row: pa.Table) -> Queries:
        items: list[object] = []
        if ask.kinds:
            events = [*_named_events(ask, "history"), *_named_events(ask, "recent")]
            if (added := self.live_history.added([], events, None)) is not None:
                return replace(reader.queries_adding(row, None, added), is_given=np.ones(1, bool))
        else:
            items = [*(ask.history or ()), *(ask.recent or ())]
        return reader.queries(row, listed_history(table_of_ids(self._item_names, items, "item")))


def _named_events(ask: Ask, field_name: str) -> list[NamedEvent]:
    return list(zip(getattr(ask, field_name) or (), ask.kinds_of(field_name), strict=True))
