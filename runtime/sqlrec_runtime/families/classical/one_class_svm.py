"""Fits, saves and loads the one-class SVM (Schölkopf et al., 2001), which finds outliers.

A row x scores f(x) = Σ a_i K(s_i, x) + b, which is negative for an outlier. scikit-learn fits the
support vectors s_i and their weights a_i. They are stored as arrays, and scored with NumPy.
"""

import json
import warnings
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
from scipy import sparse

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.classical.declaration import SVMOptions
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.points import (
    Points,
    as_array,
    known_means,
    points_of,
    squared_distances,
)
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# The arrays of a sparse matrix, each of which is saved as a file
_CSR = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float

    def __call__(self, points: Points, vectors: Points) -> np.ndarray:
        """Returns the kernel's value for each pair, with the shape (points, vectors)."""
        if self.name == "rbf":
            return np.exp(-self.gamma * squared_distances(points, vectors))
        products = as_array(points @ vectors.T)
        if self.name == "linear":
            return products
        shifted = self.gamma * products + self.coef0
        return shifted**self.degree if self.name == "poly" else np.tanh(shifted)


@dataclass
class SVMScorer(Scorer):
    encoder: Encoder
    objective: Objective
    kernel: Kernel
    vectors: Points  # The support vectors
    weights: np.ndarray  # One for each support vector
    bias: float
    means: np.ndarray  # Of each numeric input in training. They stand in for missing values.

    @property
    def floats_per_row(self) -> int:
        return len(self.weights)

    def score(self, batch: Batch) -> np.ndarray:
        likeness = self.kernel(points_of(self.encoder, batch, self.means), self.vectors)
        return (likeness @ self.weights + self.bias)[:, None]

    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]


class OneClassSVM(RowFamily):
    def scales_numbers(self, training: Training) -> bool:
        return False

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        from sklearn import svm

        options = training.settings.group(SVMOptions)
        examples = prepared.training
        rows = examples.rows[: options.max_rows]
        if len(rows) < len(examples.rows):
            text = f"Fitting {len(rows):,} of the {len(examples.rows):,} rows, chosen at random."
            emit(Notice(f"{text} model.max_rows sets how many."))
        emit(Started("Training"))
        batch = examples.data.take(rows)
        means = known_means(batch.numbers)
        points = points_of(prepared.encoder, batch, means)
        kernel = Kernel(options.kernel, _gamma(options, points), options.degree, options.coef0)
        solver = svm.OneClassSVM(
            **options.model_dump(exclude={"max_rows"}) | {"gamma": kernel.gamma}
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                solver.fit(points, sample_weight=examples.targets.take(rows).weights)
        except ValueError as error:
            raise Error(f"The SVM could not be fitted: {error}") from None
        if solver.fit_status_:
            emit(Notice("The solver reached model.max_iter before it converged.", warning=True))
        vectors = solver.support_vectors_
        bias = float(solver.intercept_[0])
        vectors = sparse.csr_array(vectors) if sparse.issparse(vectors) else vectors
        weights = as_array(solver.dual_coef_)[0]
        objective = Objective(training.label)
        scorer = SVMScorer(prepared.encoder, objective, kernel, vectors, weights, bias, means)
        return Fitted(scorer, prepared, len(rows), int(solver.n_iter_))

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(SVMScorer, fitted.scorer)
        vectors = sparse.csr_array(scorer.vectors)
        state = {"kernel": asdict(scorer.kernel), "bias": scorer.bias, "shape": vectors.shape}
        upload.add("svm.json", json.dumps(state).encode())
        for part in _CSR:
            add_array(upload, f"vectors.{part}.npy", getattr(vectors, part))
        add_array(upload, "weights.npy", scorer.weights)
        add_array(upload, "means.npy", scorer.means)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> SVMScorer:
        state = stored.json("svm.json")
        parts = tuple(map_array(stored, f"vectors.{part}.npy") for part in _CSR)
        vectors = sparse.csr_array(parts, tuple(state["shape"]), copy=True)
        return SVMScorer(
            encoder,
            objective,
            Kernel(**state["kernel"]),
            vectors if encoder.indicators else vectors.toarray(),
            map_array(stored, "weights.npy"),
            state["bias"],
            map_array(stored, "means.npy"),
        )


def _gamma(options: SVMOptions, points: Points) -> float:
    """Returns gamma as a number, chosen as scikit-learn does, which keeps its own result private."""
    if not isinstance(options.gamma, str):
        return options.gamma
    if options.gamma == "auto":
        return 1 / points.shape[1]
    is_dense = isinstance(points, np.ndarray)
    variance = points.var() if is_dense else (points * points).mean() - points.mean() ** 2
    return float(1 / (points.shape[1] * variance)) if variance > 0 else 1.0
