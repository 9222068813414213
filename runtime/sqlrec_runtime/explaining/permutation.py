"""Permutation importance (Breiman, 2001): how much a model suffers when one column is shuffled."""

import numpy as np

from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.kinds.base import Columns
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.scoring.scorer import Scorer

# A column is shuffled repeatedly, until about this many rows have been scored.
_ENOUGH_ROWS = 20_000
_REPEATS = (1, 10)  # The fewest and the most shuffles of a column


def permutation_importance(
    model: Scorer, columns: Columns, labels: np.ndarray | None
) -> np.ndarray:
    """Returns, for each column, the mean rise in the loss when that column is shuffled.

    Without labels, it returns the mean absolute change in the raw score.
    """
    encoder = model.encoder
    objective = model.objective
    count = len(columns[encoder.columns[0]])
    rows = np.arange(count)
    parts = encoder.parts(columns, Tally())

    def measured(changed: Parts) -> np.ndarray:
        """Each row's loss in the label's units, or without labels its raw score."""
        data = Encoded.of(encoder.assemble(parts | changed, count))
        if labels is None:
            return objective.raw_scores(model.outputs(data))
        return model.losses(data, rows, labels).astype(np.float64) * objective.in_label_units(
            loss=1.0
        )

    intact = measured({})
    random = np.random.default_rng(0)
    orders = [random.permutation(count) for _ in range(np.clip(_ENOUGH_ROWS // count, *_REPEATS))]
    importance = np.zeros(len(encoder.columns))
    meter = Meter("Explaining", count * len(orders) * len(importance))
    for index, name in enumerate(encoder.columns):
        for order in orders:
            shuffled = {**columns, name: columns[name].take(order)}
            change = measured(encoder.parts(shuffled, Tally(), encoder.readers_of(name))) - intact
            importance[index] += (np.abs(change) if labels is None else change).mean() / len(orders)
            meter.advance(count)
    return importance
