"""The interface of a model that learns from events, such as ItemKNN, ALS or Recommender.

An event is a user's interaction with an item, and a history is one user's events. Such a model
scores items for any history and stores nothing for a user, so a guest with some events is served as
a known user is. Items have the model's own numbers here, which are their positions in its log
(the EventLog that it was fitted on). *Signals* are input features counted from that log.

A new model subclasses `EventModel` or `VectorModel`. It needs only their abstract methods: the
others are shortcuts and extras.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.indexing import Indexing
from sqlrec_runtime.recommending.items import ItemIndex, with_zero_rows
from sqlrec_runtime.recommending.lookalikes import NewItems
from sqlrec_runtime.recommending.sources import FEW_ITEMS, Source
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.recommending.vector_index import Searchable, VectorIndex
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Feature
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals
    from sqlrec_runtime.recommending.signals.signals import Signals

_SPARSE_PARTS = ("data", "indices", "indptr", "shape")  # The files of a sparse matrix
_TRIED_CAUSES = 50  # A cause is looked for among this many of a history's latest items.


@dataclass(frozen=True)
class FitContext:
    """What a fit may use beside its events."""

    seed: int = 0
    attributes: tuple[Feature, ...] = ()  # The items' columns
    held_out: HeldOut | None = None  # Events to tune by, or to stop early by
    earlier: "EventModel | None" = None  # The validated fit, when this one is on all events
    refits: bool = False  # Whether a fit on all events will follow this one
    is_a_copy: bool = False  # Whether this repeats `earlier` on fewer events, only for its lists
    is_a_refresh: bool = False  # Whether `earlier` is a stored version, whose items may differ
    keeps_events: bool = True  # Whether the model may store anything about a user
    seconds: float = math.inf  # The time that the whole training may take
    deadline: float = math.inf  # By time.monotonic
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    trials: Trials = field(default_factory=Trials)  # For a model that tunes itself

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Needs(NamedTuple):
    """An estimate of one fit's memory and time. The seconds are those of two slow cores."""

    bytes: float
    seconds: float


class ScoresHistories(ABC):
    """Anything that scores items for histories. The histories that it gets hold only liked events."""

    @property
    def is_personal(self) -> bool:
        """Whether the scores depend on the history."""
        return True

    @property
    def is_by_attributes(self) -> bool:
        """Whether it relates items by their columns, rather than by events."""
        return False

    @property
    def scores_guests(self) -> bool:
        """Whether `scores` is of use for an empty history."""
        return not self.is_personal

    @property
    def guest_scores(self) -> np.ndarray | None:
        """The scores for an empty history. None means each item's share of the users."""
        return None

    @property
    def is_last(self) -> np.ndarray | None:
        """A mask of any items that must come after all others.

        `searchable` and `reached_by` do not apply it, so their callers must.
        """
        return None

    @property
    def searchable(self) -> Searchable | None:
        """The index in which the best items can be searched for, if the model has one."""
        return None

    def with_trends(self, trends: "ItemSignals") -> "ScoresHistories":
        """Returns the model with newer statistics of what sells, if it reads any."""
        return self

    def custom_source(self, items: ItemIndex, new_items: NewItems | None) -> Source | None:
        """Returns a source of candidates of the model's own, or None to use the usual HistorySource."""
        return None

    @abstractmethod
    def scores(self, histories: Histories) -> np.ndarray:
        """Returns a float32 array of (histories, items), which the caller may overwrite."""

    def scores_of(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        """Returns the columns of `scores` for these items. A subclass may find them with less work."""
        return self.scores(histories).take(items, axis=1)

    def causes(self, histories: Histories, pairs: Candidates) -> np.ndarray:
        """Returns, for each pair, the item of the history that adds most to its score, or NO_ITEM."""
        because = np.full(len(pairs.items), NO_ITEM)
        if not self.is_personal:
            return because
        for user in np.flatnonzero((pairs.lengths > 0) & (histories.lengths > 0)):
            give_way()
            listed = slice(pairs.starts[user], pairs.starts[user + 1])
            items, amounts = self.contributions(
                histories.take(np.array([user])), pairs.items[listed]
            )
            because[listed] = np.where(
                amounts.max(axis=0) > 0, items[amounts.argmax(axis=0)], NO_ITEM
            )
        return because

    def contributions(self, history: Histories, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns some items of one history, and what each adds to the scores of `items`.

        The amounts are (history's items, `items`). By default, the history is scored again without
        each of its latest items in turn.
        """
        latest_first = history.items[::-1]
        _, latest_positions = np.unique(latest_first, return_index=True)
        tried = latest_first[np.sort(latest_positions)[:_TRIED_CAUSES]]
        # Copy 0 is the whole history, and each further copy lacks one of the tried items.
        copies = history.take(np.zeros(len(tried) + 1, np.intp))
        copies = copies.filter(copies.items != np.append(NO_ITEM, tried)[copies.rows])
        scores = self.scores_of(copies, items)
        return tried, scores[0] - scores[1:]

    def reached_by(self, history: Histories) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the sorted items to which one history gives a score, and those scores.

        All other items score 0. None means that this is no quicker than to score every item.
        """
        return None


class EventModel(ScoresHistories):
    """A model that can be fitted on a log, saved and loaded.

    Unless it overrides `save` and `load`, a subclass must be a dataclass of arrays, sparse matrices
    and numbers, and each field is saved as a file of its name. Scoring must change nothing, so that
    threads may share the model.
    """

    @classmethod
    @abstractmethod
    def needs(cls, log: EventLog, options: Any) -> Needs:
        """Estimates the memory and the time of a fit on this log."""

    @classmethod
    @abstractmethod
    def fit(cls, log: EventLog, options: Any, context: FitContext) -> Self:
        """Returns a model that is trained on the log. `options` are the model's own options."""

    @abstractmethod
    def with_more_items(self, is_known: np.ndarray) -> Self:
        """Returns the same model for more items, among which `is_known` marks its own.

        The others score 0.
        """

    def similar(self, items: np.ndarray) -> np.ndarray:
        """Returns how alike each of `items` is to every item.

        By default, that is the scores of a history which holds the item alone.
        """
        return self.scores(Histories.of(np.arange(len(items)), items, len(items)))

    def similar_near(self, item: int, count: int) -> np.ndarray | None:
        """Returns some sorted items that include the `count` most like `item`, of those above 0.

        None means that only `similar` can find them.
        """
        return None

    def similar_at(self, item: int, others: np.ndarray) -> np.ndarray:
        """Returns how alike `item` is to each of `others`.

        A subclass may need less work than `similar`.
        """
        return self.similar(np.array([item]))[0, others]

    def indexed(self, indexing: Indexing) -> Self:
        """Returns the model as it is saved, with an index of any vectors that it has."""
        return self

    @property
    def index_recall(self) -> float | None:
        """The share of the exact top 10 that the model's index finds, if it has an index."""
        return None

    @property
    def embedder(self) -> "VectorModel | None":
        """The model whose vectors TO EMBED gives, if there is one."""
        return None

    @property
    def signals(self) -> "Signals | None":
        """The statistics that the model has counted from its log, if it keeps any."""
        return None

    @property
    def importance(self) -> dict[str, float] | None:
        """Each signal's share in deciding the order, for TO EXPLAIN, if the model has signals."""
        return None

    @property
    def steps(self) -> int:
        """The gradient steps that the fit took, for a model that takes any."""
        return 0

    def save(self, upload: Upload, folder: str) -> None:
        """Adds the model's stored fields to the upload, as .npy files under `folder`."""
        for stored_field in _stored_fields(self):
            value = getattr(self, stored_field.name)
            file = f"{folder}/{stored_field.name}"
            if hasattr(value, "indptr"):
                for part in _SPARSE_PARTS:
                    add_array(upload, f"{file}.{part}.npy", getattr(value, part))
            else:
                add_array(upload, f"{file}.npy", value)

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> Self:
        """Reads the model from the files that `save` wrote under `folder`."""
        values: dict[str, Any] = {}
        for stored_field in _stored_fields(cls):
            file = f"{folder}/{stored_field.name}"
            if f"{file}.indptr.npy" in stored.manifest.files:
                from scipy import sparse

                *parts, shape = (map_array(stored, f"{file}.{part}.npy") for part in _SPARSE_PARTS)
                values[stored_field.name] = sparse.csr_array(tuple(parts), tuple(shape))
            else:
                array = map_array(stored, f"{file}.npy")
                values[stored_field.name] = array if array.ndim else array.item()
        return cls(**values)


def _stored_fields(model: Any) -> list[Field[Any]]:
    """Returns the fields that are saved as arrays. A VectorModel's index saves itself."""
    return [each for each in fields(model) if each.name != "index"]


@dataclass(frozen=True)
class VectorModel(EventModel):
    """A model whose score is the dot product of a user's vector and an item's."""

    item_vectors: np.ndarray  # (items, dim)
    index: VectorIndex | None = field(default=None, kw_only=True)

    @abstractmethod
    def user_vectors(self, histories: Histories) -> np.ndarray:
        """Returns an array of (histories, dim)."""

    def scores(self, histories: Histories) -> np.ndarray:
        return self.user_vectors(histories) @ self.item_vectors.T

    def scores_of(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        if len(items) > FEW_ITEMS:  # Their vectors would take longer to gather than to multiply.
            return super().scores_of(histories, items)
        return self.user_vectors(histories) @ self.item_vectors[items].T

    def similar(self, items: np.ndarray) -> np.ndarray:
        """Returns the cosine between the vector of each of `items` and that of every item."""
        return cosines(self.item_vectors[items], self.item_vectors)

    def similar_near(self, item: int, count: int) -> np.ndarray | None:
        if self.index is None or not self.index.cosine_patience:
            return None
        nothing = np.zeros(0, np.int32)
        nearest = self.index.nearest(self.item_vectors[item], count, nothing, by_cosine=True)
        return np.sort(nearest.items)

    def similar_at(self, item: int, others: np.ndarray) -> np.ndarray:
        return cosines(self.item_vectors[item, None], self.item_vectors[others])[0]

    @property
    def embedder(self) -> "VectorModel":
        return self

    @property
    def searchable(self) -> Searchable | None:
        return None if self.index is None else Searchable(self.index, self.user_vectors)

    @property
    def index_recall(self) -> float | None:
        return None if self.index is None else self.index.recall

    def with_more_items(self, is_known: np.ndarray) -> Self:
        """Returns the same model for more items, but without its index. The new items score 0."""
        return replace(self, item_vectors=with_zero_rows(self.item_vectors, is_known), index=None)

    def indexed(
        self, indexing: Indexing, read: Callable[[Histories], Histories] = lambda events: events
    ) -> Self:
        """Adds an index. `read` changes a history as it will be changed before the model gets it."""

        def vectors_of(users: np.ndarray) -> np.ndarray:
            return self.user_vectors(read(indexing.log.histories.take(users).liked()))

        index = indexing.index_of(type(self).__name__, self.item_vectors, vectors_of)
        return replace(self, index=index)

    def save(self, upload: Upload, folder: str) -> None:
        super().save(upload, folder)
        if self.index is not None:
            self.index.save(upload, f"{folder}/index")

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> Self:
        model = super().load(stored, folder)
        if not stored.files(f"{folder}/index/"):
            return model
        return replace(model, index=VectorIndex.load(stored, f"{folder}/index", model.item_vectors))


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the cosine of each row of `first` with each row of `second`."""

    def lengths(vectors: np.ndarray) -> np.ndarray:
        return np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)

    return (first / lengths(first)[:, None]) @ second.T / lengths(second)
