"""GraphFilter: a recommender that spreads a user's history over the graph of users and items.

Fitting only normalizes the matrix of users and items, R̃, and finds its top singular vectors.
ChebyCF shares those two steps, through the functions at the end.

An item's *degree* is the sum of its column in that matrix before it is normalized.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.interactions.declaration import GraphFilterOptions
from sqlrec_runtime.families.svd import singular_vectors
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import with_zero_rows
from sqlrec_runtime.recommending.matrices import normalized, power_of, with_empty_columns

_USERS_AT_A_TIME = 32  # So that their scores stay in the cache
_SHARPENING_TERMS = 4  # The terms of the exponential's series that sharpening adds


@dataclass(frozen=True)
class GraphFilter(EventModel):
    """Scores a history x by s = x P + low_pass · x D^-½ V Vᵀ D^½.

    P is R̃ᵀR̃, V has R̃'s top singular vectors, and D has the items' degrees.

    That is GF-CF (Shen et al., 2021). Sharpening is BSPM's (Choi et al., 2023): one Runge-Kutta
    step along ds/dt = -s P, which for a linear flow is four terms of the exponential.
    """

    graph: sparse.csr_array  # R̃. Its users are shuffled, so that a row identifies nobody.
    vectors: np.ndarray  # V, as (items, rank)
    roots: np.ndarray  # The square roots of the items' degrees
    low_pass: float
    sharpen: float

    @classmethod
    def needs(cls, log: EventLog, options: GraphFilterOptions) -> Needs:
        return graph_needs(log, options.rank, bytes_per_event=40)

    @classmethod
    def fit(cls, log: EventLog, options: GraphFilterOptions, context: FitContext) -> Self:
        graph, vectors, degrees = decomposed_graph(log, options.rank, context.seed)
        return cls(graph, vectors, power_of(degrees, power=0.5), options.low_pass, options.sharpen)

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(
            self,
            graph=with_empty_columns(self.graph, is_known),
            vectors=with_zero_rows(self.vectors, is_known),
            roots=with_zero_rows(self.roots, is_known),
        )

    def scores(self, histories: Histories) -> np.ndarray:
        events = histories.strengths(len(self.roots))
        projected = (events * (self.low_pass * power_of(self.roots, power=-1))) @ self.vectors
        scores = projected @ self.vectors.T
        neighbours = events @ self._transposed
        scores *= self.roots
        term_count = _SHARPENING_TERMS if self.sharpen else 0
        for start in range(0, len(scores), _USERS_AT_A_TIME):
            rows = slice(start, start + _USERS_AT_A_TIME)
            term = self._transposed @ neighbours[rows].T.toarray(order="C") + scores[rows].T
            total = term
            for order in range(1, 1 + term_count):
                term = self._transposed @ (self.graph @ term)
                term *= -self.sharpen / order
                total += term
            scores[rows] = total.T
        return scores

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.graph.T)


def decomposed_graph(
    log: EventLog, rank: int, seed: int
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Returns the normalized graph with its users shuffled, its top singular vectors, and item degrees."""
    matrix = log.liked.strengths(len(log.items))
    graph = normalized(matrix)[np.random.default_rng(seed).permutation(len(log.users))]
    return graph, singular_vectors(graph, rank, seed), matrix.sum(axis=0)


def graph_needs(log: EventLog, rank: int, bytes_per_event: int) -> Needs:
    """Estimates the memory and the time of `decomposed_graph`."""
    events = len(log.liked.items)
    items = len(log.items)
    width = 1.2 * rank + 16  # About how many vectors the randomized SVD iterates
    # The vectors are float32. The divisors below are rough counts of operations a second.
    dense_bytes = 4 * width * (3 * items + len(log.users))
    return Needs(
        bytes_per_event * events + dense_bytes, events * width / 5e7 + items * width**2 / 2e9
    )
