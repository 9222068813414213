"""ALS: matrix factorization of implicit feedback (Hu, Koren and Volinsky, 2008).

The `implicit` library fits it, and only the items' vectors are stored. A user's vector is solved
from their events whenever they ask for a list.

An item's *strength* in a user's history is log2(1 + the summed weight of their events on it).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.interactions.declaration import ALSOptions
from sqlrec_runtime.recommending.event_model import FitContext, Needs, VectorModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories, strength_of
from sqlrec_runtime.reporting import Meter


@dataclass(frozen=True)
class ALS(VectorModel):
    """The fitted model. It stores nothing for a user, so a new user is served as a known one is."""

    l2: float
    confidence: float

    @classmethod
    def needs(cls, log: EventLog, options: ALSOptions) -> Needs:
        events = len(log.liked.items)
        rows = len(log.users) + len(log.items)
        # Rough figures: 40 bytes for an event, 12 for each number of a vector, and 5e8 operations a
        # second.
        operations = options.iterations * options.dim * (4 * events + rows * options.dim / 4)
        return Needs(40 * events + 12 * rows * options.dim, operations / 5e8)

    @classmethod
    def fit(cls, log: EventLog, options: ALSOptions, context: FitContext) -> Self:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        matrix = sparse.csr_matrix(log.liked.strengths(len(log.items)))
        matrix.data = 1 + options.confidence * matrix.data
        meter = Meter("Factorizing", options.iterations * matrix.nnz)
        with threadpool_limits(limits=1, user_api="blas"):  # The library has threads of its own.
            model = AlternatingLeastSquares(
                options.dim, options.l2, iterations=options.iterations, random_state=context.seed
            )
            model.fit(matrix, show_progress=False, callback=lambda *_: meter.advance(matrix.nnz))
        return cls(model.item_factors, options.l2, options.confidence)

    def user_vectors(self, histories: Histories) -> np.ndarray:
        """Returns an array of (histories, dim). An empty history gets zeros."""
        if len(histories) == 1 and len(histories.items):  # A single request needs no sparse matrix.
            items, totals = histories.totals()
            return self._solved(items, strength_of(totals))[None]
        matrix = histories.strengths(len(self.item_vectors))
        lengths = np.diff(matrix.indptr)
        vectors = np.zeros((len(histories), self.item_vectors.shape[1]), np.float32)
        # Users with equally many items are solved as one stack of systems.
        for length in np.unique(lengths[lengths > 0]):
            rows = np.flatnonzero(lengths == length)
            entries = matrix.indptr[rows, None] + np.arange(length)
            vectors[rows] = self._solved(matrix.indices[entries], matrix.data[entries])
        return vectors

    def _solved(self, items: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Solves u = (VᵀV + λI + Σ c_i v_i v_iᵀ)⁻¹ Σ (1 + c_i) v_i over a user's items i.

        V has the items' vectors, and c_i is `confidence` times the item's strength. Both arguments
        are (items,) for one user, or (users, items) for several.
        """
        gram, inverse = self._gram_and_inverse
        vectors = self.item_vectors.take(items, axis=0).astype(np.float64)
        confidences = np.multiply(strengths, self.confidence, dtype=np.float64)[..., None]
        length, dim = vectors.shape[-2:]
        if length >= dim:
            system = gram + vectors.mT @ (confidences * vectors)
            solution = np.linalg.solve(system, vectors.mT @ (1 + confidences))
        else:  # The same solution, from a system with a row for each item (Woodbury's identity)
            spread = vectors @ inverse
            system = confidences * (spread @ vectors.mT)
            system.reshape(-1, length * length)[:, :: length + 1] += 1  # Adds the identity.
            solution = spread.mT @ np.linalg.solve(system, 1 + confidences)
        return solution[..., 0].astype(np.float32)

    @cached_property
    def _gram_and_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """VᵀV + λI, and its inverse.

        The eigenvalues are clipped, since rounding could put one below λ.
        """
        values, axes = np.linalg.eigh((self.item_vectors.T @ self.item_vectors).astype(np.float64))
        values = np.maximum(values, 0) + self.l2
        return (axes * values) @ axes.T, (axes / values) @ axes.T
