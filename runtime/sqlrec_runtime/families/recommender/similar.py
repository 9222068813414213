"""Finds similar items for a Recommender, by averaging its links and its members.

A link is a sparse table from each item to related items, such as those that the same users had. A
member is a fitted model, such as ALS, and has a weight of 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.kernels.products import SparseRows
from sqlrec_runtime.recommending.candidates import values_at
from sqlrec_runtime.recommending.signals.signals import Signals

# The links' weights, by name. A link leads from an item to the items that:
# - together: the same users had
# - same_basket: a user had at the same time
# - near: come shortly before or after it in users' histories
# - alike: have similar attributes
SIMILAR_BY = {"together": 1.0, "same_basket": 1.0, "near": 1.0, "alike": 0.5}

_FOR_THE_HIGHEST = 10  # A member's highest likeness is sought among this many similar items.


@dataclass(frozen=True)
class SimilarByLinks:
    """A weighted mean of likenesses, each scaled so that its most similar item has 1.

    The three public methods do what those of an EventModel do.
    """

    signals: Signals
    members: Sequence[Member]

    def similar(self, items: np.ndarray) -> np.ndarray:
        """Returns the likeness of each of `items` to every item, as (items, all items)."""
        count = self.signals.item_count
        parts = [(member.model.similar(items), 1.0) for member in self.members]
        for table, weight in self._links:
            parts.append((table.take(items).matrix(count).toarray(), weight))
        total = np.zeros((len(items), count), np.float32)
        for likeness, weight in parts:
            likeness[np.arange(len(items)), items] = 0
            total += self._share(likeness, weight, likeness.max(axis=1, keepdims=True))
        return total

    def similar_near(self, item: int, count: int) -> np.ndarray | None:
        """Returns a sorted shortlist of the items that may be most similar to `item`.

        It holds the items that `item` is linked to, and at least each member's `count` most similar.
        The result is None if a member can find those only by scoring every item. "Near" here means
        similar, and has nothing to do with the link of that name.
        """
        parts = [_row_of(table, item)[0] for table, _ in self._links]
        for member in self.members:
            if (near := member.model.similar_near(item, count)) is None:
                return None
            parts.append(near)
        return np.unique(np.concatenate(parts))

    def similar_at(self, item: int, others: np.ndarray) -> np.ndarray:
        """Returns the likeness of `item` to each of `others`, if possible without scoring all items."""
        total = np.zeros(len(others), np.float32)
        for member in self.members:
            if (near := member.model.similar_near(item, _FOR_THE_HIGHEST)) is None:
                return self.similar(np.array([item]))[0, others]
            highest = member.model.similar_at(item, near[near != item]).max(initial=0)
            total += self._share(member.model.similar_at(item, others), weight=1.0, highest=highest)
        for table, weight in self._links:
            items, values = _row_of(table, item)
            total += self._share(values_at(items, values, others), weight, values.max(initial=0))
        return np.where(others == item, 0, total)

    @property
    def _links(self) -> list[tuple[SparseRows, float]]:
        tables = self.signals.links.tables
        return [(table, SIMILAR_BY[name]) for name, table in tables.items() if name in SIMILAR_BY]

    def _share(self, likeness: np.ndarray, weight: float, highest: np.ndarray) -> np.ndarray:
        """Returns what one link's or member's likeness adds to the weighted mean."""
        weight_sum = len(self.members) + sum(link_weight for _, link_weight in self._links)
        return np.maximum(likeness, 0) * (weight / weight_sum / np.maximum(highest, 1e-12))


def _row_of(table: SparseRows, item: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the items that `item` is linked to, sorted by number, and the links' values."""
    entries = slice(table.starts[item], table.starts[item + 1])
    order = table.columns[entries].argsort()
    return table.columns[entries][order], table.values[entries][order]
