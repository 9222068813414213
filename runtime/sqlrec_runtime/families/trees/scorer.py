"""Scores and explains rows with a trained XGBoost model (a booster), and builds its input matrices."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.boosters import xgboost
from sqlrec_runtime.families.trees.export import write_booster
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.base import NULL
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Categorical, Number, columns_of
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from xgboost import Booster, DMatrix

_MAX_CONTRIBUTIONS = 2**24  # About the most SHAP values that XGBoost is asked for at once


def matrix_of(encoder: Encoder, batch: Batch, **info: np.ndarray | None) -> "DMatrix":
    """Returns XGBoost's matrix: the numbers, then the categories' codes, then the indicators.

    NULL is a missing value. `info` holds what else `DMatrix` takes, such as labels and weights.
    """
    ids = batch.ids
    width = encoder.indicator_width
    codes = np.where(ids.single == NULL, np.nan, ids.single)
    values = np.concatenate([batch.numbers, codes], axis=1, dtype=np.float32)
    # To XGBoost, q is a quantity and c is a category.
    types = ["q"] * batch.numbers.shape[1] + ["c"] * codes.shape[1] + ["q"] * width
    if width:
        from scipy import sparse

        # Zeros are stored too, since to XGBoost an absent cell is missing.
        known = np.nonzero(~np.isnan(values))
        examples, columns, weights = encoder.indicator_cells(batch)
        coordinates = np.append(known[0], examples), np.append(known[1], columns + values.shape[1])
        cells = np.append(values[known], weights)
        values = sparse.csr_matrix((cells, coordinates), shape=(len(values), len(types)))
    return xgboost().DMatrix(values, feature_types=types, enable_categorical=True, **info)


@dataclass
class TreeScorer(Scorer):
    encoder: Encoder
    objective: Objective
    booster: "Booster"
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        # A booster sets itself up at its first use, and then warns that gblinear is deprecated.
        with xgboost().config_context(verbosity=0):
            self.booster.save_config()

    def score(self, batch: Batch) -> np.ndarray:
        matrix = matrix_of(self.encoder, batch)
        with self._lock:  # A linear booster is not thread-safe, and any call uses all cores.
            margins = self.booster.predict(matrix, output_margin=True, strict_shape=True)
        return as_outputs(margins, self.objective.label.outputs)

    def export(self, stored: StoredModel, folder: Path, wanted: str) -> str:
        if wanted == "onnx":
            raise Error(f"{stored} is exported in XGBoost's own format. Leave export.format out.")
        write_booster(self.booster, self.encoder, stored, folder)
        return "xgboost"

    def contributions(self, data: Encoded) -> np.ndarray:
        """Returns SHAP values of the shape (rows, outputs, columns + 1). The last is the bias."""
        outputs = self.objective.label.outputs
        shares = self._shares
        size = max(1, _MAX_CONTRIBUTIONS // (shares.shape[0] * (outputs + 1)))
        parts = []
        for start in range(0, len(data), size):
            matrix = matrix_of(
                self.encoder, data.take(np.arange(start, min(start + size, len(data))))
            )
            by_input = self.booster.predict(matrix, pred_contribs=True, strict_shape=True)
            by_input = as_outputs(by_input, outputs).astype(np.float64)
            summed = by_input.reshape(-1, by_input.shape[2]) @ shares
            parts.append(summed.reshape(len(by_input), outputs, -1))
        return np.concatenate(parts)

    def split_totals(self, kind: str) -> np.ndarray:
        """Returns XGBoost's importance of this kind, summed for each of the query's columns."""
        totals = np.zeros(self._shares.shape[0])
        for name, value in self.booster.get_score(importance_type=kind).items():
            totals[int(name.removeprefix("f"))] = value
        return (totals @ self._shares)[:-1]

    @cached_property
    def _shares(self) -> "csr_matrix":
        """The matrix that sums values by XGBoost's inputs into values by the query's columns.

        Its last row and column are for the bias. The columns of a cross share its value equally.
        """
        from scipy import sparse

        encoder = self.encoder
        widths = encoder.number_widths
        widths += [1] * len(encoder.single) + [
            categorical.indexer.size for categorical in encoder.pooled
        ]
        features: list[Categorical | Number] = [
            *encoder.numbers,
            *(categorical.feature for categorical in (*encoder.single, *encoder.pooled)),
        ]
        positions = {name: index for index, name in enumerate(encoder.columns)}
        shares = sparse.lil_matrix((len(features) + 1, len(positions) + 1))
        shares[-1, -1] = 1
        for index, feature in enumerate(features):
            names = columns_of([feature])
            shares[index, [positions[name] for name in names]] = 1 / len(names)
        return shares.tocsr()[np.repeat(np.arange(len(features) + 1), [*widths, 1])]


def as_outputs(margins: np.ndarray, outputs: int) -> np.ndarray:
    """Returns the margins with `outputs` columns. Two softmax margins become their difference."""
    return margins if margins.shape[1] == outputs else margins[:, 1:] - margins[:, :1]
