"""TO EVALUATE."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.positives import targets_of
from sqlrec_runtime.metrics.rows import measure
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.datasets import examples_of, first_rows, score_rows, segments
from sqlrec_runtime.scoring.measuring import measure_examples
from sqlrec_runtime.scoring.scorer import SCORING_BATCH
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.options import MetricOptions
from sqlrec_runtime.tasks.job import Job, open_model, task


@task
def evaluate(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    label: str | None,
    options: Mapping[str, Any],
) -> None:
    """Measure the model on the labelled rows of `data`, each of which counts once."""
    job, settings = Job(program), statement_settings("EVALUATE", MetricOptions, options)
    stored, loaded = open_model(store, model)
    trained, dataset = stored.metadata.label, Dataset(job.folder / data)
    names = metrics_for(trained, settings.metrics, settings.group)
    wanted = replace(trained, column=label or trained.column)
    targets = targets_of(dataset, wanted, stored.metadata.features, None, settings.group)
    batch_size = stored.metadata.options.get("train.batch_size", SCORING_BATCH)
    rows = first_rows(targets.labelled(), settings.steps, batch_size)
    values, parts = (
        segments(dataset, settings.segment, rows)
        if settings.segment
        else (None, [np.arange(len(rows))])
    )
    if trained.task == "retrieval":
        examples = examples_of(loaded, dataset, targets, rows)
        found = [
            measure_examples(loaded, examples._replace(rows=rows[part], others=rows), names)
            for part in parts
        ]
    else:
        outputs, losses = score_rows(loaded, dataset, targets, rows)
        quiet = len(parts) > 1
        found = [
            measure(loaded.objective, outputs[p], targets.take(rows[p]), names, losses[p], quiet)
            for p in parts
        ]
    if values is not None:
        pq.write_table(
            pa.table([values], [dataset.columns.bind(str(settings.segment))]),
            job.folder / "segments.parquet",
        )
    results = [
        {"loss": each.pop("loss"), "rows": len(part), **each}
        for each, part in zip(found, parts, strict=True)
    ]
    emit(Finished({"results": results}))
