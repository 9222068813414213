"""TO TRAIN: choose the rows, fit, measure, save."""

import platform
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime import __version__
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.labels import read_targets
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.saving.model import save_model
from sqlrec_runtime.spec.columns import Embedding, Feature, Label, columns_of
from sqlrec_runtime.spec.events import Finished, Notice, Started
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.journal import Journal
from sqlrec_runtime.training.fit import Fitted, Fitter, History, Rows
from sqlrec_runtime.training.schedule import LoopState
from sqlrec_runtime.training.split import hold_out_at_random, hold_out_latest, shuffled_rows

_DEFAULT_SPLIT = 0.1
_FEW_ROWS = 50


@task
def train(
    program: str,
    *,
    data: str,
    model: str,
    features: list[Feature],
    label: Label,
    options: Mapping[str, Any],
    into: str,
    store: str,
    validation_data: str | None = None,
) -> None:
    """Train on the Parquet file `data`, and save a new version of `into`."""
    started = time.monotonic()
    job, settings = Job(program), TrainSettings.read(find_model(model), options)
    name, models = ModelRef.parse(into).name, open_store(store)
    metric_names = metrics_for(label.task, settings.validation.metrics)
    if not features:
        raise Error("There are no features to train on.")

    journal = Journal(job, [data, *filter(None, [validation_data])]) if job.resumable else None
    if journal is not None and (saved := _saved_before(journal, models, name, job)):
        _finish(saved, journal)
        return

    def read(file: str, title: str, weighted: bool) -> Rows:
        dataset = Dataset(job.folder / file, title)
        weight = settings.weight_column
        weight = weight if weight and (weighted or dataset.columns.find(weight)) else None
        targets = read_targets(dataset, label, weight)
        columns = [*columns_of(features), label.column, *([weight] if weight else [])]
        return Rows(dataset, targets, shuffled_rows(dataset, columns, targets, settings.train.seed))

    everything = [read(data, "The query", weighted=True)]
    if validation_data is not None:
        everything.append(read(validation_data, "validation.select", weighted=False))
    training, validation = _split(everything, label, settings)

    fields = sum(isinstance(feature, Embedding) for feature in features)
    settings = settings.suited_to(len(training.rows), fields)
    fitter = Fitter(features, label, settings, job.folder, journal.blobs if journal else None)
    fitted, metrics = _fit(fitter, everything, training, validation, metric_names, journal)

    emit(Started("Saving"))
    with models.upload(name) as upload:
        save_model(upload, fitted.model, fitted.optimizer)
        metadata = ModelMetadata(
            type=settings.model_type.name,
            created=datetime.now(UTC),
            statement=job.statement,
            program=job.program.read_text("utf-8"),
            features=features,
            labels=[label],
            options=settings.values(),
            summary=fitted.summary,
            metrics=metrics,
            rows=fitted.history.rows,
            steps=fitted.history.state.updates,
            seconds=round(time.monotonic() - started, 2),
            libraries=_libraries(),
        )
        version = models.commit(name, upload, metadata, job.id)
    _finish(metadata.model_copy(update={"name": name, "version": version}), journal)


def _saved_before(
    journal: Journal, models: ModelStore, name: str, job: Job
) -> ModelMetadata | None:
    """The version that an earlier attempt committed, just before it was killed."""
    versions, attempt = models.versions(name), journal.recall("attempt")
    if attempt is None:
        journal.note("attempt", {"job": job.id, "newest": max(versions, default=0)})
        return None
    job.id = attempt["job"]
    later = (models.open_version(name, each) for each in versions if each > attempt["newest"])
    return next((stored.metadata for stored in later if stored.manifest.job == job.id), None)


def _fit(
    fitter: Fitter,
    everything: list[Rows],
    training: Rows,
    validation: Rows | None,
    metric_names: list[str],
    journal: Journal | None,
) -> tuple[Fitted, dict[str, Any]]:
    if noted := journal and journal.recall("validated"):
        metrics, (state, *sizes) = noted
        return fitter.fit(everything, None, History(LoopState(**state), *sizes)), metrics
    fitted = fitter.fit([training], validation)
    if validation is None:
        return fitted, {}
    metrics, history = _measure(fitted, metric_names), fitted.history
    if not fitter.settings.validation.refit:
        return fitted, metrics
    if journal is not None:
        journal.note("validated", [metrics, [asdict(history.state), *history[1:]]])
    emit(Notice("Training again, on the validation rows too."))
    del fitted  # Its tables may take most of the memory.
    return fitter.fit(everything, None, replay=history), metrics


def _finish(saved: ModelMetadata, journal: Journal | None) -> None:
    if journal is not None and not has_listener():  # A front removes the folder once it knows.
        journal.clear()
    result = {"model": saved.name, "version": saved.version, "rows": saved.rows}
    emit(Finished(result | {"seconds": saved.seconds} | saved.metrics))


def _split(
    everything: list[Rows], label: Label, settings: TrainSettings
) -> tuple[Rows, Rows | None]:
    (dataset, targets, rows), options = everything[0], settings.validation
    if len(rows) < _FEW_ROWS:
        text = f"Only {count_of(len(rows), 'row')} to train on: too few for a model to rely on."
        emit(Notice(text, warning=True))
    if len(everything) == 2:
        return everything[0], everything[1]
    if not settings.validates:
        return everything[0], None

    share = options.split or _DEFAULT_SPLIT
    if options.by is not None:
        held = hold_out_latest(dataset, options.by, rows, share)
        emit(
            Notice(f"Validating on the latest {count_of(int(held.sum()), 'row')} by {options.by}.")
        )
    else:
        classes = None if label.task == "regression" else targets.labels[rows]
        held = hold_out_at_random(rows, classes, share)
    if not held.any():
        emit(Notice("There are too few rows to hold any out, so none are validated.", warning=True))
        return everything[0], None
    parts = Rows(dataset, targets, rows[~held]), Rows(dataset, targets, rows[held])
    if targets.weights is not None and not all(targets.weights[part.rows].any() for part in parts):
        raise Error("All training rows or all validation rows have weight 0. Change the split.")
    return parts


def _measure(fitted: Fitted, names: list[str]) -> dict[str, Any]:
    # scikit-learn takes a second to import, which a run without validation need not wait for.
    from sqlrec_runtime.tasks.metrics import measure

    assert fitted.validation is not None
    data, targets, rows = fitted.validation
    outputs = fitted.model.outputs(data, rows)
    return measure(fitted.model.objective, outputs, targets.take(rows), names)


def _libraries() -> dict[str, str]:
    return {
        "sqlrec": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "numpy": np.__version__,
    }
