"""Measures a model that is still in training, by the lists that it would serve once saved.

The lists are compared with held-out events, which the model has not seen. Validation, tuning and
early stopping all use this.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import EventTable, HistoryReader
from sqlrec_runtime.recommending.history_source import source_of
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.metrics import ListMeasures, measure_pipeline, wanted_places
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.sources import Queries, Source
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.reporting import Meter


class HeldOutLists:
    """The users to measure a model on.

    `log` is what the model has seen, and `wanted` has each query's held-out items.
    """

    def __init__(self, log: EventLog, queries: Queries, wanted: Histories) -> None:
        self.log = log
        self.wanted = wanted
        self.histories = queries.histories
        self._queries = queries
        self._items = ItemIndex.of_log(log)

    @classmethod
    def of(cls, held_out: HeldOut) -> "HeldOutLists":
        """Makes the users of a split, for a model that reads only their events."""
        log = held_out.log
        reader = HistoryReader(ItemIndex.of_log(log), log, log.columns.repeat)
        # Rows without columns, since nothing reads any
        users = pa.table({"": pa.nulls(len(held_out))})
        is_given = np.zeros(len(held_out), bool)
        queries = reader.queries_of(users, held_out.histories, held_out.histories, is_given)
        return cls(log, queries, held_out.wanted)

    @classmethod
    def of_rows(
        cls, log: EventLog, rows: pa.Table, given: EventTable | None, group: str | None
    ) -> "HeldOutLists":
        """Makes the users of validation rows, for a model that reads their columns.

        A user's list is made from their first row. `given` has events that replace a user's stored
        ones, and `group` is a column that identifies users instead of the model's id.
        """
        columns = log.columns
        user_ids = [group] if group else columns.user
        first_rows, owners = first_rows_of(fingerprints(rows, user_ids, columns.id_rule))
        users = rows.take(first_rows)
        items = ItemIndex.of_log(log)
        reader = HistoryReader(items, log, columns.repeat, EventTable.of_log(log))
        queries = reader.queries(users, None if given is None else given.of_users(users))
        places = wanted_places(items, rows, columns)
        return cls(log, queries, Histories.of(owners, places, len(users)))

    def __len__(self) -> int:
        return len(self.wanted)

    def measure(self, model: ScoresHistories | Source, names: Sequence[str]) -> dict[str, float]:
        """Returns the mean of each named metric."""
        return self.measures(model, names).means()

    def measures(self, model: ScoresHistories | Source, names: Sequence[str]) -> ListMeasures:
        """Returns the named metrics with each user's values."""
        pipeline = self._pipeline(model)
        advance = Meter("Validating", len(self)).advance
        return measure_pipeline(
            pipeline, self._queries, self.wanted, names, self.log.shares, advance
        )

    def scores(self, model: ScoresHistories) -> np.ndarray:
        """Returns the score of each held-out item that the model knows."""
        pipeline = self._pipeline(model)
        wanted = self.wanted.filter(self.wanted.items < len(self.log.items))
        pairs = Candidates.unscored(wanted.rows, wanted.items, len(self))
        return np.concatenate(
            [
                pipeline.source.score(self._queries.take(batch), pairs.take(batch))
                for batch in pipeline.batches(len(self))
            ]
        )

    def _pipeline(self, model: ScoresHistories | Source) -> Pipeline:
        if isinstance(model, ScoresHistories):
            model = source_of(model, self.log, self._items)
        return Pipeline.plain(self._items, model)
