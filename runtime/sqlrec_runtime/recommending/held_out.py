"""Measures a ranking on events that its training lacks, with the lists that it would serve."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.catalogs import block_users, history_scores
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.metrics import ListMeasures
from sqlrec_runtime.recommending.top_k import best_items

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

    def measure(self, ranking: ScoresHistories, names: Sequence[str]) -> dict[str, float]:
        measures = ListMeasures(names, self.wanted, self.log.shares)

        def listed(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores = history_scores(ranking, self.log, self.histories.take(rows))
            return rows, self.best(scores, rows, measures.depth)

        for rows, items in self.in_blocks(listed):
            measures.add(rows, items)
        return measures.means()

    def best(self, scores: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
        """These users' best k items. It overwrites the scores of those that cannot be listed."""
        scores[:, ~self.log.is_met] = -np.inf
        return best_items(scores, self.histories.take(rows), k)[0]

    def in_blocks(self, work: Callable[[np.ndarray], Output]) -> Iterator[Output]:
        size = block_users(len(self.log.items))
        return on_all_cores(work, np.split(np.arange(len(self)), range(size, len(self), size)))
