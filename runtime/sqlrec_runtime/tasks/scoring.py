"""Runs a model over a staged data set."""

from collections.abc import Iterator

import numpy as np

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Tally, encode_all
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.training.model import NeuralModel


def score(model: NeuralModel, dataset: Dataset, batch_size: int = 8192) -> Iterator[np.ndarray]:
    """Raw outputs in the rows' order, a stretch at a time."""
    tally, meter = Tally(), Meter("Scoring", dataset.rows)
    for batch in encode_all(model.encoder, dataset, tally):
        yield model.outputs(Encoded.of(batch), batch_size=batch_size)
        meter.advance(len(batch.numbers))
    if unseen := +tally.unseen:
        columns = listing(f"{name} ({count:,})" for name, count in unseen.most_common())
        total = count_of(unseen.total(), "value")
        emit(Notice(f"{total} unseen or rare in training took the shared row: {columns}."))
