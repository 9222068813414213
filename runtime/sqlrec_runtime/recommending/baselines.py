"""The lists that plain SQL would give, beside which training reports its figure."""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories

RECENT_DAYS = 14


@dataclass(frozen=True)
class BestSellers(ScoresHistories):
    """Counts the goal events of the last days, or without a clock all of them."""

    counts: np.ndarray

    @classmethod
    def of(cls, log: EventLog) -> "BestSellers":
        events = log.histories
        if log.times is not None and log.columns.day is not None:
            _, now = log.first_and_now
            events = events.filter(log.times > now - RECENT_DAYS * log.columns.day)
        counts = np.bincount(events.own().liked().items, minlength=len(log.items))
        return cls(counts.astype(np.float32))

    @property
    def is_personal(self) -> bool:
        return False

    def scores(self, histories: Histories) -> np.ndarray:
        return np.tile(self.counts, (len(histories), 1))


@dataclass(frozen=True)
class BoughtBefore(ScoresHistories):
    """A user's own items by their count, and then the best sellers."""

    best_sellers: BestSellers

    def scores(self, histories: Histories) -> np.ndarray:
        scores = self.best_sellers.scores(histories) / (self.best_sellers.counts.max() + 1)
        own = histories.own()
        np.add.at(scores, (own.rows, own.items), 1)
        return scores
