"""A trained booster, and the matrices that it reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sqlrec_runtime.errors import import_extra
from sqlrec_runtime.families.network.training.model import SCORING_BATCH, Model
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.vocabulary import NULL
from sqlrec_runtime.spec.columns import Categorical, Number, columns_of
from sqlrec_runtime.store.store import StoredModel

if TYPE_CHECKING:
    from xgboost import Booster, DMatrix

BOOSTER_FILE = "xgboost.json"
_MAX_CONTRIBUTIONS = 2**24


def xgboost() -> Any:
    return import_extra("xgboost", "xgboost", "Tree models")


def load_booster(stored: StoredModel) -> "Booster":
    return xgboost().Booster(model_file=bytearray(stored.read(BOOSTER_FILE)))


def matrix_of(encoder: Encoder, batch: Batch, **info: Any) -> "DMatrix":
    """The numbers, then the categories' codes, then the indicators. NULL is missing."""
    ids = batch.tables[-1]
    codes = np.where(ids.single == NULL, np.nan, ids.single)
    values: Any = np.concatenate([batch.numbers, codes], axis=1, dtype=np.float32)
    types = ["q"] * batch.numbers.shape[1] + ["c"] * codes.shape[1] + ["q"] * encoder.plain.capacity
    if encoder.plain.capacity:
        from scipy import sparse

        # Zeros are stored too, since to XGBoost an absent cell is missing.
        known = np.nonzero(~np.isnan(values))
        examples = np.repeat(np.arange(len(values)), ids.lengths.sum(axis=1))
        places = np.append(known[0], examples), np.append(known[1], ids.items + values.shape[1])
        cells = np.append(values[known], ids.weights)
        values = sparse.csr_matrix((cells, places), shape=(len(values), len(types)))
    return xgboost().DMatrix(values, feature_types=types, enable_categorical=True, **info)


@dataclass(frozen=True)
class TreeModel(Model):
    booster: "Booster"

    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = SCORING_BATCH
    ) -> np.ndarray:
        rows = np.arange(len(data)) if rows is None else rows
        outputs = np.empty((len(rows), self.objective.label.outputs), np.float32)
        for start in range(0, len(rows), batch_size):
            matrix = matrix_of(self.encoder, data.take(rows[start : start + batch_size]))
            margins = self.booster.predict(matrix, output_margin=True, strict_shape=True)
            outputs[start : start + batch_size] = as_outputs(margins, outputs.shape[1])
        return outputs

    def contributions(self, data: Encoded) -> np.ndarray:
        """Exact SHAP values: (rows, outputs, columns + 1), with the base value last."""
        outputs, shares = self.objective.label.outputs, self._shares
        size = max(1, _MAX_CONTRIBUTIONS // (shares.shape[0] * (outputs + 1)))
        parts = []
        for start in range(0, len(data), size):
            matrix = matrix_of(
                self.encoder, data.take(np.arange(start, min(start + size, len(data))))
            )
            found = self.booster.predict(matrix, pred_contribs=True, strict_shape=True)
            found = as_outputs(found, outputs).astype(np.float64)
            summed = found.reshape(-1, found.shape[2]) @ shares
            parts.append(summed.reshape(len(found), outputs, -1))
        return np.concatenate(parts)

    def split_totals(self, kind: str) -> np.ndarray:
        """XGBoost's `weight` or `total_gain`, for each column."""
        totals = np.zeros(self._shares.shape[0])
        for name, value in self.booster.get_score(importance_type=kind).items():
            totals[int(name.removeprefix("f"))] = value
        return (totals @ self._shares)[:-1]

    @cached_property
    def _shares(self) -> Any:
        """From the matrix's columns to the query's. The columns of a cross share it equally."""
        from scipy import sparse

        encoder, plain = self.encoder, self.encoder.plain
        widths = encoder.number_widths
        widths += [1] * len(plain.single) + [each.indexer.size for each in plain.pooled]
        features: list[Categorical | Number] = [
            *encoder.numbers,
            *(each.feature for each in plain.fields),
        ]
        places = {name: index for index, name in enumerate(encoder.columns)}
        shares = sparse.lil_matrix((len(features) + 1, len(places) + 1))
        shares[-1, -1] = 1
        for index, feature in enumerate(features):
            names = columns_of([feature])
            shares[index, [places[name] for name in names]] = 1 / len(names)
        return shares.tocsr()[np.repeat(np.arange(len(features) + 1), [*widths, 1])]


def as_outputs(margins: np.ndarray, outputs: int) -> np.ndarray:
    """A softmax over two classes is one logit: the difference."""
    return margins if margins.shape[1] == outputs else margins[:, 1:] - margins[:, :1]
