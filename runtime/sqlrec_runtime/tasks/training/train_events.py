"""TO TRAIN of a model that learns from events: hold some out, fit, measure, fit on all, save."""

import math
import time
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.events import FOLDER, fit_ranking
from sqlrec_runtime.monitoring.reference import Reference, held_out_scores
from sqlrec_runtime.recommending.event_model import EventModel, FitContext
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.held_out import HeldOut
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import emit, tell_budget
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Feature, Number, columns_of
from sqlrec_runtime.spec.events import Features, Notice, Started
from sqlrec_runtime.spec.lists.event_columns import EventColumns, columns_for
from sqlrec_runtime.spec.metadata import FeatureSummary
from sqlrec_runtime.spec.models.catalog import find_model
from sqlrec_runtime.spec.models.event_models import Budget, EventModelType, HoldOutOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.shared import KeptEvents
from sqlrec_runtime.store.store import StoredModel, Upload
from sqlrec_runtime.tasks.training.baseline import show_beside
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe

# Validation scores all items for each user, so on a large log it takes a sample of the users.
_VALIDATED_SCORES, _VALIDATED_USERS = 2**28, (3000, 25_000)
_SECONDS, _SECONDS_PER_EVENT = 480, 150e-6
_SHARE_FOR_FITS = 0.96  # Of the time. The rest is for saving.


def train_on_events(
    recipe: Recipe, settings: TrainSettings, inputs: list[str], journal: Journal | None
) -> StoredModel:
    emit(Started("Reading the events"))
    model = cast(EventModelType, settings.model_type)
    columns = columns_for(model, recipe.features, recipe.time_column, settings.train.weight)
    assert columns is not None
    recipe.settle_date_order(Dataset(recipe.job.folder / inputs[0]))
    columns = columns.model_copy(update={"date_order": recipe.date_order})
    attributes = tuple(
        each for each in recipe.features if each.column not in [*columns.user, *columns.item]
    )
    events, *others = (_read(recipe, columns, file, number) for number, file in enumerate(inputs))
    log = recipe.log = _log_of(events, columns, attributes)
    summary = _summary(recipe.features, events.rows, log)
    emit(Features([row.model_dump() for row in summary]))
    del events

    held_out, started = _held_out(log, others, settings), recipe.started
    refits = held_out is not None and held_out.log is not log and settings.refits

    def fit(own: TrainSettings, trials: Trials) -> EventModel:
        context = replace(
            _context(own, log, attributes, started), held_out=held_out, refits=refits, trials=trials
        )
        return fit_ranking(model, held_out.log if held_out else log, own.own_options, context)

    def trial(own: TrainSettings, metric: str) -> tuple[float, EventModel]:
        nonlocal started
        assert held_out is not None
        started = time.monotonic()  # train.seconds holds for each.
        ranking = fit(own, Trials("ndcg@10"))
        return held_out.measure(ranking, [metric])[metric], ranking

    if not settings.space:
        if seconds := _default_seconds(settings, log):
            tell_budget(seconds)
        ranking = fit(settings, recipe.trials)
    elif held_out is None:
        raise Error("A search needs held-out events to compare its trials on. Select more events.")
    else:
        from sqlrec_runtime.tasks.training.search import search

        settings, ranking = search(recipe, settings, settings.defaults(), trial, journal)
        started = time.monotonic()
    metrics = {}
    if held_out is not None:
        emit(Started("Validating"))
        names = settings.metric_names(recipe.label)
        metrics = held_out.measure(ranking, names)
        if not model.tunes_itself and model is not (popular := find_model("Popular")):
            context = _context(settings, log, (), started)
            counts = fit_ranking(
                cast(EventModelType, popular), held_out.log, popular.options(), context
            )
            show_beside(
                metrics, names[0], "popularity", held_out.measure(counts, names[:1])[names[0]]
            )
    scores = held_out_scores(ranking, held_out) if held_out else None
    keeps_users = settings.group(KeptEvents).keep_events
    reference = Reference.of_events(recipe.features, log, scores, keeps_users)
    if refits and not recipe.is_interrupted:
        context = replace(_context(settings, log, attributes, started), earlier=ranking)
        ranking = fit_ranking(model, log, settings.own_options, context)
    facts: dict[str, Any] = {"summary": summary, "metrics": metrics, "steps": ranking.steps}
    facts["rows"] = len(log.histories.items)

    def write(upload: Upload) -> None:
        ranking.save(upload, FOLDER)
        reference.save(upload)

    return recipe.save(write, settings, None, **facts)


def _default_seconds(settings: TrainSettings, log: EventLog) -> float | None:
    """The limit that holds where neither train.seconds nor train.epoch is given."""
    has_budget = Budget in cast(EventModelType, settings.model_type).train_groups
    if not has_budget or settings.train.epoch or settings.group(Budget).seconds:
        return None
    return max(_SECONDS, _SECONDS_PER_EVENT * len(log.histories.items))


def _context(
    settings: TrainSettings, log: EventLog, attributes: tuple[Feature, ...], started: float
) -> FitContext:
    train, seconds = (
        settings.train,
        settings.group(Budget).seconds or _default_seconds(settings, log),
    )
    return FitContext(
        train.seed,
        attributes,
        deadline=started + _SHARE_FOR_FITS * (seconds or math.inf),
        epochs=train.epoch,
        batch_size=train.batch_size,
        patience=train.patience,
    )


def _read(recipe: Recipe, columns: EventColumns, file: str, is_validation: int) -> Events:
    dataset = Dataset(
        recipe.job.folder / file, "validation.select" if is_validation else "The query"
    )
    names = [
        *columns_of(recipe.features),
        *filter(None, (columns.time, columns.weight, recipe.label.column)),
    ]
    dataset.columns.bind_all(
        [*columns.user, *columns.item] if is_validation else names, dataset.title
    )
    return Events.read(dataset.table(names), columns, recipe.label)


def _log_of(events: Events, columns: EventColumns, attributes: tuple[Feature, ...]) -> EventLog:
    log = EventLog.of(events, columns, (), columns_of(attributes))
    either = f"{columns.user[0]} or {columns.item[0]}"
    if not len(log.histories.items):
        raise Error(
            f"There are no events to learn from: {either} is NULL in every row. Check the joins."
        )
    if not len(log.liked.items):
        raise Error(
            "No row is positive and has a weight above 0, so there is nothing to learn from."
        )
    if dropped := len(events.rows) - len(log.histories.items):
        emit(
            Notice(f"Left out {count_of(dropped, 'row')} in which {either} is NULL.", warning=True)
        )
    return log


def _held_out(log: EventLog, others: list[Events], settings: TrainSettings) -> HeldOut | None:
    limit = int(np.clip(_VALIDATED_SCORES // len(log.items), *_VALIDATED_USERS))
    if not settings.validates:
        return None
    if others:
        if (
            settings.group(HoldOutOptions).model_fields_set >= {"refit"}
            and settings.validation.refit
        ):
            raise Error(
                "validation.refit does not go with validation.select here. To learn from those "
                "events, select them in the query too."
            )
        rows, weights, _ = others[0].filter(others[0].weights > 0)
        who, what = (
            _numbered(ids.numbers(rows), len(ids), rows, ids.names)
            for ids in (log.users, log.items)
        )
        found = HeldOut.of(log, Histories.of(who, what, who.max(initial=0) + 1, weights))
        if found is None:
            raise Error("validation.select returned no positive rows. Check its filters and joins.")
        return found.sample(limit)
    found = HeldOut.of(*log.hold_out(settings.train.seed, settings.validation.split, limit))
    if found is None:
        emit(
            Notice(
                "No user has two items, so none is held out and nothing is validated.", warning=True
            )
        )
    else:
        which = "latest" if log.times is not None else "random"
        text = f"{count_of(len(found.wanted.items), f'{which} event')} of {count_of(len(found), 'user')}"
        emit(Notice(f"Validating on {text}."))
    return found


def _numbered(numbers: np.ndarray, count: int, rows: pa.Table, names: list[str]) -> np.ndarray:
    """Ids that the log lacks are numbered on from its last."""
    new = np.flatnonzero(numbers < 0)
    numbers[new] = count + np.unique(fingerprints(rows.take(new), names), return_inverse=True)[1]
    return numbers


def _summary(features: list[Feature], rows: pa.Table, log: EventLog) -> list[FeatureSummary]:
    counts = {log.columns.user[0]: len(log.users), log.columns.item[0]: len(log.items)}
    kinds = {}
    for each in features:
        is_number = isinstance(each, Number)
        several = each.size > 1 if isinstance(each, Number) else each.pooled
        kind = ("category", "list", "number", "vector")[2 * is_number + several]
        kinds[each.column] = "id" if each.column in counts else kind, each.group
    if log.columns.time:
        kinds[log.columns.time] = "time", "time"
    nulls = {name.lower(): rows[name].null_count for name in rows.column_names}
    return [
        FeatureSummary(
            column=c, kind=kind, group=group, dim=None, ids=counts.get(c), nulls=nulls[c.lower()]
        )
        for c, (kind, group) in kinds.items()
    ]
