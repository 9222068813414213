"""TO TRAIN: choose the rows, fit, measure, save."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.split import Rows, split_rows
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.base import (
    Family,
    Fitted,
    Team,
    Training,
    TrainsOnClusters,
    family_of,
    load_scorer,
)
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.features.saving import stored_id_rule
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.measuring import measure_examples
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.scoring.datasets import first_rows, segments
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.cluster import Member, Shape, idle_gpus
from sqlrec_runtime.spec.columns import Feature, Label, as_one
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.catalog import find_model
from sqlrec_runtime.spec.models.search_checks import own_space
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import check_inheritance, inherited_options
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.search import PREFIXES
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.remote import retry_timeout
from sqlrec_runtime.store.store import StoredModel
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.training.baseline import compare_with_linear
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.plausibility import labels_are_implausible, refit_did_harm
from sqlrec_runtime.tasks.training.recipe import Recipe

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
    inherit_options: bool = False,
    time: str | None = None,
    latest_by: str | None = None,
    id_types: Mapping[str, str] | None = None,
    sides: Mapping[str, list[str]] | None = None,
    stated_dims: Sequence[str] = (),
) -> None:
    """Train on the Parquet file `data`, and save a new version of `into`.

    With `inherit_options`, those that are not given come from the version that `warm_start` names.
    `time` is the column that orders a retriever's events, and `id_types` are the SQL types in which
    its lists give ids. For train.negatives, `sides` has the columns of the user and of the item.
    Validation holds out the rows that are latest by the column `latest_by`, unless an option says
    otherwise. A search of embedding.dim leaves the columns in `stated_dims` as they are.
    """
    label = as_one(label)
    job, kind = Job(program), find_model(model)
    if inherit_options and warm_start:
        earlier = job.store(warm_start_store or store).open(ModelRef.parse(warm_start))
        options = inherited_options(earlier.metadata, kind, options)
    if validation_data and (
        kind.tunes_itself or any(n.startswith((*PREFIXES, "tune.")) for n in options)
    ):
        options = {"validation.select": validation_data, **options}  # So that none splits again
    settings = TrainSettings.read(kind, options)
    if space := own_space(settings, options, warm_start is not None):
        settings = TrainSettings.read(kind, {**options, **space})
    settings = replace(settings, row_time=latest_by)
    label = settings.own_label or label  # An edited program may ask for other clusters.
    recipe = Recipe(job, features, label, job.store(store), ModelRef.parse(into).name)
    recipe.time_column, recipe.id_types = time, dict(id_types or {})
    recipe.sides, recipe.stated_dims = sides or {}, list(stated_dims)
    if kind.tunes_itself and not settings.space:
        recipe.trials = Trials.of(settings.tune, settings.tuned_metric(label))
    if settings.negatives.negatives and not sides:
        raise Error('train.negatives needs sides={"user": […], "item": […]} in the program.')
    metrics_for(label, settings.validation.metrics, settings.validation.group)
    if not features:
        raise Error("There are no features to train on.")
    family = None if kind.learns_from_events else family_of(kind)
    if family is not None:
        family.set_up(settings, label)
    member, inputs = Member.find(_arguments(program)), [data, *filter(None, [validation_data])]

    if member is not None:
        settings = _as_a_member(settings)

    def open_base() -> StoredModel | None:
        if warm_start is None:
            return None
        base = job.store(warm_start_store or store).open(ModelRef.parse(warm_start))
        check_inheritance(base.metadata, settings, features, label)
        return base

    if member is None and Shape.of(settings.cluster).is_cluster:
        from sqlrec_runtime.tasks.training.local_cluster import train_here

        _finish(train_here(recipe, settings, open_base()), Journal(job, inputs, Team()))
        return
    is_launched = member is not None or job.is_in_pod
    if is_launched:
        _warn_of_gpus(family, member, settings)
    elif unused := settings.cluster.model_fields_set - _SHAPE:
        names = listing(f"train.{name}" for name in sorted(unused))
        emit(Notice(f"One process trains here, and these are for a cluster: {names}."))
    # A cluster's hours of work are not to end with a short outage of the store.
    patience = settings.cluster.peer_timeout_secs if is_launched else 0
    with retry_timeout(patience), recipe.endings, _joined(family, member, settings, job) as team:
        journal = Journal(job, inputs, team) if job.resumable else None
        was_saved = journal is not None and team.agreed(lambda: recipe.recall(journal))
        if was_saved and settings.train.online_by is None:
            results = [_result(recipe.saved_before.metadata)] if recipe.saved_before else []
            recipe.keep_newest(settings.train.keep_versions if team.is_chief else None)
        elif family is None:
            from sqlrec_runtime.tasks.training.train_events import train_on_events

            results = [_result(train_on_events(recipe, settings, inputs, journal).metadata)]
        else:
            results = _train(recipe, family, settings, open_base(), inputs, journal, team)
    with retry_timeout(patience):
        _finish(results, journal)


def _arguments(program: str) -> list[str]:
    """Those of a program that was started by hand."""
    started = Path(sys.orig_argv[-len(sys.argv)]).absolute()
    return sys.argv[1:] if started == Path(program).absolute() else []


def _as_a_member(settings: TrainSettings) -> TrainSettings:
    if settings.space:
        raise Error("A search runs in one process. Leave the cluster out.")
    if settings.given.get("train.average"):
        emit(Notice("train.average has no effect: a cluster keeps its last weights."))
    return settings.on_a_cluster()


def _joined(
    family: Family | None, member: Member | None, settings: TrainSettings, job: Job
) -> AbstractContextManager[Team]:
    if member is None:
        return nullcontext(Team())
    if not isinstance(family, TrainsOnClusters):
        raise Error(f"{settings.title} runs in one process. Leave the cluster out.")
    if settings.train.online_by and (member.role == "evaluator" or not member.shape.servers):
        raise Error(
            "Online training runs in one process, or on parameter servers with no evaluator. "
            "Give --ps_hosts, or leave the cluster out."
        )
    return family.joined(member, settings, job.place)


def _warn_of_gpus(family: Family | None, member: Member | None, settings: TrainSettings) -> None:
    role = member.role if member else "worker"
    warnings = idle_gpus(settings.cluster) if member is None or member.is_chief else []
    is_asked = role in ("worker", "evaluator") and getattr(settings.cluster, f"{role}_gpu")
    if is_asked and isinstance(family, TrainsOnClusters) and not family.gpus():
        warnings.append(
            f"train.{role}_gpu asks for a GPU, and TensorFlow sees none, so the {role} runs on "
            "the CPU. Add tensorflow[and-cuda] to the image, and check the node's driver."
        )
    for text in warnings:
        emit(Notice(text, warning=True))


def _train(
    recipe: Recipe,
    family: Family,
    settings: TrainSettings,
    base: StoredModel | None,
    inputs: list[str],
    journal: Journal | None,
    team: Team,
) -> list[dict[str, Any]]:
    job, features, label = recipe.job, recipe.features, recipe.label
    recipe.settle_date_order(Dataset(job.folder / inputs[0]), base)
    if base is not None:
        recipe.id_rule = stored_id_rule(base)
    if settings.negatives.negatives:
        from sqlrec_runtime.tasks.training.negatives import with_negatives

        inputs = with_negatives(recipe, settings, inputs, journal)
    dataset, checkpoints = Dataset(job.folder / inputs[0]), journal.blobs if journal else None
    with _board(settings.train.tensorboard if team.is_chief else None, recipe.name) as board:
        training = Training(features, label, settings, job.folder, base, checkpoints, board, team)
        training = replace(training, trials=recipe.trials, started=recipe.started)
        if settings.train.online_by is not None:
            from sqlrec_runtime.tasks.training.online import train_online

            return train_online(recipe, family, training, dataset, journal)
        everything = [recipe.read(dataset, settings)]
        for file in inputs[1:]:
            held_out = Dataset(job.folder / file, "validation.select")
            everything.append(recipe.read(held_out, settings, needs_weight=False))
        return _train_once(recipe, family, training, everything, journal)


def _train_once(
    recipe: Recipe,
    family: Family,
    training: Training,
    everything: list[Rows],
    journal: Journal | None,
) -> list[dict[str, Any]]:
    base, is_chief = training.base, training.team.is_chief
    if base and labels_are_implausible(everything[0], training.label, partial(load_scorer, base)):
        return [_result(recipe.save_unchanged(base).metadata)] if is_chief else []
    rows, validation, is_by_time = split_rows(
        everything, training.label, training.settings, recipe.date_order
    )
    if not is_by_time:
        training = replace(training, settings=replace(training.settings, row_time=None))
    held_out = len(validation.rows) if validation else 0
    if base and training.settings.updates_once(base.metadata.options, held_out):
        emit(Notice("The validation rows are too few to tell when to stop, so this is one epoch."))
        training = replace(training, settings=training.settings.at({"train.epoch": 1}))
    settings = training.suited_to(rows).settings
    if training.label.task == "retrieval" and validation is not None:
        emit(Notice("The validation loss that is shown is 1 - recall@10, over all items."))
    if validation is not None and not settings.model_type.why_ignored("validation.steps"):
        steps, batch_size = settings.validation.steps, settings.train.batch_size or 1
        validation = validation._replace(rows=first_rows(validation.rows, steps, batch_size))
    searched: list[Fitted] = []
    if settings.space:
        from sqlrec_runtime.tasks.training.search_rows import search_rows

        training, *searched = search_rows(recipe, family, training, rows, validation, journal)
        recipe.features, settings = training.features, training.settings
    else:
        training = replace(training, settings=settings)

    def first_fit() -> Fitted:
        return (
            searched.pop()
            if searched
            else family.fit(training, family.prepare(training, [rows], validation))
        )

    refits = settings.refits and not recipe.is_interrupted
    fitted, metrics = _fit(family, training, first_fit, everything if refits else None, journal)
    if not is_chief:
        return []
    # A retrieval's loss depends on the items that compete, so two models' losses do not compare.
    can_compare = refits and training.label.task != "retrieval"
    if base and can_compare and refit_did_harm(everything[0], fitted.scorer, load_scorer(base)):
        return [_result(recipe.save_unchanged(base).metadata)]
    if settings.negatives.negatives and not settings.negatives.negatives_from:
        # TO MONITOR will be given real rows, and no drawn ones.
        fitted = replace(fitted, prepared=fitted.prepared.only_positives())
    recipe.log = EventLog.load(base) if base else None
    recipe.keep_events(everything[0].dataset, settings)
    facts = {
        "summary": fitted.prepared.summary,
        "metrics": metrics,
        "rows": fitted.rows,
        "steps": fitted.steps + (base.metadata.steps if base else 0),
        "slices": base.metadata.slices if base else {},
    }
    saved = recipe.save(lambda upload: family.save(upload, fitted, base), settings, base, **facts)
    return [_result(saved.metadata)]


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
    family: Family,
    training: Training,
    first_fit: Callable[[], Fitted],
    everything: list[Rows] | None,
    journal: Journal | None,
) -> tuple[Fitted, dict[str, Any]]:
    """With `everything`, the model is fitted again on those rows once it is measured."""

    def refit(course: Any) -> Fitted:
        assert everything is not None
        return family.fit(training, family.prepare(training, everything, None, False), course)

    if noted := everything and journal and journal.recall("validated"):
        return refit(noted[1]), noted[0]
    fitted = first_fit()
    validation = fitted.prepared.sources[1]
    held_out, options = fitted.prepared.validation, training.settings.validation
    if held_out is None or validation is None:
        return fitted, {}
    metrics = {}
    if training.team.is_chief:
        names = training.settings.metric_names(training.label)
        metrics = measure_examples(fitted.scorer, held_out, names) | fitted.metrics
        compare_with_linear(training, fitted, metrics)
        if options.segment:
            _report_segments(fitted, names, validation.dataset, options.segment)
    if everything is None:
        return fitted, metrics
    course = fitted.course
    if journal is not None:
        journal.note("validated", [metrics, course])
    emit(Notice("Training again, on the validation rows too."))
    del fitted, held_out  # Its tables may take most of the memory.
    return refit(course), metrics


def _report_segments(fitted: Fitted, names: list[str], dataset: Dataset, column: str) -> None:
    held_out = fitted.prepared.validation
    assert held_out is not None
    values, parts = segments(dataset, column, held_out.rows)
    for value, part in zip(values[:_SHOWN_SEGMENTS].to_pylist(), parts, strict=False):
        metrics = measure_examples(
            fitted.scorer, held_out._replace(rows=held_out.rows[part]), names, quiet=True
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
