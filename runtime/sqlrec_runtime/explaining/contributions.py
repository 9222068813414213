"""Shapley values for TO EXPLAIN: each column's share of the distance from a typical score to a
row's.

XGBoost models have exact ones (Lundberg et al., 2018). For other models they are sampled (Štrumbelj and
Kononenko, 2014): start from a row of typical values, put in the row's own values one column at a
time, and credit each column with the change. The changes add up exactly, whatever the order.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.kinds.base import Columns
from sqlrec_runtime.scoring.scorer import KnowsContributions, Scorer


@dataclass(frozen=True)
class Explainer:
    model: Scorer
    background: pa.Table  # Rows of typical values from training

    def contributions(self, columns: Columns) -> np.ndarray:
        """Returns each column's contribution to each row, as (rows, columns + 1).

        The last is the base value, which is the typical score. A row's values sum to its raw score,
        which for a classifier is a logit and not a probability.
        """
        model = self.model
        encoder = self.model.encoder
        count = len(columns[encoder.columns[0]])
        row_parts = encoder.parts(columns, Tally())
        data = Encoded.of(encoder.assemble(row_parts, count))
        outputs = model.outputs(data)
        # Of several classes the predicted one is explained, and of a vector its mean.
        output_weights = np.full(outputs.shape, 1 / outputs.shape[1])
        first, first_outputs = model.objective.parts[0]  # Of several labels, the first
        has_several_labels = first is not model.objective
        if first.label.task in ("multiclass", "clusters") or has_several_labels:
            output_weights = np.eye(outputs.shape[1])[outputs[:, first_outputs].argmax(axis=1)]
        if isinstance(model, KnowsContributions):
            return np.einsum("roc,ro->rc", model.contributions(data), output_weights)
        return self._sampled(columns, row_parts, output_weights)

    def _sampled(
        self, columns: Columns, row_parts: Parts, output_weights: np.ndarray
    ) -> np.ndarray:
        """Estimates the contributions, with one pass through the columns for each background row.

        `row_parts` holds each feature's encoding of the rows. `output_weights`, of shape (rows,
        outputs), reduces a row's outputs to the one score that is explained.
        """
        encoder = self.model.encoder
        count = len(output_weights)
        names = encoder.columns
        random = np.random.default_rng(0)
        readers = {name: encoder.readers_of(name) for name in names}
        uses = [key for keys in readers.values() for key in keys]
        # A cross reads several columns, so it must be encoded again from the mixed values.
        crosses = {key for key in uses if not isinstance(key, int) and uses.count(key) > 1}

        def score(parts: Parts) -> np.ndarray:
            outputs = self.model.outputs(Encoded.of(encoder.assemble(parts, count)))
            return (self.model.objective.raw_scores(outputs) * output_weights).sum(axis=1)

        totals = np.zeros((count, len(names) + 1))
        order = np.arange(len(names))
        for start in range(len(self.background)):
            # An order and then its reverse split each pair's joint effect evenly.
            order = order[::-1] if start % 2 else random.permutation(len(names))
            typical = self.background.take(np.full(count, start))
            mixed = dict(zip(typical.column_names, typical.columns, strict=True))
            parts = encoder.parts(mixed, Tally())
            before = score(parts)
            totals[:, -1] += before
            for index in order:
                name = names[index]
                mixed[name] = columns[name]
                parts |= {key: row_parts[key] for key in readers[name]}
                parts |= encoder.parts(mixed, Tally(), crosses.intersection(readers[name]))
                after = score(parts)
                totals[:, index] += after - before
                before = after
        return totals / len(self.background)
