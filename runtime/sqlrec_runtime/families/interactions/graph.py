"""Filters on the graph of users and items, which need no training."""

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


@dataclass(frozen=True)
class GraphFilter(EventModel):
    """s = x P + low_pass · x D^-½ V Vᵀ D^½, with P = R̃ᵀR̃ and R̃'s top singular vectors V.

    That is GF-CF (Shen et al., 2021). Sharpening is BSPM's (Choi et al., 2023): one Runge-Kutta
    step along ds/dt = -s P, which for a linear flow is four terms of the exponential.
    """

    graph: sparse.csr_array  # R̃, with its users shuffled, so that it names nobody
    vectors: np.ndarray
    roots: np.ndarray  # Of the items' degrees
    low_pass: float
    sharpen: float

    @classmethod
    def needs(cls, log: EventLog, options: GraphFilterOptions) -> Needs:
        return graph_needs(log, options.rank, bytes_per_event=40)

    @classmethod
    def fit(cls, log: EventLog, options: GraphFilterOptions, context: FitContext) -> Self:
        graph, vectors, degrees = decomposed_graph(log, options.rank, context.seed)
        return cls(graph, vectors, power_of(degrees, 0.5), options.low_pass, options.sharpen)

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(
            self,
            graph=with_empty_columns(self.graph, is_known),
            vectors=with_zero_rows(self.vectors, is_known),
            roots=with_zero_rows(self.roots, is_known),
        )

    def scores(self, histories: Histories) -> np.ndarray:
        own = histories.strengths(len(self.roots))
        inside = (own * (self.low_pass * power_of(self.roots, -1))) @ self.vectors
        scores = inside @ self.vectors.T
        neighbours = own @ self._transposed
        scores *= self.roots
        for start in range(0, len(scores), _USERS_AT_A_TIME):
            rows = slice(start, start + _USERS_AT_A_TIME)
            total = term = self._transposed @ neighbours[rows].T.toarray(order="C") + scores[rows].T
            for order in range(1, 5 if self.sharpen else 1):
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
    """The normalized graph with its users shuffled, its top singular vectors, and the items' degrees."""
    matrix = log.liked.strengths(len(log.items))
    graph = normalized(matrix)[np.random.default_rng(seed).permutation(len(log.users))]
    return graph, singular_vectors(graph, rank, seed), matrix.sum(axis=0)


def graph_needs(log: EventLog, rank: int, bytes_per_event: int) -> Needs:
    events = len(log.liked.items)
    items = len(log.items)
    width = 1.2 * rank + 16
    dense = 4 * width * (3 * items + len(log.users))
    return Needs(bytes_per_event * events + dense, events * width / 5e7 + items * width**2 / 2e9)
