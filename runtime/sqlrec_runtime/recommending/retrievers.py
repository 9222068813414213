"""A loaded model as a source of lists: one that reads histories, or one that scores rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.recommending.catalogs import Catalog, HistoryCatalog, Users
from sqlrec_runtime.recommending.event_model import EventModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.pairs import PairCatalog
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.lists.checks import event_columns, no_vectors
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.store import StoredModel

_PRIOR_EVENTS = 3  # How many events a new user's vector must outweigh


class Retriever(ABC):
    reads_histories = False  # Whether it can tell users apart only by their events

    def __init__(self, stored: StoredModel, log: EventLog | None) -> None:
        """`log` is that of a copy that was fitted on other events."""
        self.stored, self.columns = stored, event_columns(stored.metadata)
        self.log = log or EventLog.load(stored)
        self.id_rule = self.columns.id_rule if self.columns else ID_RULE

    @cached_property
    def own_catalog(self) -> Catalog:
        return self.catalog(None)

    @abstractmethod
    def catalog(self, items: pa.Table | None) -> Catalog:
        """A catalog of these items, or of the model's own."""

    @abstractmethod
    def vectors(self, rows: Users | pa.Table) -> np.ndarray:
        """The vectors of these users or items. NaN for one that has none."""

    def completed(self, rows: pa.Table, side: str) -> pa.Table:
        """These users or items, with any columns added that the model reads and they lack."""
        return rows


class HistoryRetriever(Retriever):
    log: EventLog

    def __init__(
        self, stored: StoredModel, ranking: EventModel, log: EventLog | None = None
    ) -> None:
        super().__init__(stored, log)
        self.ranking, self.reads_histories = ranking, ranking.is_personal
        ids = [*self.log.columns.user, *self.log.columns.item]
        self.attributes = [each for each in stored.metadata.features if each.column not in ids]

    def catalog(self, items: pa.Table | None) -> Catalog:
        return HistoryCatalog(self.ranking, self.log, self.attributes, items)

    def vectors(self, rows: Users | pa.Table) -> np.ndarray:
        if (embedder := self.ranking.embedder) is None:
            raise no_vectors(self.stored.metadata)
        if isinstance(rows, Users):
            liked = rows.histories.liked()
            return np.where(liked.lengths[:, None] > 0, embedder.user_vectors(liked), np.nan)
        numbers = self.log.items.numbers(rows)
        return np.where(numbers[:, None] >= 0, embedder.item_vectors[numbers], np.nan)


class RowRetriever(Retriever):
    """Two towers, or a ranker, which scores every pair."""

    def __init__(
        self,
        stored: StoredModel,
        scorer: Scorer,
        label: str | None = None,
        log: EventLog | None = None,
    ) -> None:
        super().__init__(stored, log)
        self.scorer, self._label, self._background = scorer, label, load_background(stored)
        if self.log is None:  # Then only the encoder has stored its rule for equal ids.
            self.id_rule = scorer.encoder.id_rule
            if self.columns is not None:
                self.columns = self.columns.model_copy(update={"id_rule": self.id_rule})

    def catalog(self, items: pa.Table | None, users: Sequence[str] = ()) -> PairCatalog:
        """`users` are columns that the users bring, wherever the training had them."""
        if items is None:
            assert self.log is not None
            items = self.log.items.table.select(self.log.columns.listed)
            described = self.log.items.table
        else:
            described = self.completed(items, "item", users)
        return PairCatalog(
            self.scorer, self._background, items, described, self._label, self._folded_in
        )

    def ordering_by(self, label: str | None) -> "RowRetriever":
        """The same ranker, by another of its labels."""
        other = copy(self)
        other._label = label
        return other

    def pairs_with(self, items: pa.Table) -> PairCatalog:
        """A ranker's catalog, which takes these columns from the items and all others from elsewhere."""
        return PairCatalog(self.scorer, self._background, items, items, self._label)

    def vectors(self, rows: Users | pa.Table) -> np.ndarray:
        if isinstance(rows, Users):
            return self._towers.vectors(rows.rows, "user")
        return self._towers.vectors(self.completed(rows, "item"), "item")

    def completed(self, rows: pa.Table, side: str, elsewhere: Sequence[str] = ()) -> pa.Table:
        names = ColumnNames([*rows.column_names, *elsewhere])
        missing = [
            n for n in side_columns(self.stored.metadata.features, side) if not names.find(n)
        ]
        if not missing or self.columns is None:
            return rows
        ids = None if self.log is None else self.log.users if side == "user" else self.log.items
        if ids is not None and all(map(ColumnNames(rows.column_names).find, ids.names)):
            numbers = ids.numbers(rows)
            found = ids.table.take(pa.array(numbers, mask=numbers < 0))
        else:
            found = self._background.take(pa.nulls(len(rows), pa.int32()))
        for name in missing:
            rows = rows.append_column(name, found[name])
        return rows

    @cached_property
    def _towers(self) -> PairCatalog:
        columns = side_columns(self.stored.metadata.features, "item")
        return self.catalog(self._background.select(columns)[:0])

    def _folded_in(self, users: Users, vectors: np.ndarray) -> np.ndarray:
        """A given history moves the vector of an unknown user, by one Newton step on its likelihood."""
        chosen = np.flatnonzero(users.is_given)
        if not len(chosen):
            return vectors
        items, start, mean, spread, axes = self._around_nobody
        events = users.histories.take(chosen).liked().strengths(len(items))
        counts = events.sum(axis=1)[:, None]
        slope = (events @ items - counts * mean) @ axes
        curvature = counts * spread + (_PRIOR_EVENTS + counts) * spread.mean()
        vectors[chosen] = start + slope / np.maximum(curvature, 1e-12) @ axes.T
        return vectors

    @cached_property
    def _around_nobody(self) -> tuple[np.ndarray, ...]:
        """The items' vectors, an unknown user's, and the mean and covariance of what they would pick."""
        items = self.own_catalog.item_vectors  # type: ignore[attr-defined]
        columns = side_columns(self.stored.metadata.features, "user")
        nobody = self._background.select(columns).take(pa.nulls(1, pa.int32()))
        start = self.catalog(self._towers.items).vectors(nobody, "user")[0]
        scores = items @ start
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        centred = items - (mean := chances @ items)
        return items, start, mean, *np.linalg.eigh(centred.T * chances @ centred)
