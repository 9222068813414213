"""Popular: the recommender that gives every user the items with the most events."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sqlrec_runtime.families.interactions.declaration import PopularOptions
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import with_zero_rows
from sqlrec_runtime.recommending.times import length_on_clock
from sqlrec_runtime.spec.options.declaration import OptionError


@dataclass(frozen=True)
class Popular(EventModel):
    """Scores an item by Σ weight · 2^(-age / half_life) over its events.

    Ages count back from the log's last event whose time is no outlier. Without a half-life, nothing
    fades.
    """

    counts: np.ndarray  # Each item's score

    @property
    def is_personal(self) -> bool:
        return False

    @classmethod
    def needs(cls, log: EventLog, options: PopularOptions) -> Needs:
        return Needs(bytes=24 * len(log.histories.items), seconds=0)

    @classmethod
    def fit(cls, log: EventLog, options: PopularOptions, context: FitContext) -> Self:
        weights = log.histories.weights
        if options.half_life is not None:
            if log.times is None:
                raise OptionError("model.half_life", "model.half_life needs COLUMN … FOR time.")
            half_life = length_on_clock("model.half_life", options.half_life, log.columns.day)
            _, now = log.first_and_now
            weights = weights * np.exp2(-np.maximum(now - log.times, 0) / half_life)
        return cls(np.bincount(log.histories.items, weights, len(log.items)).astype(np.float32))

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(self, counts=with_zero_rows(self.counts, is_known))

    def scores(self, histories: Histories) -> np.ndarray:
        return np.tile(self.counts, (len(histories), 1))
