"""TO EVALUATE."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.labels import read_targets
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.options import MetricOptions
from sqlrec_runtime.spec.settings import statement_settings
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.metrics import measure
from sqlrec_runtime.tasks.scoring import first_rows, open_model, stretches
from sqlrec_runtime.training.model import SCORING_BATCH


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
    trained, dataset = stored.metadata.labels[0], Dataset(job.folder / data)
    names = metrics_for(trained.task, settings.metrics, settings.group)
    targets = read_targets(
        dataset, replace(trained, column=label or trained.column), None, settings.group
    )
    batch_size = stored.metadata.options.get("train.batch_size", SCORING_BATCH)
    rows = first_rows(targets.labelled(), settings.steps, batch_size)
    outputs, losses, start = [], [], 0
    for stretch in stretches(loaded, dataset):
        here = rows[slice(*np.searchsorted(rows, [start, start + len(stretch)]))]
        outputs.append(loaded.outputs(stretch, here - start))
        losses.append(loaded.losses(stretch, here - start, targets.labels[here], outputs[-1]))
        start += len(stretch)
    values = measure(
        loaded.objective, np.concatenate(outputs), targets.take(rows), names, np.concatenate(losses)
    )
    emit(Finished({"loss": values.pop("loss"), "rows": len(rows), **values}))
