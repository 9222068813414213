"""Finds the lookalikes of an item that a model does not know: the known items with the closest columns.

A model of events cannot score a new item, so the item gets the weighted mean of its lookalikes'
scores. Known items are named by their numbers in the model's log of events. A new item is
named by its place, which is its position in the ItemIndex of the items that may be listed.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.sources import batch_size_for
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.spec.columns import Feature, Ids, Number
from sqlrec_runtime.spec.values.names import ColumnNames

if TYPE_CHECKING:
    from sqlrec_runtime.features.attributes import AttributeSpace

_NEIGHBOURS = 30  # The most lookalikes that a new item gets
# An item's likeness gets a bonus of this times its share of the users. So of equally alike items the
# popular ones win, whose scores are surer.
_POPULARITY_BONUS = 1e-4


class Lookalikes:
    """Compares any items with those of a log, by the attributes that the log keeps of its items."""

    def __init__(self, log: EventLog, features: Sequence[Feature] = ()) -> None:
        self._log = log
        stored_columns = set(log.items.table.column_names) - set(log.items.names)
        self._attributes = [
            feature
            for feature in features
            if feature.column in stored_columns and _is_comparable(feature)
        ]

    def can_place(self, items: pa.Table) -> bool:
        """Whether these rows can get lookalikes: they share an attribute with the known items."""
        names = ColumnNames(items.column_names)
        return any(names.find(feature.column) for feature in self._attributes)

    def likeness(self, items: pa.Table) -> np.ndarray:
        """Returns the cosine of each of `items` with each known item."""
        return (self._space.rows(items) @ self._space.known.T).toarray()

    def nearest(self, items: pa.Table) -> Histories:
        """Returns a row of lookalikes for each of `items`, the most alike last.

        A row's weights sum to 1. An item that is like no known one gets an empty row.
        """
        if not len(items) or not self.can_place(items):
            return Histories.empty(len(items))
        known = self._space.known
        new_rows = self._space.rows(items)
        batch_size = batch_size_for(known.shape[0])
        numbers = []
        weights = []
        for start in range(0, len(items), batch_size):
            likeness = (new_rows[start : start + batch_size] @ known.T).toarray()
            _, nearest = top_k(likeness + _POPULARITY_BONUS * self._log.shares, _NEIGHBOURS)
            squares = np.maximum(np.take_along_axis(likeness, nearest, 1), 0) ** 2
            numbers.append(nearest[:, ::-1])
            weights.append(squares[:, ::-1] / np.maximum(squares.sum(1, keepdims=True), 1e-30))
        rows = np.arange(len(items)).repeat(numbers[0].shape[1])
        lookalikes = Histories.of(
            rows, np.vstack(numbers).ravel(), len(items), np.vstack(weights).ravel()
        )
        return lookalikes.liked()  # Drops those of weight 0.

    @cached_property
    def _space(self) -> "AttributeSpace":
        # It imports SciPy, without which lists from vectors start faster.
        from sqlrec_runtime.features.attributes import AttributeSpace

        return AttributeSpace(self._attributes, self._log.items)


def _is_comparable(feature: Feature) -> bool:
    return isinstance(feature, Number) or isinstance(feature.category, Ids)


class NewItems:
    """The items of an index that the model does not know, each with its lookalikes."""

    def __init__(self, lookalikes: Lookalikes, index: ItemIndex) -> None:
        assert index.numbers is not None
        self._index = index
        self._places = np.flatnonzero(index.numbers < 0)
        self.nearest = lookalikes.nearest(index.rows.take(self._places))

    def closest(self, places: np.ndarray) -> np.ndarray:
        """Returns the number of the closest lookalike of the new item at each place, or -1."""
        return self.nearest.take(self._places.searchsorted(places)).last_items()

    def nearest_to(self, items: pa.Table) -> Histories:
        """Returns the lookalikes of each row's item.

        An item that is not one of the new ones gets none.
        """
        places = self._index.places(items)
        positions = self._places.searchsorted(places)
        is_new = self._places.take(positions, mode="clip") == places
        return self.nearest.take(np.where(is_new, positions, -1))
