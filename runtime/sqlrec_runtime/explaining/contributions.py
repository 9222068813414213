"""Shapley values: each column's share of the distance from a typical score to a row's own.

Trees have exact ones (Lundberg et al., 2018). For a network they are sampled (Štrumbelj and
Kononenko, 2014): start from a row of typical values, put in the row's own one column at a time, and
credit each column with the change. The changes add up exactly, whatever the order.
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
    background: pa.Table

    def contributions(self, columns: Columns) -> np.ndarray:
        """(rows, columns + 1), with the base value last. A row sums to its raw score."""
        model = self.model
        encoder = self.model.encoder
        count = len(columns[encoder.columns[0]])
        own = encoder.parts(columns, Tally())
        data = Encoded.of(encoder.assemble(own, count))
        outputs = model.outputs(data)
        # Of several classes the predicted one is explained, and of a vector its mean.
        shares = np.full(outputs.shape, 1 / outputs.shape[1])
        first, own_outputs = model.objective.parts[0]  # Of several labels, the first
        if first.label.task in ("multiclass", "clusters") or first is not model.objective:
            shares = np.eye(outputs.shape[1])[outputs[:, own_outputs].argmax(axis=1)]
        if isinstance(model, KnowsContributions):
            return np.einsum("roc,ro->rc", model.contributions(data), shares)
        return self._sampled(columns, own, shares)

    def _sampled(self, columns: Columns, own: Parts, shares: np.ndarray) -> np.ndarray:
        encoder = self.model.encoder
        count = len(shares)
        names = encoder.columns
        random = np.random.default_rng(0)
        readers = {name: encoder.readers_of(name) for name in names}
        uses = [key for keys in readers.values() for key in keys]
        crosses = {key for key in uses if not isinstance(key, int) and uses.count(key) > 1}

        def score(parts: Parts) -> np.ndarray:
            outputs = self.model.outputs(Encoded.of(encoder.assemble(parts, count)))
            return (self.model.objective.raw_scores(outputs) * shares).sum(axis=1)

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
                parts |= {key: own[key] for key in readers[name]}
                parts |= encoder.parts(mixed, Tally(), crosses.intersection(readers[name]))
                after = score(parts)
                totals[:, index] += after - before
                before = after
        return totals / len(self.background)
