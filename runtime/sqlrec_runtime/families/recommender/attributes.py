"""A content-based model, which lists the items whose attributes are like those of the user's items.

It exists only as a member of a Recommender, that is, as one of the models that a Recommender tries.
A statement cannot train it alone.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.features.attributes import shared_attributes
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.matrices import with_empty_rows


@dataclass(frozen=True)
class Attributes(EventModel):
    """Scores item i by Σ cos(a_i, a_j) over the history's items j, where a is an item's attributes."""

    described: sparse.csr_array  # (items, attribute values and words)

    @property
    def is_by_attributes(self) -> bool:
        return True

    @classmethod
    def needs(cls, log: EventLog, options: Any) -> Needs:
        return Needs(bytes=20 * log.items.table.nbytes, seconds=len(log.items) / 1e5)

    @classmethod
    def fit(cls, log: EventLog, options: Any, context: FitContext) -> Self:
        return cls(shared_attributes(context.attributes, log.items))

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(self, described=with_empty_rows(self.described, is_known))

    def scores(self, histories: Histories) -> np.ndarray:
        tastes = histories.strengths(self.described.shape[0]) @ self.described
        return np.ascontiguousarray((self.described @ tastes.T.toarray(order="C")).T)
