"""Prepares rows for a fit: fits the encoder, encodes the rows, and reports what became of each column.

The result, `Prepared`, does not depend on the model, so all trials of a search can share it.
"""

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
    """A fitted encoder with the encoded training and validation rows."""

    encoder: Encoder
    training: Examples
    validation: Examples | None
    summary: list[FeatureSummary]
    background: pa.Table  # Typical values of each column, for explanations and for checking exports
    tally: Tally
    # The training and validation rows before encoding. A fit that evicts ids must encode them again.
    sources: tuple[list[Rows], Rows | None]
    fits: dict[Hashable, Any]  # A cache of results that several fits on these rows can share
    stored_chunks: Chunks | None = None  # In a warm start, which ids each stored table file holds
    time_column: str | None = None  # The column by which the latest rows are held out

    def only_positives(self) -> "Prepared":
        """Returns a copy whose source rows and validation rows are the positive ones."""
        dataset, targets, rows = self.sources[0][0]
        validation = self.validation
        labels = np.where(targets.labels > 0, targets.labels, np.nan)
        part = Rows(dataset, replace(targets, labels=labels), rows[labels[rows] > 0])
        if validation is not None:
            validation = validation._replace(
                rows=validation.rows[validation.targets.labels[validation.rows] > 0]
            )
        return self._replace(sources=([part], None), validation=validation)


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
    """Fits the encoder on `parts`, the training rows, and encodes all rows into files in `folder`.

    `scaled` says whether numbers are standardized. `dims_of` is called once the ids are counted,
    and gives each field's embedding width. `announce` reports the features and any leaks to the
    user. `meanwhile` runs on a thread while the rows are encoded, and gives the first entries of
    `fits`.
    """
    background = statistics.fit(encoder, [(part.dataset, part.rows) for part in parts], scaled)
    dims = dims_of()
    tally = Tally()
    held_out = None
    with ThreadPoolExecutor(max_workers=1) as thread:
        fits = thread.submit(meanwhile)
        training = encode_rows(encoder, parts, folder, tally)
    if validation is not None and validation.dataset is parts[0].dataset:
        held_out = training._replace(rows=validation.rows)
    elif validation is not None:
        held_out = encode_rows(encoder, [validation], folder, Tally())
    if held_out is not None:
        held_out = held_out._replace(known=training)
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
    """Encodes the whole data set of each part, and returns the parts' rows as one set of examples."""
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
