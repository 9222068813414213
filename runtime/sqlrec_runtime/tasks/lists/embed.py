"""The task of TO EMBED, which gives the vectors that a stored model has for users or items."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.checks import embedded_side
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import EmbedOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists.clauses import open_list_model

_ROWS_AT_A_TIME = 8192


@task
def embed(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    column: str,
    options: Mapping[str, Any],
    output: str,
) -> None:
    """Writes the vector of each row's user or item to the Parquet file `output`, row for row.

    A user or item without a vector gets NULL. The files are in the folder of `program`, the
    generated program that calls this.
    """
    job = Job(program)
    settings = statement_settings("EMBED", EmbedOptions, options)
    loaded = open_list_model(store, model)
    dataset = Dataset(job.folder / data)
    # Either "user" or "item"
    side = embedded_side(loaded.stored.metadata, dataset.columns, settings.side)
    schema = pa.schema({column: pa.list_(pa.float32())})
    meter = Meter("Embedding", dataset.rows)
    missing_count = 0
    with pq.ParquetWriter(job.folder / output, schema) as writer:
        for batch in _batches(dataset):
            vectors = loaded.vectors(pa.table(batch), side).astype(np.float32)
            is_missing = np.isnan(vectors[:, 0])  # A missing vector is all NaN.
            starts = np.concatenate([[0], np.cumsum(~is_missing)]) * vectors.shape[1]
            lists = pa.ListArray.from_arrays(
                starts, vectors[~is_missing].ravel(), mask=pa.array(is_missing)
            )
            writer.write_table(pa.table([lists], schema=schema))
            missing_count += int(is_missing.sum())
            meter.advance(len(batch))
    if missing_count:
        unknown = "no item that the user liked" if side == "user" else "no events of the item"
        rows = count_of(missing_count, "row")
        text = f"The model knows {unknown} in {rows}, so {column} is NULL there."
        emit(Notice(text, warning=True))
    emit(Finished({"rows": dataset.rows, "output": str(job.folder / output)}))


def _batches(dataset: Dataset) -> Iterator[pa.RecordBatch]:
    for piece in dataset.pieces():
        if piece.rows:
            yield from piece.table().to_batches(_ROWS_AT_A_TIME)
