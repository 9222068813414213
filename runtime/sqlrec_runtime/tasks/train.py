"""TO TRAIN: choose the rows, fit, measure, save."""

import platform
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tensorflow as tf

from sqlrec_runtime import __version__
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.labels import read_targets
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.models.own import constructor
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.saving.model import save_model
from sqlrec_runtime.spec.columns import Embedding, Feature, Label, columns_of
from sqlrec_runtime.spec.events import Finished, Notice, Started
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.spec.warm_start import check_inheritance
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.journal import Journal
from sqlrec_runtime.tasks.scoring import first_rows
from sqlrec_runtime.training.board import Board
from sqlrec_runtime.training.fit import NetworkFitter
from sqlrec_runtime.training.fitter import Fitted, Fitter, History, Rows
from sqlrec_runtime.training.schedule import LoopState
from sqlrec_runtime.training.split import shuffled_rows, split_rows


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
    warm_start: str | None = None,
    warm_start_store: str | None = None,
) -> None:
    """Train on the Parquet file `data`, and save a new version of `into`."""
    started = time.monotonic()
    job, settings = Job(program), TrainSettings.read(find_model(model), options)
    name, models = ModelRef.parse(into).name, open_store(store)
    metrics_for(label.task, settings.validation.metrics, settings.validation.group)
    if not features:
        raise Error("There are no features to train on.")
    _set_threads(settings)
    if settings.model_type.is_own:
        constructor(
            model, label.outputs, settings.keywords
        )  # Fail now, rather than after the encoding.
    journal = Journal(job, [data, *filter(None, [validation_data])]) if job.resumable else None
    if journal is not None and (saved := _saved_before(journal, models, name, job)):
        _keep_newest(models, name, settings.train.keep_versions)
        _finish(saved, journal)
        return
    base = (
        open_store(warm_start_store or store).open(ModelRef.parse(warm_start))
        if warm_start
        else None
    )
    if base is not None:
        check_inheritance(base.metadata, settings, features, label)

    def read(file: str, title: str, weighted: bool) -> Rows:
        dataset = Dataset(job.folder / file, title)
        weight = settings.weight_column
        weight = weight if weight and (weighted or dataset.columns.find(weight)) else None
        targets = read_targets(dataset, label, weight, settings.validation.group)
        columns = [
            *columns_of(features),
            label.column,
            *filter(None, [weight, settings.validation.group]),
        ]
        return Rows(dataset, targets, shuffled_rows(dataset, columns, targets, settings.train.seed))

    everything = [read(data, "The query", weighted=True)]
    if validation_data is not None:
        everything.append(read(validation_data, "validation.select", weighted=False))
    training, validation = split_rows(everything, label, settings)
    fields = sum(isinstance(feature, Embedding) for feature in features)
    settings = settings.suited_to(len(training.rows), fields)
    if validation is not None and not settings.model_type.trees:
        rows = first_rows(
            validation.rows, settings.validation.steps, settings.train.batch_size or 1
        )
        validation = validation._replace(rows=rows)

    with _board(settings.train.tensorboard, name) as board:
        checkpoints = journal.blobs if journal else None
        fitter = _fitter_for(settings)(
            features, label, settings, job.folder, base, checkpoints, board
        )
        fitted, metrics = _fit(fitter, everything, training, validation, journal)

    emit(Started("Saving"))
    with models.upload(name) as upload:
        save_model(upload, fitted)
        metadata = ModelMetadata(
            type=settings.model_type.name,
            created=datetime.now(UTC),
            statement=job.statement,
            program=job.program.read_text("utf-8"),
            features=features,
            labels=[label],
            options=settings.values(),
            summary=fitted.prepared.summary,
            metrics=metrics,
            rows=fitted.history.rows,
            steps=fitted.history.state.updates + (base.metadata.steps if base else 0),
            seconds=round(time.monotonic() - started, 2),
            libraries=_libraries(),
            warm_start=str(base) if base else None,
        )
        version = models.commit(name, upload, metadata, job.id)
    _keep_newest(models, name, settings.train.keep_versions)
    _finish(metadata.model_copy(update={"name": name, "version": version}), journal)


def _fitter_for(settings: TrainSettings) -> type[Fitter]:
    if not settings.model_type.trees:
        return NetworkFitter
    from sqlrec_runtime.trees.fit import TreeFitter

    return TreeFitter


def _set_threads(settings: TrainSettings) -> None:
    if settings.model_type.trees:
        return
    threading, options = tf.config.threading, settings.train
    try:
        if options.intra_threads:
            threading.set_intra_op_parallelism_threads(options.intra_threads)
        if options.inter_threads:
            threading.set_inter_op_parallelism_threads(options.inter_threads)
    except RuntimeError:
        raise Error(
            "The thread options need a process in which TensorFlow has not run yet."
        ) from None


@contextmanager
def _board(folder: str | None, name: str) -> Iterator[Board | None]:
    if folder is None:
        yield None
        return
    run = Path(folder).expanduser() / name / datetime.now(UTC).strftime("%Y%m%d-%H%M%S.%f")[:-3]
    with closing(Board(run)) as board:
        emit(Notice(f"To watch: tensorboard --logdir {folder}"))
        yield board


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
    journal: Journal | None,
) -> tuple[Fitted, dict[str, Any]]:
    if noted := journal and journal.recall("validated"):
        metrics, (state, *sizes) = noted
        return fitter.fit(everything, None, History(LoopState(**state), *sizes)), metrics
    fitted = fitter.fit([training], validation)
    if fitted.prepared.validation is None:
        return fitted, {}
    # scikit-learn takes a second to import, which a run without validation need not wait for.
    from sqlrec_runtime.tasks.metrics import measure_model

    metrics = measure_model(fitted.model, fitted.prepared.validation) | fitted.metrics
    history = fitted.history
    if not fitter.settings.validation.refit:
        return fitted, metrics
    if journal is not None:
        journal.note("validated", [metrics, [asdict(history.state), *history[1:]]])
    emit(Notice("Training again, on the validation rows too."))
    del fitted  # Its tables may take most of the memory.
    return fitter.fit(everything, None, replay=history), metrics


def _keep_newest(models: ModelStore, name: str, count: int | None) -> None:
    try:
        if count and (dropped := models.keep_newest(name, count)):
            versions = listing(f"{name}@{version}" for version in dropped)
            emit(Notice(f"Dropped {versions}, as train.keep_versions is {count}."))
    except Error as error:  # The new version stands.
        emit(Notice(f"Older versions of {name} were not dropped. {error}", warning=True))


def _finish(saved: ModelMetadata, journal: Journal | None) -> None:
    if journal is not None and not has_listener():  # A front removes the folder once it knows.
        journal.clear()
    result = {"model": saved.name, "version": saved.version, "rows": saved.rows}
    emit(Finished(result | {"seconds": saved.seconds} | saved.metrics))


def _libraries() -> dict[str, str]:
    names = [name for name in ("tensorflow", "keras", "numpy", "xgboost") if name in sys.modules]
    versions: dict[str, str] = {name: sys.modules[name].__version__ for name in names}
    return {"sqlrec": __version__, "python": platform.python_version(), **versions}
