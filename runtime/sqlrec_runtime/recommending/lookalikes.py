"""Places an item that the model does not know among the known items with the most similar columns."""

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

_NEIGHBOURS = 30
_POPULARITY_BONUS = 1e-4  # Of equally alike items, the well-known have the surer scores.


class Lookalikes:
    def __init__(self, log: EventLog, features: Sequence[Feature] = ()) -> None:
        self._log = log
        kept = set(log.items.table.column_names) - set(log.items.names)
        self._attributes = [
            each
            for each in features
            if (isinstance(each, Number) or isinstance(each.category, Ids)) and each.column in kept
        ]

    def can_place(self, items: pa.Table) -> bool:
        """Whether these rows have any column that the known items have too."""
        names = ColumnNames(items.column_names)
        return any(names.find(each.column) for each in self._attributes)

    def likeness(self, items: pa.Table) -> np.ndarray:
        """The cosine of each of `items` with each known item."""
        return (self._space.rows(items) @ self._space.known.T).toarray()

    def nearest(self, items: pa.Table) -> Histories:
        """For each of `items`, its known lookalikes, the most alike last. Their weights sum to 1."""
        if not len(items) or not self.can_place(items):
            return Histories.empty(len(items))
        known = self._space.known
        others = self._space.rows(items)
        size = batch_size_for(known.shape[0])
        numbers = []
        weights = []
        for start in range(0, len(items), size):
            likeness = (others[start : start + size] @ known.T).toarray()
            _, nearest = top_k(likeness + _POPULARITY_BONUS * self._log.shares, _NEIGHBOURS)
            squares = np.maximum(np.take_along_axis(likeness, nearest, 1), 0) ** 2
            numbers.append(nearest[:, ::-1])
            weights.append(squares[:, ::-1] / np.maximum(squares.sum(1, keepdims=True), 1e-30))
        rows = np.arange(len(items)).repeat(numbers[0].shape[1])
        return Histories.of(
            rows, np.vstack(numbers).ravel(), len(items), np.vstack(weights).ravel()
        ).liked()

    @cached_property
    def _space(self) -> "AttributeSpace":
        # It imports SciPy, without which lists from vectors start faster.
        from sqlrec_runtime.features.attributes import AttributeSpace

        return AttributeSpace(self._attributes, self._log.items)


class NewItems:
    """The items of an index that the model does not know, each with its lookalikes."""

    def __init__(self, lookalikes: Lookalikes, index: ItemIndex) -> None:
        assert index.numbers is not None
        self._index = index
        self._places = np.flatnonzero(index.numbers < 0)
        self.nearest = lookalikes.nearest(index.rows.take(self._places))

    def closest(self, places: np.ndarray) -> np.ndarray:
        """The number of the known item that is most like each of these new ones, or -1."""
        return self.nearest.take(self._places.searchsorted(places)).last_items()

    def nearest_to(self, items: pa.Table) -> Histories:
        """The lookalikes of each row's item, if that is one of these."""
        places = self._index.places(items)
        positions = self._places.searchsorted(places)
        is_new = self._places.take(positions, mode="clip") == places
        return self.nearest.take(np.where(is_new, positions, -1))
