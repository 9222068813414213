"""Two baseline recommenders that plain SQL could compute: the best sellers, and "bought before".

Training reports a model's metric beside theirs. They count only goal events, which are those of the
kind that lists aim for, such as purchases. An event is liked if its weight is above 0.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import with_zero_rows

RECENT_DAYS = 14  # The best sellers are counted over this many days at the end of the log.


@dataclass(frozen=True)
class BestSellers(EventModel):
    """Scores an item by its liked goal events of the last RECENT_DAYS, or of all time without dates."""

    counts: np.ndarray  # Each item's number of those events

    @classmethod
    def of(cls, log: EventLog) -> Self:
        events = log.histories
        if log.times is not None and log.columns.day is not None:
            _, now = log.first_and_now
            events = events.filter(log.times > now - RECENT_DAYS * log.columns.day)
        counts = np.bincount(events.own().liked().items, minlength=len(log.items))
        return cls(counts.astype(np.float32))

    @classmethod
    def needs(cls, log: EventLog, options: object) -> Needs:
        return Needs(bytes=24 * len(log.histories.items), seconds=0)

    @classmethod
    def fit(cls, log: EventLog, options: object, context: FitContext) -> Self:
        return cls.of(log)

    @property
    def is_personal(self) -> bool:
        return False

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(self, counts=with_zero_rows(self.counts, is_known))

    def scores(self, histories: Histories) -> np.ndarray:
        return np.tile(self.counts, (len(histories), 1))


class BoughtBefore(BestSellers):
    """Ranks the items that the user already has by how often they took each, and then the best sellers."""

    @property
    def is_personal(self) -> bool:
        return True

    @property
    def scores_guests(self) -> bool:
        return True

    def scores(self, histories: Histories) -> np.ndarray:
        # Scaled below 1, so that one event of the user outweighs any sales.
        scores = super().scores(histories) / (self.counts.max() + 1)
        own_events = histories.without_stand_ins().own()
        np.add.at(scores, (own_events.rows, own_events.items), 1)
        return scores
