"""What precedes a fit: count, encode, and say what became of each column."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.encoded import Batch, Examples, Tally, spill
from sqlrec_runtime.features.encoder import Encoder, encode_all
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.leaks import warn_of_leaks, warn_of_one_class
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.memory import return_free_memory
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Features
from sqlrec_runtime.spec.metadata import FeatureSummary


class Prepared(NamedTuple):
    encoder: Encoder
    training: Examples
    validation: Examples | None
    summary: list[FeatureSummary]
    background: pa.Table
    tally: Tally
    # What the examples were encoded from. A fit that evicts ids must encode them again.
    sources: tuple[list[Rows], Rows | None]
    fits: dict[Hashable, Any]  # What one fit on the training rows has found and others can use
    stored_chunks: Chunks | None = None  # Of a warm start
    time_column: str | None = None  # That by which rows are held out

    def only_positives(self) -> "Prepared":
        """A copy whose source rows and validation rows are the positive ones."""
        (dataset, targets, rows) = self.sources[0][0]
        held = self.validation
        labels = np.where(targets.labels > 0, targets.labels, np.nan)
        part = Rows(dataset, replace(targets, labels=labels), rows[labels[rows] > 0])
        held = held and held._replace(rows=held.rows[held.targets.labels[held.rows] > 0])
        return self._replace(sources=([part], None), validation=held)


def prepare(
    encoder: Encoder,
    label: Label,
    parts: list[Rows],
    validation: Rows | None,
    folder: Path,
    *,
    scaled: bool,
    dims_of: Callable[[], Mapping[Field, int]],
    announce: bool,
    meanwhile: Callable[[], dict[Hashable, Any]] = dict,
) -> Prepared:
    """`meanwhile` runs on a thread while the rows are encoded, and gives the first `fits`."""
    background = statistics.fit(encoder, [(part.dataset, part.rows) for part in parts], scaled)
    dims = dims_of()
    tally = Tally()
    held_out = None
    with ThreadPoolExecutor(1) as thread:
        fits = thread.submit(meanwhile)
        training = encode_rows(encoder, parts, folder, tally)
    if validation is not None and validation.dataset is parts[0].dataset:
        held_out = training._replace(rows=validation.rows)
    elif validation is not None:
        held_out = encode_rows(encoder, [validation], folder, Tally())
    held_out = held_out and held_out._replace(known=training)
    summary = summarize(encoder, tally, dims)
    warn_of_one_class(label, training)
    if announce:
        emit(Features([row.model_dump() for row in summary]))
        warn_of_leaks(encoder, label, training)
    return_free_memory()
    return Prepared(
        encoder, training, held_out, summary, background, tally, (parts, validation), fits.result()
    )


def encode_rows(encoder: Encoder, parts: list[Rows], folder: Path, tally: Tally) -> Examples:
    sizes = [part.dataset.rows for part in parts]
    meter = Meter("Encoding", sum(sizes))

    def counted(batch: Batch) -> Batch:
        meter.advance(len(batch.numbers))
        return batch

    batches = chain.from_iterable(encode_all(encoder, part.dataset, tally) for part in parts)
    data = spill(map(counted, batches), folder)
    if len(parts) == 1:
        return Examples(data, parts[0].targets, parts[0].rows)
    starts = np.cumsum(sizes) - sizes
    rows = np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=True)])
    return Examples(data, Targets.joined([part.targets for part in parts]), rows)
