"""Measures a ranking on events that its training lacks, with the lists that it would serve."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import HistoryReader
from sqlrec_runtime.recommending.history_source import HistorySource
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.metrics import measure_pipeline
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.sources import Queries, batch_size_for
from sqlrec_runtime.recommending.top_k import top_k

Output = TypeVar("Output")


@dataclass(frozen=True)
class HeldOut:
    log: EventLog  # What training may see
    histories: Histories  # Of the users who are measured
    wanted: Histories  # For each of them

    @classmethod
    def of(cls, log: EventLog, wanted: Histories) -> "HeldOut | None":
        """`wanted` has a row for each user of the log, and may have more, for new users."""
        users = np.flatnonzero(wanted.lengths)
        known = np.where(users < len(log.users), users, -1)
        return cls(log, log.histories.take(known), wanted.take(users)) if len(users) else None

    def __len__(self) -> int:
        return len(self.wanted)

    def sample(self, count: int) -> "HeldOut":
        if count >= len(self):
            return self
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:count])
        return HeldOut(self.log, self.histories.take(rows), self.wanted.take(rows))

    def measure(self, model: ScoresHistories, names: Sequence[str]) -> dict[str, float]:
        pipeline = self._pipeline(model)
        return measure_pipeline(
            pipeline, self._queries, self.wanted, names, self.log.shares
        ).means()

    def scores(self, model: ScoresHistories) -> np.ndarray:
        """The score of each wanted item that the model knows."""
        pipeline = self._pipeline(model)
        wanted = self.wanted.filter(self.wanted.items < len(self.log.items))
        pairs = Candidates.unscored(wanted.rows, wanted.items, len(self))
        return np.concatenate(
            [
                pipeline.source.score(self._queries.take(batch), pairs.take(batch))
                for batch in pipeline.batches(len(self))
            ]
        )

    def best(self, scores: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
        """These users' best k items. It overwrites the scores of those that cannot be listed."""
        left_out = self._queries.left_out.take(rows)
        scores[:, ~self.log.is_met] = -np.inf
        scores[left_out.rows, left_out.items] = -np.inf
        values, items = top_k(scores, k)
        return np.where(values > -np.inf, items, NO_ITEM)

    def _pipeline(self, model: ScoresHistories) -> Pipeline:
        items = ItemIndex.of_log(self.log)
        return Pipeline.plain(items, HistorySource(model, self.log, items), self.log.is_met)

    @cached_property
    def _queries(self) -> Queries:
        reader = HistoryReader(ItemIndex.of_log(self.log), self.log, self.log.columns.repeat)
        users = pa.table({"": pa.nulls(len(self))})
        return reader.queries_of(users, self.histories, self.histories, np.zeros(len(self), bool))

    def in_blocks(self, work: Callable[[np.ndarray], Output]) -> Iterator[Output]:
        size = batch_size_for(len(self.log.items))
        return on_all_cores(work, np.split(np.arange(len(self)), range(size, len(self), size)))
