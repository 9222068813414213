"""ListModel: a loaded model as the making of lists sees it.

Given the items that may be listed, it indexes them and provides the sources of candidates that a
pipeline asks. There are two kinds. A `HistoryModel` scores items from a user's events, as ItemKNN
does. A `RowModel` was trained on rows with columns: either two towers, which give vectors for users
and for items, or a ranker, which scores each pair.

A *log* is the EventLog that a model stores: its users, its items and perhaps their events.
*Signals* are input features counted from a log. A *side* is "user" or "item".
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, RequestError, count_of
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.recommending.event_model import EventModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.history_source import source_of
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.likeness import Likeness
from sqlrec_runtime.recommending.lookalikes import Lookalikes, NewItems
from sqlrec_runtime.recommending.pairs import PairScorer
from sqlrec_runtime.recommending.placed_index import PlacedIndex
from sqlrec_runtime.recommending.row_sources import (
    BestRowSource,
    FoldIn,
    RankerSource,
    SimilarTowerSource,
    TowerSource,
)
from sqlrec_runtime.recommending.similar_source import SimilarSource
from sqlrec_runtime.recommending.sources import DenseSource, Source
from sqlrec_runtime.recommending.vector_index import VectorIndex
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import SIGNAL_PREFIX
from sqlrec_runtime.spec.models.list_checks import event_columns, no_vectors_error
from sqlrec_runtime.spec.options.verbs import Repeat
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import map_array
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.signals import Signals

# The folder in which FORGET stores a log's signals before it changes the log
KEPT_SIGNALS = "events/signals"
TOWER_INDEX = "index"  # The folder of two towers' index, with their items' vectors

# Two vectors are the same if they differ by less than this share of the longest.
_SAME_VECTOR = 1e-5


@dataclass
class Sources:
    """A model's sources for one index of items. Pipelines with different rules share them."""

    items: ItemIndex
    for_users: Source
    for_items: DenseSource | None  # Finds similar items for SIMILAR, if the model can
    likeness: Likeness
    new_items: NewItems | None  # The items that the model does not know, if there are any
    _rankers: "WeakKeyDictionary[RowModel, dict[tuple[str, ...], PairScorer]]" = field(
        default_factory=WeakKeyDictionary
    )

    def chosen(self, similar: bool) -> Source:
        """Returns the source of similar items, or else that of users' lists."""
        if not similar:
            return self.for_users
        if self.for_items is None:
            raise Error(
                "Similar items cannot be found here, because a column of the items is one that the "
                "model reads FOR user. Leave it out of the items, or give it one side in training."
            )
        return self.for_items

    def scorer_of(self, ranker: "RowModel", columns: tuple[str, ...]) -> PairScorer:
        """Returns the ranker's scorer for these items, whose `columns` are encoded only once."""
        scorers = self._rankers.setdefault(ranker, {})
        if columns not in scorers:
            scorers[columns] = ranker.pair_scorer(self.items.described.select(columns))
        return scorers[columns]


class ListModel(ABC):
    """What both kinds of model share.

    `log` has the model's users and items, and perhaps their events.
    """

    # For messages: what a user gets whose events the model does not know
    strangers_get = "popular items"

    def __init__(self, stored: StoredModel, log: EventLog | None) -> None:
        """`log` replaces the stored log, for a copy of the model that was fitted on other events."""
        self.stored = stored
        self.columns = event_columns(stored.metadata)
        self.log = log or EventLog.load(stored)
        self._has_stored_log = log is None
        self.id_rule = self.columns.id_rule if self.columns else ID_RULE

    @property
    def needs_history(self) -> bool:
        """Whether it can tell users apart only by their events."""
        return False

    @property
    def follows_trends(self) -> bool:
        """Whether its lists read statistics of what sells, which live events can update."""
        return False

    @cached_property
    def own_sources(self) -> Sources:
        """The sources for the items of the model's own log."""
        assert self.log is not None
        return self._sources(ItemIndex.of_log(self.log), ())

    @cached_property
    def lookalikes(self) -> Lookalikes | None:
        """The finder of known items that resemble a new one, or None if the model has no log."""
        return None if self.log is None else Lookalikes(self.log, self.stored.metadata.features)

    @cached_property
    def signals(self) -> "Signals":
        """The statistics of the model's log, for a ranker that was trained with train.signals.

        Raises a RequestError if the model keeps no events.
        """
        from sqlrec_runtime.recommending.signals.signals import Signals  # It imports Numba.

        if self._has_stored_log and self.stored.files(f"{KEPT_SIGNALS}/"):
            return Signals.load(self.stored, KEPT_SIGNALS)
        if self.log is None or not self.log.keeps_events:
            raise RequestError(
                f"{self.stored} keeps no events, from which the signals of train.signals are "
                "counted. Before THEN and in train.negatives_from, name a model that keeps its events."
            )
        return Signals.of(self.log)

    def sources(self, items: pa.Table | None, user_columns: Sequence[str] = ()) -> Sources:
        """Returns the sources for the rows of FROM (items), or for the model's own items if that is None.

        `user_columns` will come with the users, even if the training had them on the items' side.
        """
        if items is None:
            return self.own_sources
        return self._sources(self._index(items), user_columns)

    def check_items(self, items: ItemIndex) -> None:
        """Raises an error if the model knows none of the items, and cannot compare them by attributes."""
        if self.lookalikes is None or items.numbers is None or not len(items):
            return
        if (items.numbers < 0).all() and not self._can_place(items.rows):
            raise Error(
                f"The model knows none of the {count_of(len(items), 'item')} to list, and has "
                "no attributes to compare them by, so it cannot order them. Check their ids."
            )

    def check_without_events(self, repeat: Repeat, has_except: bool = False) -> None:
        """Refuses a list that needs the users' events, where none are kept and none are given."""
        # EXCEPT can name a user's own items, but tells the model nothing of their taste.
        needs_own = repeat == "only" or (repeat is False and not has_except)
        if self.log is not None and (self.needs_history or needs_own):
            raise RequestError(
                f"{self.stored} keeps no events of its users. Supply them: add GIVEN (SELECT …) "
                "to the statement, or in Python history=[…]."
            )

    def completed(self, rows: pa.Table, side: str, elsewhere: Sequence[str] = ()) -> pa.Table:
        """Adds the columns of `side` ("user" or "item") that the model reads and these rows lack.

        The columns of `elsewhere` come from another table, and are not added.
        """
        return rows

    @abstractmethod
    def vectors(self, rows: pa.Table, side: str) -> np.ndarray:
        """Returns the vector of each row's user or item, or NaN for one that has none."""

    @abstractmethod
    def _index(self, items: pa.Table) -> ItemIndex:
        """Returns the index of the items that lists are made from, given their rows."""

    @abstractmethod
    def _sources(self, items: ItemIndex, user_columns: Sequence[str]) -> Sources:
        """Returns the sources of candidates among these items, for users and for similar items."""

    def _can_place(self, items: pa.Table) -> bool:
        """Whether the model can score unknown items by the columns of these rows."""
        return self.lookalikes is not None and self.lookalikes.can_place(items)

    def _new_items(self, items: ItemIndex) -> NewItems | None:
        """Returns what handles the items that the model's log lacks, or None if there are none.

        It is also None if the model has no log, or if the items have no numbers in it.
        """
        if self.lookalikes is None or items.numbers is None or (items.numbers >= 0).all():
            return None
        return NewItems(self.lookalikes, items)


class HistoryModel(ListModel):
    """A model of events. It holds nothing for a user, so given events are served as stored ones are."""

    log: EventLog
    lookalikes: Lookalikes

    def __init__(self, stored: StoredModel, model: EventModel, log: EventLog | None = None) -> None:
        super().__init__(stored, log)
        self.model = model

    @property
    def needs_history(self) -> bool:
        return self.model.is_personal

    @property
    def follows_trends(self) -> bool:
        return self.model.signals is not None

    @cached_property
    def signals(self) -> "Signals":
        return self.model.signals or super().signals

    def vectors(self, rows: pa.Table, side: str) -> np.ndarray:
        """Returns the vector of each row's user or item, or NaN for one that has none.

        Raises an Error if the model has no vectors at all.
        """
        embedder = self.model.embedder
        if embedder is None:
            raise no_vectors_error(self.stored.metadata)
        if side == "item":
            numbers = self.log.items.numbers(rows)
            return np.where(numbers[:, None] >= 0, embedder.item_vectors[numbers], np.nan)
        if not self.log.keeps_events:
            # With repeat=True, this raises only for a model whose scores need the history.
            self.check_without_events(repeat=True)
        liked = self.log.histories.take(self.log.users.numbers(rows)).liked()
        return np.where(liked.lengths[:, None] > 0, embedder.user_vectors(liked), np.nan)

    def _index(self, items: pa.Table) -> ItemIndex:
        return ItemIndex.of_rows(items, self.columns, self.log, in_model_order=True)

    def _sources(self, items: ItemIndex, user_columns: Sequence[str]) -> Sources:
        new_items = self._new_items(items)
        for_users = source_of(self.model, self.log, items, new_items)
        for_items = SimilarSource(self.model, self.log, items, new_items, self.lookalikes)
        similar = for_items if self.model.is_personal else None
        likeness = Likeness(items, similar, self.stored.metadata)
        return Sources(items, for_users, for_items, likeness, new_items)


class RowModel(ListModel):
    """Two towers, or a ranker. If a ranker has several labels, `label` is the one that it orders by."""

    strangers_get = "the list of a new user"

    def __init__(
        self,
        stored: StoredModel,
        scorer: Scorer,
        label: str | None = None,
        log: EventLog | None = None,
    ) -> None:
        super().__init__(stored, log)
        self.scorer = scorer
        self._label = label
        self._background = load_background(stored)  # Some training rows, which have every column
        if self.log is None:  # Then only the encoder has stored its rule for equal ids.
            self.id_rule = scorer.encoder.id_rule
            if self.columns is not None:
                self.columns = self.columns.model_copy(update={"id_rule": self.id_rule})

    @cached_property
    def reads_signals(self) -> bool:
        return any(name.startswith(SIGNAL_PREFIX) for name in self.stored.metadata.columns)

    def ordering_by(self, label: str | None) -> "RowModel":
        """Returns a copy of the ranker that orders by another of its labels."""
        ranker = copy(self)
        ranker._label = label
        return ranker

    def pair_scorer(self, items: pa.Table) -> PairScorer:
        """Returns a scorer that takes the columns of `items` from them, and all others from the users."""
        return PairScorer(self.scorer, self._background, items, self._label)

    def vectors(self, rows: pa.Table, side: str) -> np.ndarray:
        return self._towers.vectors(self.completed(rows, side), side)

    def completed(self, rows: pa.Table, side: str, elsewhere: Sequence[str] = ()) -> pa.Table:
        names = ColumnNames([*rows.column_names, *elsewhere])
        needed = side_columns(self.stored.metadata.features, side)
        missing = [name for name in needed if not names.find(name)]
        if not missing or self.columns is None:
            return rows
        ids = None
        if self.log is not None:
            ids = self.log.users if side == "user" else self.log.items
        if ids is not None and all(map(ColumnNames(rows.column_names).find, ids.names)):
            numbers = ids.numbers(rows)
            stored = ids.table.take(pa.array(numbers, mask=numbers < 0))
        else:
            # Without ids to look up, the columns are NULLs of the right types.
            stored = self._background.take(pa.nulls(len(rows), pa.int32()))
        for name in missing:
            rows = rows.append_column(name, stored[name])
        return rows

    def _can_place(self, items: pa.Table) -> bool:
        """A tower reads every column of its side, also those that are part of the id."""
        columns = side_columns(self.stored.metadata.features, "item")
        # With a second column, the tower can tell new items apart by more than an unknown id.
        return len(columns) > 1 or super()._can_place(items)

    def _index(self, items: pa.Table) -> ItemIndex:
        names = ColumnNames(items.column_names)
        has_ids = self.columns is not None and all(map(names.find, self.columns.item))
        ids = self.columns if has_ids else None
        return ItemIndex.of_rows(items, ids, self.log, in_model_order=False)

    def _sources(self, items: ItemIndex, user_columns: Sequence[str]) -> Sources:
        rows = self.completed(items.rows, "item", user_columns)
        pairs = self.pair_scorer(rows[: len(items)])
        index = self._placed_index(items, pairs)
        for_users = self._source_of(pairs, index)
        if items.rows_differ_in(self.stored.metadata.columns):
            row_pairs = self.pair_scorer(rows)
            for_users = BestRowSource(row_pairs, self._source_of(row_pairs), items.rows_of_items)
        if not pairs.has_item_vectors:
            likeness = Likeness(items, similar=None, model=self.stored.metadata)
            return Sources(items, for_users, for_items=None, likeness=likeness, new_items=None)
        for_items = SimilarTowerSource(pairs, index)
        likeness = Likeness(items, for_items, self.stored.metadata)
        return Sources(items, for_users, for_items, likeness, self._new_items(items))

    def _source_of(self, pairs: PairScorer, index: PlacedIndex | None = None) -> DenseSource:
        if pairs.has_item_vectors:
            return TowerSource(pairs, lambda: self._fold_in, index)
        return RankerSource(pairs)

    def _placed_index(self, items: ItemIndex, pairs: PairScorer) -> PlacedIndex | None:
        """Returns the stored vector index for these items, or None if it does not suit them.

        An item whose columns now give it another vector is taken out of the index, and scored
        apart.
        """
        index = self._vector_index
        if index is None or not pairs.has_item_vectors or not items.has_ids:
            return None
        if items.numbers is None:
            pairs.item_vectors = index.vectors  # These are mapped, so workers share them.
            return PlacedIndex(
                index,
                numbers=None,
                other_places=np.zeros(0, np.intp),
                other_vectors=index.vectors[:0],
            )
        if not PlacedIndex.suits(index, items.numbers):
            return None
        changes = np.abs(pairs.item_vectors - index.vectors[items.numbers]).max(axis=1)
        numbers = np.where(changes <= _SAME_VECTOR * index.lengths.max(), items.numbers, -1)
        unindexed = np.flatnonzero(numbers < 0)
        if not PlacedIndex.suits(index, numbers):
            return None
        return PlacedIndex(index, numbers, unindexed, pairs.item_vectors[unindexed])

    @cached_property
    def _vector_index(self) -> VectorIndex | None:
        if not (self._has_stored_log and self.stored.files(f"{TOWER_INDEX}/")):
            return None
        vectors = map_array(self.stored, f"{TOWER_INDEX}/vectors.npy")
        return VectorIndex.load(self.stored, TOWER_INDEX, vectors)

    @cached_property
    def _towers(self) -> PairScorer:
        """A scorer without items, which only computes vectors."""
        return self.pair_scorer(self._background.select([])[:0])

    @cached_property
    def _fold_in(self) -> FoldIn:
        assert self.log is not None
        pairs = self.pair_scorer(self.log.items.table)
        if self._vector_index is not None:
            pairs.item_vectors = self._vector_index.vectors
        return FoldIn.of(pairs, self._background)
