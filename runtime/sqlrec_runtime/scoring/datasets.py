"""Runs a model over a staged data set (a query's rows, in Parquet files), in bounded memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, read_codes
from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.encoded import Encoded, Examples, Tally, spill
from sqlrec_runtime.features.encoder import encode_all
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.events import Notice

_MAX_SEGMENTS = 10_000  # `segments` refuses a column with more distinct values.


def encoded_batches(model: Scorer, dataset: Dataset, phase: str = "Scoring") -> Iterator[Encoded]:
    """Yields the rows in their order, encoded a batch at a time. At the end, reports unseen ids."""
    tally = Tally()
    meter = Meter(phase, dataset.rows)
    for batch in encode_all(model.encoder, dataset, tally):
        yield Encoded.of(batch)
        meter.advance(len(batch.numbers))
    report_unseen(model.encoder, tally)


def score_rows(
    model: Scorer, dataset: Dataset, targets: Targets, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the raw outputs and the losses of `rows`, which are row numbers in ascending order."""
    outputs = []
    losses = []
    start = 0
    for encoded in encoded_batches(model, dataset):
        rows_here = rows[slice(*np.searchsorted(rows, [start, start + len(encoded)]))]
        outputs.append(model.outputs(encoded, rows_here - start))
        losses.append(
            model.losses(encoded, rows_here - start, targets.labels[rows_here], outputs[-1])
        )
        start += len(encoded)
    return np.concatenate(outputs), np.concatenate(losses)


def examples_of(model: Scorer, dataset: Dataset, targets: Targets, rows: np.ndarray) -> Examples:
    """Encodes the whole data set into files beside it, and returns `rows` of it as examples."""
    batches = (encoded.data for encoded in encoded_batches(model, dataset, "Encoding"))
    return Examples(spill(batches, dataset.path.parent), targets, rows)


def segments(dataset: Dataset, column: str, rows: np.ndarray) -> tuple[pa.Array, list[np.ndarray]]:
    """Splits `rows` by a column.

    Returns its distinct values, and for each the positions in `rows`.
    """
    codes, values = read_codes(dataset, column)
    order = np.argsort(codes[rows], kind="stable")
    present, starts = np.unique(codes[rows][order], return_index=True)
    if len(present) > _MAX_SEGMENTS:
        raise Error(
            f"{column} has {len(present):,} values, and the limit is {_MAX_SEGMENTS:,} segments."
        )
    return values.take(present), np.split(order, starts[1:])


def first_rows(rows: np.ndarray, steps: int | None, batch_size: int) -> np.ndarray:
    """Returns the first of `rows`, as many as validation.steps allows."""
    if steps is None or steps * batch_size >= len(rows):
        return rows
    emit(Notice(f"validation.steps limits the rows to {steps * batch_size:,} of {len(rows):,}."))
    return rows[: steps * batch_size]


def require_rows(dataset: Dataset) -> None:
    if not dataset.rows:
        raise Error(f"{dataset.title} returned no rows. Check its filters and joins.")
