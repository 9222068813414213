"""The steps of training for a model that learns from events."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.families.interactions.family import FAMILIES
from sqlrec_runtime.monitoring.reference import Reference, held_out_scores
from sqlrec_runtime.recommending.event_model import EventModel, FitContext
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.held_out import HeldOut
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import emit, tell_budget
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Feature, Number, columns_of
from sqlrec_runtime.spec.events import Features, Notice, Started
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.metadata import FeatureSummary
from sqlrec_runtime.spec.models.event_models import Budget, EventModelType, HoldOutOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.shared import KeptEvents
from sqlrec_runtime.store.store import StoredModel, Upload
from sqlrec_runtime.tasks.training.baseline import show_beside
from sqlrec_runtime.tasks.training.fitting import Fitting, Metrics
from sqlrec_runtime.tasks.training.recipe import Recipe

# Validation scores all items for each user, so on a large log it takes a sample of the users.
_VALIDATED_SCORES, _VALIDATED_USERS = 2**28, (3000, 25_000)
_SECONDS, _SECONDS_PER_EVENT = 480, 150e-6
_SHARE_FOR_FITS = 0.96  # Of the time. The rest is for saving.


class EventFit(NamedTuple):
    settings: TrainSettings
    model: EventModel
    trials: Trials  # Those that it ran to tune itself


class EventFitting(Fitting[EventFit]):
    def __init__(
        self, recipe: Recipe, family: EventFamily, settings: TrainSettings, inputs: list[str]
    ) -> None:
        emit(Started("Reading the events"))
        self._recipe = recipe
        self._family = family
        self.settings = settings
        recipe.settle_date_order(Dataset(recipe.job.folder / inputs[0]))
        columns = family.model_type.event_columns(
            recipe.features, recipe.time_column, settings.train.weight
        )
        columns = columns.model_copy(update={"date_order": recipe.date_order})
        ids = [*columns.user, *columns.item]
        self._attributes = tuple(each for each in recipe.features if each.column not in ids)
        events, *others = (
            _read(recipe, columns, file, number) for number, file in enumerate(inputs)
        )
        self._log = recipe.log = _log_of(events, columns, self._attributes)
        self._summary = _summary(recipe.features, events.rows, self._log)
        emit(Features([row.model_dump() for row in self._summary]))
        del events
        self._held_out = _held_out(self._log, others, settings)
        self._started = recipe.started  # From when train.seconds counts
        self._held_out_scores: np.ndarray | None = None  # Of the validated fit, for TO MONITOR

    def search_defaults(self) -> Mapping[str, object]:
        if self._held_out is None:
            raise Error(
                "A search needs held-out events to compare its trials on. Select more events."
            )
        return self.settings.defaults()

    def fit(self, settings: TrainSettings) -> EventFit:
        if seconds := _default_seconds(settings, self._log):
            tell_budget(seconds)
        fit = self._fit(settings)
        self._recipe.trials = fit.trials
        return fit

    def trial(self, settings: TrainSettings, metric: str) -> tuple[float | None, EventFit]:
        assert self._held_out is not None
        self._started = time.monotonic()  # train.seconds holds for each trial,
        try:
            fit = self._fit(settings)
            return self._held_out.measure(fit.model, [metric])[metric], fit
        finally:
            self._started = time.monotonic()  # and for the fit on all events.

    def validate(self, fit: EventFit) -> Metrics | None:
        if (held_out := self._held_out) is None:
            return None
        emit(Started("Validating"))
        names = fit.settings.metric_names(self._recipe.label)
        metrics: Metrics = {**held_out.measure(fit.model, names)}
        # A model that ran trials has shown popularity among them.
        if fit.model.is_personal and not fit.trials.done:
            popular = FAMILIES["Popular"]
            counts = popular.fit(held_out.log, popular.model_type.options(), FitContext())
            theirs = held_out.measure(counts, names[:1])[names[0]]
            show_beside(metrics, names[0], "popularity", theirs)
        self._held_out_scores = held_out_scores(fit.model, held_out)
        return metrics

    def plan_refit(self, fit: EventFit, metrics: Metrics) -> Callable[[], EventFit] | None:
        def refit() -> EventFit:
            context = replace(self._context(fit.settings), earlier=fit.model)
            model = self._family.fit(self._log, fit.settings.own_options, context)
            return fit._replace(model=model)

        return refit if self._has_held_back else None

    def save(self, fit: EventFit, metrics: Metrics) -> StoredModel:
        keeps_users = fit.settings.group(KeptEvents).keep_events
        reference = Reference.of_events(
            self._recipe.features, self._log, self._held_out_scores, keeps_users
        )

        def write(upload: Upload) -> None:
            self._family.save(upload, fit.model)
            reference.save(upload)

        return self._recipe.save(
            write,
            fit.settings,
            None,
            summary=self._summary,
            metrics=metrics,
            rows=len(self._log.histories.items),
            steps=fit.model.steps,
        )

    @property
    def _has_held_back(self) -> bool:
        """Whether the validated fit lacks some of the query's events."""
        return self._held_out is not None and self._held_out.log is not self._log

    def _fit(self, settings: TrainSettings) -> EventFit:
        metric = settings.tuned_metric(self._recipe.label)
        context = replace(
            self._context(settings),
            held_out=self._held_out,
            refits=self._has_held_back and settings.refits,
            trials=Trials.of(settings.tune, metric, self._started),
        )
        log = self._held_out.log if self._held_out else self._log
        return EventFit(
            settings, self._family.fit(log, settings.own_options, context), context.trials
        )

    def _context(self, settings: TrainSettings) -> FitContext:
        seconds = settings.group(Budget).seconds or _default_seconds(settings, self._log)
        return FitContext(
            settings.train.seed,
            self._attributes,
            deadline=self._started + _SHARE_FOR_FITS * (seconds or math.inf),
            epochs=settings.train.epoch,
            batch_size=settings.train.batch_size,
            patience=settings.train.patience,
        )


def _default_seconds(settings: TrainSettings, log: EventLog) -> float | None:
    """The limit that holds where neither train.seconds nor train.epoch is given."""
    has_budget = Budget in cast(EventModelType, settings.model_type).train_groups
    if not has_budget or settings.train.epoch or settings.group(Budget).seconds:
        return None
    return max(_SECONDS, _SECONDS_PER_EVENT * len(log.histories.items))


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
