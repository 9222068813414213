"""Runs a model over a staged data set."""

from collections.abc import Iterator

import numpy as np

from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Tally, encode_all
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.saving.model import load_model
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import StoredModel, open_store
from sqlrec_runtime.training.model import Model


def open_model(store: str, model: str) -> tuple[StoredModel, Model]:
    emit(Started("Loading the model"))
    stored = open_store(store).open(ModelRef.parse(model))
    return stored, load_model(stored)


def stretches(model: Model, dataset: Dataset, phase: str = "Scoring") -> Iterator[Encoded]:
    """The rows in their order, encoded a stretch at a time."""
    tally, meter = Tally(), Meter(phase, dataset.rows)
    for batch in encode_all(model.encoder, dataset, tally):
        yield Encoded.of(batch)
        meter.advance(len(batch.numbers))
    if unseen := +tally.unseen:
        columns = listing(f"{name} ({count:,})" for name, count in unseen.most_common())
        total = count_of(unseen.total(), "value")
        emit(Notice(f"{total} unseen or rare in training took the shared row: {columns}."))


def first_rows(rows: np.ndarray, steps: int | None, batch_size: int) -> np.ndarray:
    """What validation.steps leaves of `rows`."""
    if steps is None or steps * batch_size >= len(rows):
        return rows
    emit(Notice(f"validation.steps limits the rows to {steps * batch_size:,} of {len(rows):,}."))
    return rows[: steps * batch_size]


def require_rows(dataset: Dataset) -> None:
    if not dataset.rows:
        raise Error(f"{dataset.title} returned no rows. Check its filters and joins.")
