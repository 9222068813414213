"""TO PREDICT."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data import parts
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.encoder import encode_all
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.lists import pair_scores
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.scoring.retrievers import RowRetriever
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.options import PredictOptions
from sqlrec_runtime.spec.outputs import choose_outputs
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists import open_retriever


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
    """Write the predictions to the Parquet file `output`, row for row with `data`.

    If both are folders, each part of `data` is scored as it appears, into a part of `output`.
    """
    job, settings = Job(program), statement_settings("PREDICT", PredictOptions, options)
    retriever = open_retriever(store, model)
    loaded = retriever.scorer if isinstance(retriever, RowRetriever) else None
    kinds = choose_outputs(retriever.stored.metadata, settings.output, column)
    source, target, tally = job.folder / data, job.folder / output, Tally()
    meter, done = None, 0

    def table(outputs: np.ndarray) -> pa.Table:
        assert loaded is not None
        return pa.table(prediction_columns(loaded.objective, outputs, kinds))

    def score(file: Path, into: Path) -> None:
        nonlocal meter, done
        if loaded is None:
            scores = pair_scores(retriever, Dataset(file).table(retriever.stored.metadata.columns))
            pq.write_table(pa.table({column: pa.array(scores, from_pandas=True)}), into)
            done += len(scores)
            return
        schema = table(np.zeros((0, loaded.objective.label.outputs))).schema
        with pq.ParquetWriter(into, schema, use_dictionary=False, compression="none") as writer:
            for batch in encode_all(loaded.encoder, Dataset(file), tally):
                if meter is None and (file == source or parts.is_complete(source)):
                    total = sum(pq.read_metadata(each).num_rows for each in parts.files_of(source))
                    meter = Meter("Scoring", total, done)
                scored = loaded.in_batches(Encoded.of(batch), table, None, settings.batch_size)
                writer.write_table(pa.concat_tables(scored))
                done += len(batch.numbers)
                if meter is not None:
                    meter.advance(len(batch.numbers))

    if parts.is_in_parts(source) and not source.is_file():
        for number, part in enumerate(parts.follow(source)):
            with parts.new_part(target, number) as draft:
                score(part, draft)
        parts.complete(target)
    else:
        score(source, target)
    if loaded is not None:
        report_unseen(loaded.encoder, tally)
    emit(Finished({"rows": done, "output": str(target)}))
