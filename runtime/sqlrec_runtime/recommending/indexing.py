"""model.index: builds an approximate index of a model's item vectors before it is saved, and tests it.

The index groups the items into cells of similar directions (see `vector_index.py`). A search gives
up after some cells in a row that add nothing, and that number is its patience. The patience is
tuned on some of the training's users, and the recall is checked on others. An index that fails is
not saved, and the model then scores every item.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.errors import count_of
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.sources import LARGE_CATALOGUE
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.recommending.vector_index import VectorIndex
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_options import IndexChoice

INDEX_RECALL = "index_recall"  # Its name among a version's metrics

_LEAST_RECALL = 0.98  # An index must find this share of the exact top 10, or it is not saved.
_AIMED_RECALL = 0.995  # Tuning aims higher than is needed, so that other users still pass.
_LIST_LENGTHS = (10, 100)  # Tuning must reach that recall at both. The check uses the first.
_USERS = 1000  # The most users to test on. Half of them tune the search, and the others check it.
_LEAST_PATIENCE = 8  # In cells. Tuning starts here, and doubles it.
_MOST_PATIENCE_SHARE = 1 / 4  # The highest patience, as a share of the cells
_MOST_PRODUCTS_SHARE = 1 / 4  # If a search scores more of the items, scoring them all is as quick.
_SAMPLED_FOR_A_CELL = 32  # k-means sees a sample of this many vectors for each cell.
_ROUNDS = 8  # The iterations of k-means
_SCORES_AT_A_TIME = 2**24  # The size of a batch of exact scores: queries times items
# A found item is a hit if it scores as high as the exact list's last, since items with equal vectors
# are as good as one another. It may fall short by this share of that list's best score.
_SAME_SCORE = 1e-5


@dataclass(frozen=True)
class Indexing:
    """Decides whether a model of this log gets an index, and builds it."""

    choice: IndexChoice  # model.index
    log: EventLog
    seed: int

    @property
    def is_wanted(self) -> bool:
        is_large = len(self.log.items) >= LARGE_CATALOGUE
        return self.choice == "approximate" or (self.choice == "auto" and is_large)

    def index_of(
        self, name: str, item_vectors: np.ndarray, user_vectors: Callable[[np.ndarray], np.ndarray]
    ) -> VectorIndex | None:
        """Returns a tuned index, or None if the model should score every item.

        `name` is the model's, for messages. `user_vectors` gives the vectors of users of the log,
        by their numbers.
        """
        if not self.is_wanted:
            return None
        random = np.random.default_rng(self.seed)
        index = untuned_index(np.ascontiguousarray(item_vectors, np.float32), random)
        users = random.permutation(np.flatnonzero(self.log.histories.liked().lengths))[:_USERS]
        histories = self.log.histories.take(users)
        left_out = histories.barred(with_own=not self.log.columns.repeat)
        check = _RecallTest(index, user_vectors(users), left_out, by_cosine=False).tuned()
        fault = self._reason_to_refuse(check)
        if fault is not None:
            text = f"{name} is saved with the exact search, which scores every item: {fault}."
            emit(Notice(text, warning=self.choice == "approximate"))
            return None
        items = histories.liked().last_items()
        themselves = Histories.of(np.arange(len(items)), items, len(items))
        similar = _RecallTest(index, index.vectors[items], themselves, by_cosine=True).tuned()
        finds_similar = self._reason_to_refuse(similar) is None
        scored = round(check.products_share * len(item_vectors))
        text = (
            f"{name} is saved with an index of its {count_of(len(item_vectors), 'item')}. For "
            f"{count_of(check.query_count, 'user')} of the training, it finds "
            f"{_percent(check.recall)} of the exact top 10, and scores about "
            f"{count_of(scored, 'item')} for a list."
        )
        if not finds_similar:
            text += f" Similar items are searched exactly: {self._reason_to_refuse(similar)}."
        emit(Notice(text))
        cosine_patience = similar.patience if finds_similar else 0
        return replace(
            index, patience=check.patience, cosine_patience=cosine_patience, recall=check.recall
        )

    def _reason_to_refuse(self, check: "_TestResult") -> str | None:
        if not check.query_count:
            return "no list has an item that an index could be checked on"
        if check.recall < _LEAST_RECALL:
            recall = _percent(check.recall)
            return f"an index found {recall} of the exact top 10, and needs {_LEAST_RECALL:.0%}"
        if self.choice == "auto" and check.products_share > _MOST_PRODUCTS_SHARE:
            return (
                f"an index had to score {check.products_share:.0%} of the items, and is no quicker"
            )
        return None


def _percent(recall: float) -> str:
    """Formats a recall, rounded down so that it never looks better than it is."""
    return f"{math.floor(1000 * recall) / 1000:.1%}"


def untuned_index(vectors: np.ndarray, random: np.random.Generator) -> VectorIndex:
    """Groups the vectors' directions by spherical k-means. The index is not yet tuned."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    cell_count = math.ceil(2 * math.sqrt(len(vectors)))
    sampled = random.permutation(len(vectors))[: _SAMPLED_FOR_A_CELL * cell_count]
    sample = _unit_vectors(vectors[sampled])
    centers = sample[:cell_count]
    meter = Meter("Indexing", _ROUNDS * len(sample) + len(vectors))
    for _ in range(_ROUNDS):
        sums = np.zeros_like(centers)
        np.add.at(sums, _cells_of(sample, centers, meter), sample)
        centers = _unit_vectors(sums)
    used, cells = np.unique(_cells_of(vectors, centers, meter), return_inverse=True)
    members = np.lexsort((-lengths, cells)).astype(np.int32)
    starts = np.append(0, np.cumsum(np.bincount(cells)))
    return VectorIndex(vectors, centers[used], starts, members, lengths[members])


def _unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _cells_of(vectors: np.ndarray, centers: np.ndarray, meter: Meter) -> np.ndarray:
    """Returns the number of each vector's nearest center."""
    size = 1024  # Vectors at a time
    blocks = [vectors[start : start + size] for start in range(0, len(vectors), size)]
    cells = []
    for part in on_all_cores(lambda block: (block @ centers.T).argmax(axis=1), blocks):
        cells.append(part)
        meter.advance(len(part))
    return np.concatenate(cells)


class _TestResult(NamedTuple):
    patience: int
    recall: float
    products_share: float  # The share of the items that a search scores
    query_count: int


class _RecallTest:
    """Compares an index's searches with exact lists.

    The queries are users' vectors or, with `by_cosine`, items' vectors. `left_out` has the items
    that each query must not get.
    """

    def __init__(
        self, index: VectorIndex, vectors: np.ndarray, left_out: Histories, by_cosine: bool
    ) -> None:
        self._index = index
        self._vectors = _unit_vectors(vectors).astype(np.float32)
        self._left_out = left_out
        self._by_cosine = by_cosine
        self._item_lengths = np.empty_like(index.lengths)
        self._item_lengths[index.members] = np.maximum(index.lengths, 1e-12)
        queries = np.arange(len(vectors))
        batches = np.array_split(
            queries, 1 + len(queries) * len(index.members) // _SCORES_AT_A_TIME
        )
        self._exact = np.concatenate(list(on_all_cores(self._exact_scores, batches)))

    def tuned(self) -> _TestResult:
        """Tunes the patience on half of the queries, and tests it on the other half.

        The patience is doubled until it reaches _AIMED_RECALL or its upper limit.
        """
        queries = np.arange(len(self._vectors))
        tuning = queries[::2]
        checking = queries[1::2] if len(queries) > 1 else queries
        patience = _LEAST_PATIENCE
        while 2 * patience <= _MOST_PATIENCE_SHARE * len(self._index.centers):
            recalls = (self._check(tuning, patience, length).recall for length in _LIST_LENGTHS)
            if all(recall >= _AIMED_RECALL for recall in recalls):
                break
            patience *= 2
        return self._check(checking, patience, _LIST_LENGTHS[0])

    def _exact_scores(self, queries: np.ndarray) -> np.ndarray:
        """Returns the scores of each query's exact list, best first."""
        scores = self._vectors[queries] @ self._index.vectors.T
        if self._by_cosine:
            scores /= self._item_lengths
        left_out = self._left_out.take(queries)
        scores[left_out.rows, left_out.items] = -np.inf
        return top_k(scores, max(_LIST_LENGTHS))[0]

    def _check(self, queries: np.ndarray, patience: int, length: int) -> _TestResult:
        index = replace(self._index, patience=patience, cosine_patience=patience)
        hits = 0
        possible_hits = 0
        products = 0
        queries = queries[self._exact[queries, 0] > -np.inf]  # Other queries leave out every item.
        if not len(queries):
            return _TestResult(patience, recall=1.0, products_share=0.0, query_count=0)
        for query in queries:
            exact = self._exact[query, :length]
            exact = exact[exact > -np.inf]
            skipped = self._left_out.take(np.array([query])).items
            nearest = index.nearest(
                self._vectors[query], length, skipped, by_cosine=self._by_cosine
            )
            floor = exact[-1] - _SAME_SCORE * abs(exact[0])
            hits += int(np.count_nonzero(nearest.scores >= floor))
            possible_hits += len(exact)
            products += nearest.products
        share = products / len(queries) / len(index.members)
        return _TestResult(patience, hits / possible_hits, share, len(queries))
