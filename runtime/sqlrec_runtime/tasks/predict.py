"""TO PREDICT."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.datasets import stretches
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.options import PredictOptions
from sqlrec_runtime.spec.outputs import choose_outputs
from sqlrec_runtime.tasks.job import Job, open_model, task


@task
def predict(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    column: str,
    options: Mapping[str, Any],
    output: str,
) -> None:
    """Write the predictions to the Parquet file `output`, row for row with `data`."""
    job, settings = Job(program), statement_settings("PREDICT", PredictOptions, options)
    stored, loaded = open_model(store, model)
    kinds, dataset = (
        choose_outputs(stored.metadata, settings.output, column),
        Dataset(job.folder / data),
    )

    def table(outputs: np.ndarray) -> pa.Table:
        return pa.table(prediction_columns(loaded.objective, outputs, kinds))

    schema = table(np.zeros((0, loaded.objective.label.outputs))).schema
    with pq.ParquetWriter(job.folder / output, schema, use_dictionary=False) as writer:
        for stretch in stretches(loaded, dataset):
            batches = loaded.in_batches(stretch, table, batch_size=settings.batch_size)
            writer.write_table(pa.concat_tables(batches))
    emit(Finished({"rows": dataset.rows, "output": str(job.folder / output)}))
