"""TO EVALUATE."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.labels import read_targets
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.saving.model import load_model
from sqlrec_runtime.spec.events import Finished, Started
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.settings import evaluate_settings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.metrics import measure
from sqlrec_runtime.tasks.scoring import score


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
    job, settings = Job(program), evaluate_settings(options)
    emit(Started("Loading the model"))
    stored = open_store(store).open(ModelRef.parse(model))
    trained_label, dataset = stored.metadata.labels[0], Dataset(job.folder / data)
    names = metrics_for(trained_label.task, settings.metrics)
    targets = read_targets(
        dataset, replace(trained_label, column=label or trained_label.column), None
    )
    loaded, rows = load_model(stored), targets.labelled()
    outputs = np.concatenate(list(score(loaded, dataset)))
    values = measure(loaded.objective, outputs[rows], targets.take(rows), names)
    emit(Finished({"loss": values.pop("loss"), "rows": len(rows), **values}))
