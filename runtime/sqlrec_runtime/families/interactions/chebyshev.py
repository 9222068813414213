"""ChebyCF (Kim et al., 2025): a recommender that spreads a user's history over the graph of items.

The spreading is a polynomial filter. Fitting only normalizes the matrix of users and items, R̃, and
finds its top singular vectors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.interactions.declaration import ChebyCFOptions
from sqlrec_runtime.families.interactions.graph import decomposed_graph, graph_needs
from sqlrec_runtime.kernels.products import SparseRows, times_dense
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.exact_products import ExactVectors
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import with_zero_rows
from sqlrec_runtime.recommending.matrices import power_of, with_empty_columns

_USERS_AT_A_TIME = 32  # So that their scores stay in the cache


@dataclass(frozen=True)
class ChebyCF(EventModel):
    """Scores a history x by s = x D^-β (h(L) + low_pass · V Vᵀ) D^β.

    L is I - 2 R̃ᵀR̃, V has R̃'s top singular vectors, D has the items' degrees, and β is
    `degree_power`.

    h is the Chebyshev polynomial that follows a plateau. It falls from 1 at L = -1 to 0 at L = 1,
    and a larger `flatness` keeps it near 1/2 for longer.
    """

    graph: sparse.csr_array  # R̃. Its users are shuffled, so that a row identifies nobody.
    vectors: np.ndarray  # V, as (items, rank)
    degrees: np.ndarray  # For each item, the summed strength of its events
    order: int  # The degree of the polynomial h
    flatness: float
    low_pass: float
    degree_power: float

    @classmethod
    def needs(cls, log: EventLog, options: ChebyCFOptions) -> Needs:
        return graph_needs(log, options.rank, bytes_per_event=60)

    @classmethod
    def fit(cls, log: EventLog, options: ChebyCFOptions, context: FitContext) -> Self:
        graph, vectors, degrees = decomposed_graph(log, options.rank, context.seed)
        return cls(graph, vectors, degrees, **options.model_dump(exclude={"rank"}))

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(
            self,
            graph=with_empty_columns(self.graph, is_known),
            vectors=with_zero_rows(self.vectors, is_known),
            degrees=with_zero_rows(self.degrees, is_known),
        )

    def scores(self, histories: Histories) -> np.ndarray:
        events = histories.strengths(len(self.degrees))
        events.data *= power_of(self.degrees[events.indices], -self.degree_power)
        scores = self._exact_vectors.products(self.low_pass * (events @ self.vectors))
        for start in range(0, len(scores), _USERS_AT_A_TIME):
            rows = slice(start, start + _USERS_AT_A_TIME)
            scores[rows] += self._filtered(events[rows].T.toarray(order="C")).T
        scores *= self._degree_powers
        return scores

    def _filtered(self, signal: np.ndarray) -> np.ndarray:
        """Returns h(L) times `signal`, which is (items, users).

        It uses the recurrence of Chebyshev polynomials, T(k+1) = 2 L T(k) - T(k-1).
        """
        by_user, by_item = self._rows

        def step(term: np.ndarray) -> np.ndarray:
            """Returns L times `term`."""
            stepped = times_dense(by_item, times_dense(by_user, term))
            stepped *= -2
            stepped += term
            return stepped

        earlier = signal
        term = step(signal)
        total = self._coefficients[0] * earlier + self._coefficients[1] * term
        # The plateau is symmetric about its middle, so the even terms have no weight.
        last_odd_order = self.order - 1 + self.order % 2
        for order in range(2, last_odd_order + 1):
            following = step(term)
            following *= 2
            following -= earlier
            earlier = term
            term = following
            if order % 2:
                total += self._coefficients[order] * term
        return total

    @cached_property
    def _coefficients(self) -> np.ndarray:
        def plateau(x: Any) -> Any:
            return 0.5 - 0.5 * np.sign(x) * np.abs(x) ** self.flatness

        return np.polynomial.chebyshev.chebinterpolate(plateau, self.order).astype(np.float32)

    @cached_property
    def _rows(self) -> tuple[SparseRows, SparseRows]:
        """R̃ and its transpose, in the form that the compiled product takes."""
        return SparseRows.of_matrix(self.graph), SparseRows.of_matrix(self.graph.T.tocsr())

    @cached_property
    def _exact_vectors(self) -> ExactVectors:
        return ExactVectors.of(self.vectors)

    @cached_property
    def _degree_powers(self) -> np.ndarray:
        return power_of(self.degrees, self.degree_power)
