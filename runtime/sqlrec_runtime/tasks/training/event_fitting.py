"""The steps of training (see fitting.py) for a model that learns from events, such as ALS.

An *event* is one interaction of a user with an item, and a *log* is all users' events with the
tables of users and items. To *refit* is to fit again with the held-out events included. To
*refresh* is to update a stored version (the *base*, after USING) with new events, keeping what it
chose and without validation.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.memory import return_free_memory
from sqlrec_runtime.monitoring.reference import Reference, held_out_scores
from sqlrec_runtime.recommending.event_model import EventModel, FitContext
from sqlrec_runtime.recommending.event_reading import training_events, trim_outsized_users
from sqlrec_runtime.recommending.events import EventLog, LoggedEvents
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.indexing import INDEX_RECALL, Indexing
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.reporting import emit, tell_budget
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Feature, Number, columns_of
from sqlrec_runtime.spec.events import Features, Notice, Started
from sqlrec_runtime.spec.lists.event_options import IndexOptions, KindOptions
from sqlrec_runtime.spec.metadata import FeatureSummary
from sqlrec_runtime.spec.models.event_models import Budget, EventModelType
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.shared import KeptEvents
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.tasks.training.event_validation import (
    compare_with_baselines,
    hold_out,
    read_selected,
    report_kinds,
)
from sqlrec_runtime.tasks.training.fitting import Fitting, Metrics
from sqlrec_runtime.tasks.training.recipe import Recipe

_SHARE_FOR_FITS = 0.96  # The share of train.seconds for fitting. The rest is for saving.


class EventFit(NamedTuple):
    settings: TrainSettings
    model: EventModel
    log: EventLog  # The events that it was fitted on
    trials: Trials  # The trials that the model ran to tune itself


class EventFitting(Fitting[EventFit]):
    def __init__(
        self,
        recipe: Recipe,
        family: EventFamily,
        settings: TrainSettings,
        inputs: list[str],
        base: StoredModel | None,
    ) -> None:
        """Reads the events and holds some out. `inputs` are the query's file and any validation file."""
        # train.seconds counts from here, after any loops have been compiled for their first use.
        self._started = time.monotonic()
        emit(Started("Reading the events"))
        self._recipe = recipe
        self._family = family
        self.settings = settings
        dataset = Dataset(recipe.job.folder / inputs[0])
        recipe.settle_date_order(dataset, base)
        logged = _read_events(recipe, dataset, settings)
        self._stored_log = logged.log  # All events, which are saved with the model
        recipe.log = logged.log
        ids = [*logged.log.columns.user, *logged.log.columns.item]
        self._attributes = tuple(each for each in recipe.features if each.column not in ids)
        self._summary = _summary(recipe.features, logged.events.rows, logged.log)
        emit(Features([row.model_dump() for row in self._summary]))
        report_kinds(logged.log)
        is_learned = trim_outsized_users(logged.log)
        if is_learned is not None:
            logged = logged.filter(is_learned)
        self._log = logged.log  # What the saved model learns from
        self._base = base
        self._refreshed = None if base is None else _model_to_refresh(family, base, logged.log)
        self._held_out = None
        if base is None:
            self._held_out = _held_out(recipe, logged, inputs[1:], settings)
        else:
            _report_refresh(base, settings)
        del logged  # The rows take more memory than the log.
        return_free_memory()
        self._held_out_scores: np.ndarray | None = None  # Of the validated fit, for TO MONITOR

    def search_defaults(self) -> Mapping[str, object]:
        if self._held_out is None:
            raise Error(
                "A search needs held-out events to compare its trials on. Select more events."
            )
        return search_policy(self.settings).defaults()

    def fit(self, settings: TrainSettings) -> EventFit:
        seconds = _default_seconds(settings, self._log) if self._base is None else None
        if seconds:
            tell_budget(seconds)
        fit = self._fit(settings)
        self._recipe.trials = fit.trials
        return fit

    def trial(self, settings: TrainSettings, metric: str) -> tuple[float | None, EventFit]:
        assert self._held_out is not None
        # Each trial gets the whole of train.seconds, and so does the refit that follows.
        self._started = time.monotonic()
        try:
            fit = self._fit(settings)
            return HeldOutLists.of(self._held_out).measure(fit.model, [metric])[metric], fit
        finally:
            self._started = time.monotonic()

    def validate(self, fit: EventFit) -> Metrics | None:
        if self._held_out is None:
            return None
        emit(Started("Validating"))
        names = validation_policy(fit.settings).metric_names(self._recipe.label)
        lists = HeldOutLists.of(self._held_out)
        measures = lists.measures(fit.model, names)
        metrics: Metrics = {**measures.means()}
        # A model that tunes itself has just shown its trials, in the metric that chose among them.
        chosen_by = fit.trials.metric if fit.trials.done else None
        shown = chosen_by if chosen_by in names else names[0]
        by_user = measures.by_user().get(shown)
        self._recipe.baselines = compare_with_baselines(shown, metrics, lists, by_user)
        self._held_out_scores = held_out_scores(fit.model, self._held_out)
        return metrics

    def plan_refit(self, fit: EventFit, metrics: Metrics) -> Callable[[], EventFit] | None:
        def refit() -> EventFit:
            context = replace(self._context(fit.settings), earlier=_model_for(self._log, fit))
            model = self._family.fit(self._log, fit.settings.own_options, context)
            return fit._replace(model=model, log=self._log)

        return refit if self._has_held_back else None

    def save(self, fit: EventFit, metrics: Metrics) -> StoredModel:
        keeps_users = fit.settings.group(KeptEvents).keep_events
        reference = Reference.of_events(
            self._recipe.features, self._stored_log, self._held_out_scores, keeps_users
        )
        model = _model_for(self._stored_log, fit)
        if fit.settings.model_type.has_vectors:
            choice = fit.settings.group(IndexOptions).index
            model = model.indexed(Indexing(choice, self._stored_log, fit.settings.train.seed))
        if model.index_recall is not None:
            metrics = metrics | {INDEX_RECALL: model.index_recall}

        def write(upload: Upload) -> None:
            self._family.save(upload, model)
            reference.save(upload)

        return self._recipe.save(
            write,
            fit.settings,
            self._base,
            summary=self._summary,
            metrics=metrics,
            rows=len(self._stored_log.histories.items),
            steps=model.steps,
        )

    @property
    def _has_held_back(self) -> bool:
        """Whether the validated fit lacks some of the query's events."""
        return self._held_out is not None and self._held_out.log is not self._log

    def _fit(self, settings: TrainSettings) -> EventFit:
        metric = search_policy(settings).tuned_metric(self._recipe.label)
        context = replace(
            self._context(settings),
            held_out=self._held_out,
            refits=self._has_held_back and validation_policy(settings).refits,
            trials=Trials.of(settings.tune, metric, self._started),
        )
        log = self._held_out.log if self._held_out else self._log
        model = self._family.fit(log, settings.own_options, context)
        return EventFit(settings, model, log, context.trials)

    def _context(self, settings: TrainSettings) -> FitContext:
        seconds = settings.group(Budget).seconds or _default_seconds(settings, self._log)
        return FitContext(
            settings.train.seed,
            self._attributes,
            earlier=self._refreshed,
            is_a_refresh=self._refreshed is not None,
            keeps_events=settings.group(KeptEvents).keep_events,
            seconds=seconds or math.inf,
            deadline=self._started + _SHARE_FOR_FITS * (seconds or math.inf),
            epochs=settings.train.epoch,
            batch_size=settings.train.batch_size,
            patience=settings.train.patience,
        )


def _model_to_refresh(family: EventFamily, base: StoredModel, log: EventLog) -> EventModel:
    """Loads the base's model.

    Raises an Error if the times are dates in one of the base and the log, and a mere order in the
    other.
    """
    before = base.metadata.events
    assert before is not None
    if before.has_baskets and (before.day is None) != (log.columns.day is None):
        was = "only an order" if before.day is None else "a clock"
        now = "only an order" if log.columns.day is None else "a clock"
        raise Error(
            f"In {base}, {before.time} was {was}, and here it is {now}. Select it as before, or "
            "train without USING."
        )
    return family.load_event_model(base)


def _report_refresh(base: StoredModel, settings: TrainSettings) -> None:
    """Tells the user that a refresh is neither searched nor validated.

    The base's trees may have learned any events that could be held out, so a metric would flatter
    it.
    """
    text = (
        f"This keeps the sources that {base} chose and the order that it learned, with no search "
        "and no validation. To judge it, use TO EVALUATE or TO PROMOTE on later events."
    )
    unused = [name for name in settings.given if name.startswith("validation.")]
    unused += [f"tune.{name}" for name in sorted(settings.tune.model_fields_set)]
    if unused:
        text += f" Only a training without USING heeds {listing(unused)}."
    emit(Notice(text))


def _model_for(log: EventLog, fit: EventFit) -> EventModel:
    """The fit's model, renumbered for a log that has the fit's items and perhaps more."""
    if len(log.items) == len(fit.log.items):
        return fit.model
    is_known = np.zeros(len(log.items), bool)
    is_known[log.items.exact_numbers(fit.log.items.table)] = True
    return fit.model.with_more_items(is_known)


def _default_seconds(settings: TrainSettings, log: EventLog) -> float | None:
    """The default time limit. None if the model has none, or train.seconds or train.epoch is set."""
    model_type = cast(EventModelType, settings.model_type)
    if (
        Budget not in model_type.train_groups
        or settings.train.epoch
        or settings.group(Budget).seconds
    ):
        return None
    return model_type.default_seconds(len(log.histories.items))


def _read_events(recipe: Recipe, dataset: Dataset, settings: TrainSettings) -> LoggedEvents:
    """Reads the query's rows into a log. Raises an Error if there is nothing to learn from."""
    columns = recipe.event_columns(settings)
    assert columns is not None
    feature_columns = columns_of(recipe.features)
    names = [*feature_columns, *columns.describing, *recipe.label.columns]
    dataset.columns.bind_all(names, dataset.title)
    kinds = settings.group(KindOptions)
    events, columns = training_events(dataset.table(names), columns, recipe.label, kinds)
    attributes = [name for name in feature_columns if name not in (*columns.user, *columns.item)]
    logged = LoggedEvents.of(events, columns, (), attributes)
    id_names = f"{columns.user[0]} or {columns.item[0]}"
    if not len(logged.rows):
        raise Error(
            f"There are no events to learn from: {id_names} is NULL in every row. Check the joins."
        )
    if not len(logged.log.liked.items):
        raise Error(
            "No row is positive and has a weight above 0, so there is nothing to learn from."
        )
    if dropped := len(events.rows) - len(logged.rows):
        emit(
            Notice(
                f"Left out {count_of(dropped, 'row')} in which {id_names} is NULL.", warning=True
            )
        )
    return logged


def _held_out(
    recipe: Recipe, logged: LoggedEvents, selected_files: list[str], settings: TrainSettings
) -> HeldOut | None:
    """The events to validate on, or None. `selected_files` has the file of any validation.select."""
    if not validation_policy(settings).validates:
        return None
    selected = None
    if selected_files:
        if settings.given.get("validation.refit"):
            raise Error(
                "validation.refit does not go with validation.select here. To learn from those "
                "events, select them in the query too."
            )
        dataset = Dataset(recipe.job.folder / selected_files[0], "validation.select")
        selected = read_selected(dataset, logged.log.columns, recipe.label)
    validation = hold_out(logged, selected, settings, knows_strangers=False)
    return validation and validation.held_out


def _summary(features: list[Feature], rows: pa.Table, log: EventLog) -> list[FeatureSummary]:
    """The rows of SHOW FEATURES for a model of events."""
    counts = {log.columns.user[0]: len(log.users), log.columns.item[0]: len(log.items)}
    kinds = {}
    for feature in features:
        kind = "id" if feature.column in counts else _kind_of(feature)
        kinds[feature.column] = kind, feature.group
    if log.columns.time:
        kinds[log.columns.time] = "time", "time"
    if log.columns.kind:
        kinds[log.columns.kind] = "kind", "kind"
        counts[log.columns.kind] = len(log.columns.kinds)
    nulls = {name.lower(): rows[name].null_count for name in rows.column_names}
    return [
        FeatureSummary(
            column=column,
            kind=kind,
            group=group,
            dim=None,
            ids=counts.get(column),
            nulls=nulls[column.lower()],
        )
        for column, (kind, group) in kinds.items()
    ]


def _kind_of(feature: Feature) -> str:
    if isinstance(feature, Number):
        return "vector" if feature.size > 1 else "number"
    if getattr(feature.category, "words", False):
        return "text"
    return "list" if feature.pooled else "category"
