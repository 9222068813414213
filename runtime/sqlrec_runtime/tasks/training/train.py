"""The task of TO TRAIN: it reads the options, chooses how to train, and reports the saved version.

- The *family* is the implementation behind the model, which learns from rows or from events.
- The *base* is the stored version that a warm start (USING) begins from.
- A *member* is one process of a cluster. Each member runs this same task. The *team* is how they
  agree on things, and its *chief* saves the model. One process alone is a team too.
- The *journal* holds the checkpoints and notes from which an interrupted job resumes.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from sqlrec_runtime.catalog.loading import family_of, load_scorer
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.base import Family, RowFamily, Team, Training, TrainsOnClusters
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.features.saving import stored_id_rule
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.spec.cluster import Member, Shape, idle_gpu_warnings
from sqlrec_runtime.spec.columns import Feature, Label, as_one
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.reading import read_settings
from sqlrec_runtime.spec.models.search_policy import implied_space
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import check_inheritance, inherited_options
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.remote import retry_timeout
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.training.event_fitting import EventFitting
from sqlrec_runtime.tasks.training.fitting import fit_and_save
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.local_cluster import train_on_local_cluster
from sqlrec_runtime.tasks.training.negatives import with_negatives
from sqlrec_runtime.tasks.training.online import train_online
from sqlrec_runtime.tasks.training.plausibility import labels_are_implausible
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.row_fitting import RowFitting
from sqlrec_runtime.tasks.training.tower_fitting import TowerFitting

# The train.* options that count a cluster's processes
_SHAPE_OPTIONS = {"num_workers", "num_ps", "num_evaluator"}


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
    kind: str | None = None,
    latest_by: str | None = None,
    id_types: Mapping[str, str] | None = None,
    sides: Mapping[str, list[str]] | None = None,
    stated_dims: Sequence[str] = (),
) -> None:
    """Trains on the Parquet file `data`, and saves a new version of the model `into`.

    - `program` is the path of the generated program. The data files are in its folder.
    - `inherit_options`: options that are not given come from the version `warm_start`.
    - `time` and `kind` are the columns that say when each event happened and what it was.
    - `latest_by` is the column by which the latest rows are held out, unless an option says
      otherwise.
    - `id_types` has the SQL type of each id column, in which TO RECOMMEND gives the ids back.
    - `sides` has the names of the columns FOR user and FOR item, under "user" and "item". Only
      train.negatives needs it.
    - `stated_dims` are the columns whose width a search of embedding.dim leaves as it is.
    """
    label = as_one(label)
    job = Job(program)
    model_type = find_model(model)
    if inherit_options and warm_start:
        earlier = job.store(warm_start_store or store).open(ModelRef.parse(warm_start))
        options = inherited_options(earlier.metadata, model_type, options)
    if validation_data:
        # With this option set, no rows are split off from the training data.
        options = {"validation.select": validation_data, **options}
    settings = read_settings(model_type, options)
    if space := implied_space(settings, options, is_warm=warm_start is not None):
        settings = read_settings(model_type, {**options, **space})
    settings = replace(settings, row_time=latest_by)
    # A clustering model's label follows from its options, which a user may have edited.
    label = column_policy(settings).own_label or label
    recipe = Recipe(job, features, label, job.store(store), ModelRef.parse(into).name)
    recipe.time_column = time
    recipe.kind_column = kind
    recipe.id_types = dict(id_types or {})
    recipe.sides = sides or {}
    recipe.stated_dims = list(stated_dims)
    if settings.negatives.negatives and not sides:
        raise Error('train.negatives needs sides={"user": […], "item": […]} in the program.')
    # This raises for an unsuitable metric, before any time is spent on training.
    metrics_for(label, settings.validation.metrics, settings.validation.group)
    if not features:
        raise Error("There are no features to train on.")
    family = family_of(model_type)
    family.set_up(settings, label)
    member = Member.find(_arguments(program))
    inputs = [data, *filter(None, [validation_data])]

    if member is not None:
        settings = _as_a_member(family, settings)

    def open_base() -> StoredModel | None:
        if warm_start is None:
            return None
        base = job.store(warm_start_store or store).open(ModelRef.parse(warm_start))
        check_inheritance(base.metadata, settings, features, label)
        return base

    if member is None and Shape.of(settings.cluster).is_cluster:
        _finish(train_on_local_cluster(recipe, settings, open_base()), Journal(job, inputs, Team()))
        return
    is_launched = member is not None or job.is_in_pod
    if is_launched:
        _warn_of_gpus(family, member, settings)
    elif unused := settings.cluster.model_fields_set - _SHAPE_OPTIONS:
        names = listing(f"train.{name}" for name in sorted(unused))
        emit(Notice(f"One process trains here, and these options are for a cluster: {names}."))
    # A short outage of the store must not end a cluster's hours of work.
    retry_seconds = settings.cluster.peer_timeout_secs if is_launched else 0
    with (
        retry_timeout(retry_seconds),
        recipe.endings,
        _join_team(family, member, settings, job) as team,
    ):
        journal = Journal(job, inputs, team) if job.resumable else None
        was_saved = journal is not None and team.agreed(lambda: recipe.recall(journal))
        if was_saved and settings.train.online_by is None:
            results = _results(recipe.saved_before)
            recipe.keep_newest(settings.train.keep_versions if team.is_chief else None)
        else:
            results = _train(recipe, family, settings, open_base(), inputs, journal, team)
    with retry_timeout(retry_seconds):
        _finish(results, journal)


def _arguments(program: str) -> list[str]:
    """The command-line arguments, if the program was started by hand rather than inside a worker."""
    started = Path(sys.orig_argv[-len(sys.argv)]).absolute()
    return sys.argv[1:] if started == Path(program).absolute() else []


def _as_a_member(family: Family, settings: TrainSettings) -> TrainSettings:
    """Checks the settings for use in a cluster, and lets the family adapt them."""
    if settings.space:
        raise Error("A search runs in one process. Leave the cluster out.")
    if settings.given.get("train.average"):
        emit(Notice("train.average has no effect: a cluster keeps its last weights."))
    return family.member_settings(settings)


def _join_team(
    family: Family, member: Member | None, settings: TrainSettings, job: Job
) -> AbstractContextManager[Team]:
    """A context in which this process is connected to its cluster, if it has one."""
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


def _warn_of_gpus(family: Family, member: Member | None, settings: TrainSettings) -> None:
    role = member.role if member else "worker"
    warnings = idle_gpu_warnings(settings.cluster) if member is None or member.is_chief else []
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
    """Reads the input in the form that the family learns from, and trains on it."""
    if isinstance(family, RowFamily):
        return _train_on_rows(recipe, family, settings, base, inputs, journal, team)
    assert isinstance(family, EventFamily)
    fitting = EventFitting(recipe, family, settings, inputs, base)
    return _results(fit_and_save(recipe, fitting, journal))


def _train_on_rows(
    recipe: Recipe,
    family: RowFamily,
    settings: TrainSettings,
    base: StoredModel | None,
    inputs: list[str],
    journal: Journal | None,
    team: Team,
) -> list[dict[str, Any]]:
    """Trains a model that learns from rows: online, or in one fit. Returns the result's rows."""
    job = recipe.job
    label = recipe.label
    recipe.settle_date_order(Dataset(job.folder / inputs[0]), base)
    if base is not None:
        recipe.id_rule = stored_id_rule(base)
    if settings.negatives.negatives:
        inputs = with_negatives(recipe, settings, inputs, journal)
    dataset = Dataset(job.folder / inputs[0])
    checkpoints = journal.blobs if journal else None
    with _tensorboard(settings.train.tensorboard if team.is_chief else None, recipe.name) as board:
        training = Training(
            recipe.features, label, settings, job.folder, base, checkpoints, board, team
        )
        training = replace(training, started=recipe.started)
        if settings.train.online_by is not None:
            return train_online(recipe, family, training, dataset, journal)
        recipe.log = EventLog.load(base) if base else None
        everything = [recipe.read(dataset, settings)]
        for file in inputs[1:]:
            held_out = Dataset(job.folder / file, "validation.select")
            everything.append(recipe.read(held_out, settings, is_validation=True))
        if base and labels_are_implausible(everything[0], label, partial(load_scorer, base)):
            return _results(recipe.save_unchanged(base, settings) if team.is_chief else None)
        fitting_class = RowFitting if recipe.event_columns(settings) is None else TowerFitting
        if fitting_class is RowFitting and settings.given.get("model.index") == "approximate":
            raise Error("model.index needs an id FOR user and an id FOR item, such as item_id.")
        fitting = fitting_class(recipe, family, training, everything, journal)
        return _results(fit_and_save(recipe, fitting, journal))


@contextmanager
def _tensorboard(folder: str | None, name: str) -> Iterator[Board | None]:
    """Opens a TensorBoard log for this run under `folder`, or yields None if there is no folder."""
    if folder is None:
        yield None
        return
    timestamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S.%f")[:-3]  # To the millisecond
    run = full_path(folder) / name / timestamp
    with closing(Board(run)) as board:
        emit(Notice(f"To watch: tensorboard --logdir {folder}"))
        yield board


def _results(stored: StoredModel | None) -> list[dict[str, Any]]:
    """The row that TO TRAIN shows for a saved version. There is none if this process saved nothing."""
    if stored is None:
        return []
    saved = stored.metadata
    result = {"model": saved.name, "version": saved.version, "rows": saved.rows}
    return [result | {"seconds": saved.seconds} | saved.metrics]


def _finish(results: list[dict[str, Any]], journal: Journal | None) -> None:
    # A session that listens removes the whole folder itself, once it has received the result.
    if journal is not None and not has_listener():
        journal.clear()
    emit(Finished({"results": results}))
