"""The items that lists are made from, with all that is worked out once for them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints, first_rows_of
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import is_list, is_text, plain, reading
from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.recommending.catalogs import Catalog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.pairs import PairCatalog
from sqlrec_runtime.recommending.retrievers import Retriever, RowRetriever
from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.values.names import ColumnNames

_BYTES_AT_A_TIME = 2**20


class Inventory:
    """A catalog of `items`, or of the model's own, and its caches. `users` names the users' columns."""

    def __init__(self, model: Retriever, items: pa.Table | None, users: Sequence[str] = ()) -> None:
        self.model, self.is_own = model, items is None
        self.catalog: Catalog
        if items is None:
            self.catalog = model.own_catalog
        elif isinstance(model, RowRetriever):
            self.catalog = model.catalog(items, users)
        else:
            self.catalog = model.catalog(items)
        self._values: dict[str, Histories] = {}
        self._encoded: WeakKeyDictionary[RowRetriever, dict[tuple[str, ...], PairCatalog]]
        self._encoded = WeakKeyDictionary()

    def places(self, items: pa.Table) -> np.ndarray:
        """Each item's place in the catalog, or -1."""
        ids, places = self._ids
        if places is None:
            return ids.numbers(items)
        log = self.model.log
        return places[ids.numbers_beside(items, log.items if log else None)]

    @cached_property
    def described(self) -> pa.Table:
        """The items' own columns, and any others that the model keeps of them."""
        items, log = self.catalog.items, self.model.log
        names = ColumnNames(items.column_names)
        if log is not None and self.is_own:
            return log.items.table
        if log is not None and all(map(names.find, log.items.names)):
            numbers = log.items.numbers(items)
            for name in (each for each in log.items.table.column_names if not names.find(each)):
                kept = log.items.table[name].take(pa.array(numbers, mask=numbers < 0))
                items = items.append_column(name, kept)
        return items.combine_chunks()

    def encoded_for(self, ranker: RowRetriever, columns: tuple[str, ...]) -> PairCatalog:
        """The ranker's catalog of these items, whose `columns` are encoded once."""
        known = self._encoded.setdefault(ranker, {})
        if columns not in known:
            known[columns] = ranker.pairs_with(self.described.select(columns))
        return known[columns]

    def values(self, column: str) -> Histories:
        """Each item's distinct values, as numbers. Text is a list if the model reads it as one."""
        if column not in self._values:
            features = self.model.stored.metadata.features
            own = (
                getattr(f, "category", f) for f in features if f.column.lower() == column.lower()
            )
            as_lists = (each for each in own if isinstance(each, Ids) and each.pooled)
            ids = next(as_lists, Ids(column, quotes=True))
            values = self.described[column]
            # A piece at a time, since a request may name a column of long texts.
            step = max(1, len(values) * _BYTES_AT_A_TIME // max(values.nbytes, _BYTES_AT_A_TIME))
            starts = range(0, max(len(values), 1), step)
            with reading(column, values, "values or lists of them"):
                pieces = [self._keys(values.slice(start, step), ids) for start in starts]
            keys, lengths = map(np.concatenate, zip(*pieces, strict=True))
            numbers = np.where(keys == 0, -1, first_rows_of(keys)[1])
            rows = np.repeat(np.arange(len(lengths)), lengths)
            rows, numbers = np.unique(np.stack([rows, numbers]), axis=1)
            self._values[column] = Histories.of(rows, numbers, len(lengths))
        return self._values[column]

    def _keys(self, values: pa.ChunkedArray, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """A fingerprint of each value in the lists, or 0 for NULL, and the lists' lengths."""
        items, lengths, _ = weighted_items(values, ids)
        table = pa.table({ids.column: items})
        return fingerprints(table, [ids.column], self.model.id_rule), lengths

    def likeness(self, places: np.ndarray) -> np.ndarray:
        """(places, items) from 0 to 1, which is what the item most like each one has."""
        places, copies = np.unique(places, return_inverse=True)
        if self.catalog.tells_similar:
            scores = self.catalog.similar(self.described.take(places))
        else:
            scores = (self._shared_values[places] @ self._shared_values.T).toarray()
        scores[np.arange(len(places)), places] = 0
        scores = np.maximum(scores, 0)
        return (scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-9))[copies]

    @cached_property
    def _shared_values(self) -> Any:
        """For a model that cannot tell: items are alike by their text and list columns."""
        from scipy import sparse

        from sqlrec_runtime.features.attributes import unit_rows

        kinds = {name: plain(self.described[name][:0]).type for name in self.described.column_names}
        found = [
            self.values(name) for name, kind in kinds.items() if is_text(kind) or is_list(kind)
        ]
        blocks = [each.matrix(each.items.max(initial=0) + 1) for each in found]
        blocks = [each[:, np.flatnonzero(each.sum(axis=0) > 1)] for each in blocks]
        if len(self.described) > 1 and not any(each.shape[1] for each in blocks):
            raise RequestError(
                f"{self.model.stored} cannot tell which items are alike, as recommend.diversity "
                "needs. Select a text or list column, such as a genre, in FROM (items)."
            )
        return unit_rows(
            sparse.hstack([*blocks, sparse.csr_array((len(self.described), 1))], "csr")
        )

    @cached_property
    def _ids(self) -> tuple[IdTable, np.ndarray | None]:
        if self.is_own and self.model.log is not None:
            return self.model.log.items, None
        assert self.model.columns is not None
        ids, numbers = IdTable.of(
            self.catalog.items, self.model.columns.item, id_rule=self.model.id_rule
        )
        places = np.full(len(ids) + 1, -1)
        places[numbers] = np.arange(len(numbers))
        places[-1] = -1
        return ids, places
