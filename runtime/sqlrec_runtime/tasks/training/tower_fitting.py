"""The steps of training (see fitting.py) for TwoTower.

TwoTower is fitted on rows, like the models of row_fitting.py. But it is validated by its
recommendation lists, like a model of events. For that its rows are also read into a *log* of users'
events, which decides what is held out. The held-out events are the *wanted* ones, which good lists
should contain. To *refit* is to train again with those included.

The *background* is the sample of typical training rows that a model keeps. The *goal* is the kind
of event to predict, such as a purchase.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import item_labels
from sqlrec_runtime.data.positives import require_positives
from sqlrec_runtime.data.split import Rows, Split, warn_of_few_rows
from sqlrec_runtime.families.base import Fitted
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.recommending.event_reading import liked_goals
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.history import EventTable
from sqlrec_runtime.recommending.indexing import Indexing
from sqlrec_runtime.recommending.pairs import PairScorer
from sqlrec_runtime.recommending.row_sources import FoldIn, TowerSource
from sqlrec_runtime.recommending.tower_events import TowerEvents
from sqlrec_runtime.recommending.vector_index import VectorIndex
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.lists.event_options import IndexOptions, KindOptions
from sqlrec_runtime.spec.metadata import Baselines
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.tasks.training.event_validation import (
    Validation,
    compare_with_baselines,
    hold_out,
    read_selected,
    report_kinds,
)
from sqlrec_runtime.tasks.training.fitting import Metrics
from sqlrec_runtime.tasks.training.row_fitting import RowFit, RowFitting


class TowerFitting(RowFitting):
    _seen_log: EventLog  # What the validated fit has seen, with the events of a warm start's base
    _given: EventTable | None = None  # The earlier events of users who are new in the last period
    _adds_rows = False  # Whether a refit would learn from more than the validated fit

    def plan_refit(self, fit: RowFit, metrics: Metrics) -> Callable[[], RowFit] | None:
        return super().plan_refit(fit, metrics) if self._adds_rows else None

    def _index_of(self, fit: RowFit) -> VectorIndex | None:
        settings = fit.training.settings
        log = self._recipe.log
        assert log is not None
        indexing = Indexing(settings.group(IndexOptions).index, log, settings.train.seed)
        if not indexing.is_wanted:
            return None
        pairs = PairScorer(
            fit.fitted.scorer, fit.fitted.prepared.background, log.items.table, label=None
        )
        return indexing.index_of(
            settings.model_type.name,
            pairs.item_vectors,
            lambda users: pairs.vectors(log.users.table.take(users), "user"),
        )

    def _split(self, settings: TrainSettings) -> Split:
        """Splits the rows as their events are split, and records what a refit would learn from."""
        query, *selected = self._everything
        warn_of_few_rows(query)
        if self._recipe.kind_column:
            report_kinds(self._recipe.tower_events(query.dataset, settings).logged.log)
        if not validation_policy(settings).validates:
            return Split(query, validation=None)
        events = self._events_to_split(query.dataset, settings)
        selected_events = None
        if selected:
            selected_events = read_selected(selected[0].dataset, events.columns, self._recipe.label)
        validation = hold_out(events.logged, selected_events, settings, knows_strangers=True)
        if validation is None:
            return Split(query, validation=None)
        self._seen_log = events.log_after(self._recipe.log, validation.training)
        training = self._training_rows(query, events, validation, settings)
        if validation.split is None:
            wanted = self._wanted_among(selected[0], events)
            is_asked = bool(settings.validation.refit)
            self._everything = [query, wanted] if is_asked else [query]
            self._adds_rows = is_asked or not validation.training.all()
            return Split(training, wanted)
        self._everything = [query]
        self._adds_rows = True
        if validation.split.given.any():
            given = events.logged.events.take(np.sort(events.logged.rows[validation.split.given]))
            self._given = EventTable.of_events(given, self._seen_log.columns, self._seen_log)
        return _with_wanted(training, query, events.dataset_rows(validation.split.wanted))

    def _measure(
        self, fitted: Fitted, held_out: Examples, names: list[str], quiet: bool = False
    ) -> Metrics:
        lists = self._lists(held_out)
        return measure_on_lists(fitted.scorer, fitted.prepared.background, held_out, lists, names)

    def _compare_with_baseline(self, fit: RowFit, metrics: Metrics) -> Baselines:
        held_out = fit.fitted.prepared.validation
        assert held_out is not None
        names = validation_policy(fit.training.settings).metric_names(fit.training.label)
        of_lists = {name: metrics[name] for name in names}
        return compare_with_baselines(names[0], of_lists, self._lists(held_out))

    def _lists(self, held_out: Examples) -> HeldOutLists:
        assert self._validation is not None
        dataset = self._validation.dataset
        return held_out_lists_of(self._seen_log, dataset, held_out, self.settings, self._given)

    def _events_to_split(self, dataset: Dataset, settings: TrainSettings) -> TowerEvents:
        """The dataset's events, with the times by which they are to be split.

        Those are from validation.by, or else the model's time column. A random split has none.
        """
        recipe = self._recipe
        events = recipe.tower_events(dataset, settings)
        time = settings.validation.by or events.columns.time
        if validation_policy(settings).asks_for_a_random_split:
            time = None
        if time == events.columns.time:
            return events
        columns = events.columns.model_copy(update={"time": time, "date_order": None})
        kinds = settings.group(KindOptions)
        return TowerEvents.read(dataset, columns, recipe.features, recipe.label, kinds)

    def _training_rows(
        self, query: Rows, events: TowerEvents, validation: Validation, settings: TrainSettings
    ) -> Rows:
        """The rows to train on, with targets as if the held-out rows did not exist.

        So not even the items' counts leak from the validation rows.
        """
        targets = query.targets
        if events.columns.kind:
            targets = events.weighed(targets, validation.training)
        else:
            is_kept = np.zeros(query.dataset.rows, bool)
            is_kept[query.rows] = True
            is_kept[events.dataset_rows(~validation.training)] = False
            # A row with a NULL id is in no log, but it may lie in the held-out period too.
            all_events = events.logged.events
            if validation.split is not None and all_events.times is not None:
                is_kept[all_events.places[all_events.times > validation.split.period_start]] = False
            assert targets.items is not None
            targets = replace(targets, labels=item_labels(targets.items, is_kept))
        if events.columns.repeat:  # Lists may hold repeats, so no row bars its item from them.
            targets = replace(targets, is_barring=np.zeros(query.dataset.rows, bool))
        require_positives(query.dataset, targets.labelled())
        return self._recipe.shuffled(query.dataset, targets, settings)

    def _wanted_among(self, selected: Rows, events: TowerEvents) -> Rows:
        """The rows of validation.select that are liked goal events."""
        columns = events.columns
        label = self._recipe.label
        names = [*columns.user, *columns.item, *columns.describing, *label.columns]
        is_wanted = liked_goals(selected.dataset.table(names), columns, label)
        return selected._replace(rows=selected.rows[is_wanted[selected.rows]])


def held_out_lists_of(
    log: EventLog,
    dataset: Dataset,
    held_out: Examples,
    settings: TrainSettings,
    given: EventTable | None = None,
) -> HeldOutLists:
    """Sets up the lists to measure: one for each user of the held-out rows, who wants their items."""
    group = settings.validation.group
    kept_columns = [*log.users.table.column_names, *log.items.table.column_names]
    names = list(dict.fromkeys([*kept_columns, *filter(None, [group])]))
    return HeldOutLists.of_rows(log, dataset.take(names, np.sort(held_out.rows)), given, group)


def measure_on_lists(
    scorer: Scorer, background: pa.Table, held_out: Examples, lists: HeldOutLists, names: list[str]
) -> Metrics:
    """The metrics of the lists, and the loss of the held-out rows."""
    pairs = PairScorer(scorer, background, lists.log.items.table, label=None)
    fold_in = FoldIn.of(pairs, background)
    labels = held_out.targets.labels[held_out.rows]
    metrics: Metrics = {"loss": float(scorer.losses(held_out.data, held_out.rows, labels).mean())}
    if names:
        metrics |= lists.measure(TowerSource(pairs, lambda: fold_in), names)
    return metrics


def _with_wanted(training: Rows, query: Rows, wanted_rows: np.ndarray) -> Split:
    """A split whose validation part is the rows `wanted_rows` of the same dataset.

    Both parts share one encoding of the dataset, so their labels are merged into one array.
    """
    targets = training.targets
    assert targets.items is not None
    is_wanted = np.zeros(query.dataset.rows, bool)
    is_wanted[wanted_rows] = True
    labels = np.where(is_wanted[:, None], item_labels(targets.items, is_wanted), targets.labels)
    training = training._replace(targets=replace(targets, labels=labels))
    shuffled = query.rows[is_wanted[query.rows]]
    return Split(training, training._replace(rows=shuffled))
