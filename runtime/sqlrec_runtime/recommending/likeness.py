"""Measures how alike items are, so that recommend.diversity can keep similar ones apart in a list.

Items are named by their rows in the ItemIndex, the table of the items that a list may hold. An item
has one place there, and may have several rows.
"""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.data.values import is_list, is_text, plain
from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.sources import (
    LARGE_CATALOGUE,
    DenseSource,
    Queries,
    batch_size_for,
)
from sqlrec_runtime.spec.metadata import ModelMetadata

if TYPE_CHECKING:
    from scipy import sparse


class Likeness:
    """Likeness by the model's source of similar items or, without one, by shared text and list values."""

    def __init__(self, items: ItemIndex, similar: DenseSource | None, model: ModelMetadata) -> None:
        self._items = items
        self._similar = similar
        self._model = model

    @property
    def is_the_models(self) -> bool:
        """Whether the likeness comes from the model, rather than from the items' columns."""
        return self._similar is not None

    @property
    def batch_size(self) -> int:
        """How many items to ask about at a time."""
        return batch_size_for(len(self._items)) if len(self._items) < LARGE_CATALOGUE else 1

    def between(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Returns how alike rows[i] is to each item of others[i], in the shape of `others`.

        Values run from 0 to 1, where 1 is the likeness of the most similar item in the whole index.
        """
        places, copies = np.unique(self._items.places_of_rows(rows), return_inverse=True)
        if self._similar is not None:
            queries = Queries.without_events(self._items.described.take(places))
            if len(rows) == 1 and len(self._items) >= LARGE_CATALOGUE:
                return self._without_scoring_all(self._similar, queries, places, others[0])[None]
            scores = self._similar.every_score(queries)
        else:
            scores = (self._shared_values[places] @ self._shared_values.T).toarray()
        scores[np.arange(len(places)), places] = 0  # An item does not count as like itself.
        highest = np.maximum(scores.max(axis=1, keepdims=True), 1e-9)
        likeness = scores[copies[:, None], self._items.places_of_rows(others)]
        return np.maximum(likeness, 0) / highest[copies]

    def _without_scoring_all(
        self, similar: DenseSource, query: Queries, place: np.ndarray, others: np.ndarray
    ) -> np.ndarray:
        """Does what `between` does for one item of a large catalogue."""
        query = replace(query, left_out=Histories.of(np.zeros(1, np.intp), place, count=1))
        other_places = self._items.places_of_rows(others)
        likeness = np.where(other_places == place, 0, similar.scores_of(query, other_places)[0])
        highest = max(
            similar.retrieve(query, n=1).scores.max(initial=1e-9), likeness.max(initial=0)
        )
        return np.maximum(likeness, 0) / highest

    @cached_property
    def _shared_values(self) -> "sparse.csr_array":
        """A matrix of (items, the values that at least two items have), with each row scaled to unit norm."""
        from scipy import sparse  # Lists from vectors start faster without it.

        from sqlrec_runtime.features.attributes import unit_rows

        described = self._items.described
        blocks = []
        for name in described.column_names:
            column_type = plain(described[name][:0]).type
            if is_text(column_type) or is_list(column_type):
                values = self._items.values(name, self._model.features).numbered
                block = values.matrix(values.items.max(initial=0) + 1)[: len(self._items)]
                blocks.append(block[:, np.flatnonzero(block.sum(axis=0) > 1)])
        if len(self._items) > 1 and not any(block.shape[1] for block in blocks):
            raise RequestError(
                f"{self._model.title} cannot tell which items are alike, as recommend.diversity "
                "needs. Select a text or list column, such as a genre, in FROM (items)."
            )
        # The empty column is for hstack, in case there are no blocks.
        return unit_rows(sparse.hstack([*blocks, sparse.csr_array((len(self._items), 1))], "csr"))
