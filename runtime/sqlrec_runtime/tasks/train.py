"""TO TRAIN: choose the rows, fit, measure, save."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.split import split_rows
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.families.network.custom_model import constructor
from sqlrec_runtime.families.network.training.learner import NetworkFitter
from sqlrec_runtime.families.network.training.schedule import LoopState
from sqlrec_runtime.families.network.training.team import Team
from sqlrec_runtime.families.rows import Fitted, Fitter, History, Rows
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.cluster import Member, Shape
from sqlrec_runtime.spec.columns import Feature, Label, as_one
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.spec.warm_start import check_inheritance
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import StoredModel
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.journal import Journal
from sqlrec_runtime.tasks.recipe import Recipe
from sqlrec_runtime.tasks.scoring import first_rows, segments

_SHOWN_SEGMENTS = 50
_SHAPE = {"num_workers", "num_ps", "num_evaluator"}


@task
def train(
    program: str,
    *,
    data: str,
    model: str,
    features: list[Feature],
    label: Label | list[Label],
    options: Mapping[str, Any],
    into: str,
    store: str,
    validation_data: str | None = None,
    warm_start: str | None = None,
    warm_start_store: str | None = None,
) -> None:
    """Train on the Parquet file `data`, and save a new version of `into`."""
    label = as_one(label)
    job, settings = Job(program), TrainSettings.read(find_model(model), options)
    recipe = Recipe(job, features, label, job.store(store), ModelRef.parse(into).name)
    metrics_for(label, settings.validation.metrics, settings.validation.group)
    if not features:
        raise Error("There are no features to train on.")
    _set_threads(settings)
    if settings.model_type.is_own:
        constructor(
            model, label.outputs, settings.keywords
        )  # Fail now, rather than after the encoding.
    member, inputs = Member.find(_arguments(program)), [data, *filter(None, [validation_data])]

    def open_base() -> StoredModel | None:
        if warm_start is None:
            return None
        base = job.store(warm_start_store or store).open(ModelRef.parse(warm_start))
        check_inheritance(base.metadata, settings, features, label)
        return base

    if member is None and Shape.of(settings.cluster).is_cluster:
        from sqlrec_runtime.tasks.local_cluster import train_here

        _finish([train_here(recipe, settings, open_base())], Journal(job, inputs, Team()))
        return
    if (
        member is None
        and not job.is_in_pod
        and (unused := settings.cluster.model_fields_set - _SHAPE)
    ):
        names = listing(f"train.{name}" for name in sorted(unused))
        emit(Notice(f"One process trains here, and these are for a cluster: {names}."))
    with _joined(member, settings, job) as team:
        journal = Journal(job, inputs, team) if job.resumable else None
        was_saved = journal is not None and team.agreed(lambda: recipe.recall(journal))
        if was_saved and settings.train.online_by is None:
            results = [_result(recipe.saved_before.metadata)] if recipe.saved_before else []
            recipe.keep_newest(settings.train.keep_versions if team.is_chief else None)
        else:
            results = _train(recipe, settings, open_base(), inputs, journal, team)
    _finish(results, journal)


def _arguments(program: str) -> list[str]:
    """Those of a program that was started by hand."""
    started = Path(sys.orig_argv[-len(sys.argv)]).absolute()
    return sys.argv[1:] if started == Path(program).absolute() else []


def _joined(
    member: Member | None, settings: TrainSettings, job: Job
) -> AbstractContextManager[Team]:
    if member is None:
        return nullcontext(Team())
    from sqlrec_runtime.families.network.cluster.joining import joined

    return joined(member, settings, job)


def _train(
    recipe: Recipe,
    settings: TrainSettings,
    base: StoredModel | None,
    inputs: list[str],
    journal: Journal | None,
    team: Team,
) -> list[dict[str, Any]]:
    job, features, label = recipe.job, recipe.features, recipe.label
    dataset, checkpoints = Dataset(job.folder / inputs[0]), journal.blobs if journal else None
    with _board(settings.train.tensorboard if team.is_chief else None, recipe.name) as board:
        fitter = _fitter_for(settings)(
            features, label, settings, job.folder, base, checkpoints, board, team
        )
        if settings.train.online_by is not None:
            from sqlrec_runtime.tasks.online import train_online

            return train_online(recipe, fitter, dataset, journal)
        everything = [recipe.read(dataset, settings)]
        for file in inputs[1:]:
            held_out = Dataset(job.folder / file, "validation.select")
            everything.append(recipe.read(held_out, settings, needs_weight=False))
        return _train_once(recipe, fitter, everything, journal)


def _train_once(
    recipe: Recipe, fitter: Fitter, everything: list[Rows], journal: Journal | None
) -> list[dict[str, Any]]:
    training, validation = split_rows(everything, fitter.label, fitter.settings)
    dropped = 1 - fitter.settings.train.negative_sample_rate
    count = len(training.rows) - int(
        dropped * np.count_nonzero(training.targets.labels[training.rows] == 0)
    )
    settings, base = fitter.settings.suited_to(count, recipe.fields), fitter.base
    if fitter.label.task == "retrieval" and validation is not None:
        emit(Notice("The validation loss that is shown is 1 - recall@10, over all items."))
    if validation is not None and not settings.model_type.trees:
        rows = first_rows(
            validation.rows, settings.validation.steps, settings.train.batch_size or 1
        )
        validation = validation._replace(rows=rows)
    fitted, metrics = _fit(
        replace(fitter, settings=settings), everything, training, validation, journal
    )
    if not fitter.team.is_chief:
        return []
    steps = fitted.history.state.updates + (base.metadata.steps if base else 0)
    facts = {
        "metrics": metrics,
        "rows": fitted.history.rows,
        "steps": steps,
        "slices": base.metadata.slices if base else {},
    }
    return [_result(recipe.save(fitted, settings, base, base, **facts).metadata)]


def _fitter_for(settings: TrainSettings) -> type[Fitter]:
    if not settings.model_type.trees:
        return NetworkFitter
    from sqlrec_runtime.families.trees.boosting import TreeFitter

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
    run = full_path(folder) / name / datetime.now(UTC).strftime("%Y%m%d-%H%M%S.%f")[:-3]
    with closing(Board(run)) as board:
        emit(Notice(f"To watch: tensorboard --logdir {folder}"))
        yield board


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
    from sqlrec_runtime.metrics.rows import measure_model

    metrics = (
        measure_model(fitted.model, fitted.prepared.validation) if fitter.team.is_chief else {}
    )
    metrics |= fitted.metrics
    if (segment := fitter.settings.validation.segment) and validation and fitter.team.is_chief:
        _report_segments(fitted, validation.dataset, segment)
    history = fitted.history
    if not fitter.settings.validation.refit:
        return fitted, metrics
    if journal is not None:
        journal.note("validated", [metrics, [asdict(history.state), *history[1:]]])
    emit(Notice("Training again, on the validation rows too."))
    del fitted  # Its tables may take most of the memory.
    return fitter.fit(everything, None, replay=history), metrics


def _report_segments(fitted: Fitted, dataset: Dataset, column: str) -> None:
    from sqlrec_runtime.metrics.rows import measure_model

    held_out = fitted.prepared.validation
    assert held_out is not None
    values, parts = segments(dataset, column, held_out.rows)
    for value, part in zip(values[:_SHOWN_SEGMENTS].to_pylist(), parts, strict=False):
        metrics = measure_model(
            fitted.model, held_out._replace(rows=held_out.rows[part]), quiet=True
        )
        found = ", ".join(
            f"{name} {each:.4g}" for name, each in metrics.items() if each is not None
        )
        emit(Notice(f"{column} = {value}: {len(part):,} rows, {found}"))
    if len(parts) > _SHOWN_SEGMENTS:
        emit(Notice(f"TO EVALUATE gives all {len(parts):,} segments."))


def _result(saved: ModelMetadata) -> dict[str, Any]:
    result = {"model": saved.name, "version": saved.version, "rows": saved.rows}
    return result | {"seconds": saved.seconds} | saved.metrics


def _finish(results: list[dict[str, Any]], journal: Journal | None) -> None:
    if journal is not None and not has_listener():  # A front removes the folder once it knows.
        journal.clear()
    emit(Finished({"results": results}))
