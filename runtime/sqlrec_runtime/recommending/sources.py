"""Source: the interface by which a pipeline asks any model for candidates, and the Queries that it takes.

A source names items by their *places* in an ItemIndex, the table of the items that may be listed. A
user's events name them by the model's own *numbers*.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.pacing import is_paced
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates, is_among
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.top_k import top_k, top_k_of_row

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals

# With at least this many items, a list is quicker to find without scoring them all.
LARGE_CATALOGUE = 50_000
FEW_ITEMS = 4096  # Up to this many items are quick to score one by one.

_BLOCK_SCORES = 2**21  # About how many scores (queries times items) one batch has
_PACED_BLOCK_SCORES = 2**19  # The same in a server, where a long request must often give way


@dataclass(frozen=True)
class Queries:
    """A batch of askers of lists: users, or the items for which similar ones are sought."""

    rows: pa.Table  # The columns that the source reads
    context: pa.Table  # The columns that the rules and a ranker read
    histories: Histories  # Each query's events, by the model's numbers
    is_given: np.ndarray  # For each query, whether its events came with the statement or request
    left_out: Histories  # The places that each list must not hold
    only: Histories | None = None  # If set, the only places that each list may hold
    # Items that the model does not know, and that similar known ones stand in for in `histories`
    new_items: pa.Table | None = None
    placed: Histories | None = None  # The events of `histories`, by their items' places

    @classmethod
    def without_events(cls, rows: pa.Table) -> "Queries":
        nothing = Histories.empty(len(rows))
        return cls(rows, rows, nothing, np.zeros(len(rows), bool), nothing)

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, chosen: np.ndarray) -> "Queries":
        """Returns the queries with these numbers, which must be sorted and distinct."""
        if len(chosen) == len(self):
            return self
        rows = self.rows.take(chosen)
        return Queries(
            rows,
            rows if self.context is self.rows else self.context.take(chosen),
            self.histories.take(chosen),
            self.is_given[chosen],
            self.left_out.take(chosen),
            None if self.only is None else self.only.take(chosen),
            self.new_items,
            None if self.placed is None else self.placed.take(chosen),
        )


class Allowed:
    """The places that a rule allows for every query.

    It is made once for a rule, so a source may use it as the key of a cache.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.places = np.flatnonzero(mask)

    @property
    def is_few(self) -> bool:
        """Whether these are quicker to score than to search for."""
        return len(self.places) <= min(FEW_ITEMS, len(self.mask) / 16)


class Causes(NamedTuple):
    """For each listed item, what in its user's history led to it."""

    because: np.ndarray  # The model's number of that item, or NO_ITEM
    is_similar: np.ndarray  # Whether it did so by attributes or text, rather than by events

    @classmethod
    def none(cls, count: int) -> "Causes":
        return cls(np.full(count, NO_ITEM), np.zeros(count, bool))

    def with_new_items(
        self, is_new: np.ndarray, lookalikes: np.ndarray, users: np.ndarray, histories: Histories
    ) -> "Causes":
        """Corrects the causes of the listed items that the model does not know.

        Such an item has the cause of its closest known lookalike. If the user has that lookalike,
        the lookalike itself is the cause.
        """
        is_had = is_new & is_among(pair_keys(users, lookalikes), histories.liked().pairs)
        return Causes(np.where(is_had, lookalikes, self.because), self.is_similar | is_new)


class Source(ABC):
    """Finds and scores the items of one ItemIndex."""

    is_thread_safe = False
    tells_rows_apart = False  # Whether the several rows of one item may differ in their scores

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """How many queries to ask at a time."""

    @abstractmethod
    def retrieve(self, queries: Queries, n: int, allowed: Allowed | None = None) -> Candidates:
        """Returns each query's best n items, best first, without those that the query leaves out."""

    @abstractmethod
    def score(self, queries: Queries, items: Candidates) -> np.ndarray:
        """Returns the score of each of these candidates, as `retrieve` would give it."""

    def row_scores(self, queries: Queries, rows: Candidates) -> np.ndarray:
        """Returns the scores of single rows of the index.

        `rows` comes with the scores of their items.
        """
        return rows.scores

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        """Returns what led to each listed place, for recommend.reasons."""
        return Causes.none(len(listed.items))

    def with_trends(self, trends: "ItemSignals") -> "Source":
        """Returns the same source with newer statistics of what sells, if it reads any."""
        return self

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Returns scores as users get them, such as probabilities for logits."""
        return scores.astype(np.float64)

    def take_tally(self) -> Tally:
        """Returns the queries' NULLs and unknown values since the last call, and resets the count."""
        return Tally()

    def report(self, tally: Tally) -> None:  # noqa: B027
        """Warns of anything amiss in the items, or in the queries of this tally."""


class DenseSource(Source):
    """A source that can score every item. It does so unless it has a shortcut."""

    @abstractmethod
    def every_score(self, queries: Queries) -> np.ndarray:
        """Returns an array of (queries, items), which the caller may overwrite."""

    def scores_of(self, queries: Queries, places: np.ndarray) -> np.ndarray:
        """Returns these columns of `every_score`. A subclass may find them with less work."""
        return self.every_score(queries).take(places, axis=1)

    def shortcut(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates | None:
        """Does what `retrieve` does without scoring every item, or returns None if it cannot.

        A list may come out too short, and is then made again from all scores.
        """
        return None

    def retrieve(self, queries: Queries, n: int, allowed: Allowed | None = None) -> Candidates:
        if allowed is not None and allowed.is_few:
            return self._best_of_few(queries, n, allowed.places)
        lists = self.shortcut(queries, n, allowed)
        if lists is None:
            return self._best_of_all(queries, n, allowed)
        if len(lists.items) == n * len(queries):
            return lists
        short = np.flatnonzero(lists.lengths < n)
        return lists.replacing(short, self._best_of_all(queries.take(short), n, allowed))

    def _best_of_few(self, queries: Queries, n: int, places: np.ndarray) -> Candidates:
        """Returns each query's best n items among `places`, scoring only those."""
        scores = self.scores_of(queries, places)
        pairs = pair_keys(np.arange(len(queries))[:, None], places)
        scores[is_among(pairs, queries.left_out.pairs)] = -np.inf
        best, columns = top_k(scores, n)
        return Candidates.of_padded(places[columns], best)

    def _best_of_all(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates:
        """Returns each query's best n allowed items, by scoring every item."""
        scores = self.every_score(queries)
        if allowed is not None:
            np.copyto(scores, -np.inf, where=~allowed.mask)
        if len(queries) == 1:  # A request, for which the steps of a batch would double the time
            row = scores[0]
            row.put(queries.left_out.items, -np.inf)
            items = top_k_of_row(row, n)
            return Candidates.of_one(items, row[items])
        scores[queries.left_out.rows, queries.left_out.items] = -np.inf
        best, items = top_k(scores, n)
        return Candidates.of_padded(items, best)

    def score(self, queries: Queries, items: Candidates) -> np.ndarray:
        if len(queries) == 1:
            return self.scores_of(queries, items.items)[0]
        return self.every_score(queries)[items.queries, items.items]


def batch_size_for(item_count: int) -> int:
    """Returns how many queries to put into a batch in which each gets a score for every item.

    Outside a server, that is from 32 to 4096.
    """
    if is_paced():
        return max(1, _PACED_BLOCK_SCORES // max(item_count, 1))
    return min(max(_BLOCK_SCORES // max(item_count, 1), 32), 4096)
