"""Builds a ranker's training examples from the candidates of another model (train.negatives_from).

That model is the *first stage*, and its *log* is the events that it stores. The *wanted* events are
the ranker's positives. A *hit* is a wanted event whose item is among its user's candidates, and its
*rivals* are other candidates, drawn as negatives. *Signals* are statistics of the log, which the
ranker may read too.

The first stage must not have learned the wanted events, or its scores would give them away. If it
has learned most of them, a copy of it is fitted without some, and only those are wanted.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.base import RowFamily, Training
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.recommending.candidates import NO_ITEM, is_among
from sqlrec_runtime.recommending.clauses import Clauses, StatementLists
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import GOAL, EventArrays, pair_keys
from sqlrec_runtime.recommending.models import HistoryModel, ListModel, RowModel
from sqlrec_runtime.recommending.negatives import Interactions, Pairs
from sqlrec_runtime.recommending.splits import Split, SplitRule, before_held_events, split_events
from sqlrec_runtime.recommending.times import on_one_clock
from sqlrec_runtime.reporting import Meter, emit, filtering
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Features, Notice, Update
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import CANDIDATES, RETRIEVAL_COLUMNS
from sqlrec_runtime.spec.models.reading import read_settings
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import inherited_options
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.tower_fitting import TowerFitting

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals

# The share that is held out of the first stage's copy, unless a period of time is held out instead
_HELD_SHARE = 0.2
# The train.* options that a copy of a two-tower first stage takes from the original
_COPIED_TRAIN_OPTIONS = (
    "train.epoch",
    "train.max_steps",
    "train.batch_size",
    "train.patience",
    "train.seed",
)


def examples_among_candidates(
    recipe: Recipe,
    model: ListModel,
    events: Interactions,
    settings: TrainSettings,
    random: np.random.Generator,
) -> tuple[IdTable, Iterator[Pairs]]:
    """Returns the table of items, and batches of examples whose item numbers refer to it.

    `model` is the first stage, and `events` are the rows of the ranker's query.

    Raises an Error if the model has seen these events and none can be held out.
    """
    assert model.log is not None
    wanted = events.is_positive
    reads_signals = bool(settings.negatives.signals)
    follows_now = True  # Whether the wanted events all come after the first stage's
    if not model.log.columns.repeat:  # An item that a user already has is in none of their lists.
        wanted = events.first_of_each_pair(wanted)
    log_indexes = _indexes_in_log(model.log, events)
    # A first stage that keeps no events may have learned any of these, so none counts as new.
    is_new = wanted & (log_indexes < 0) & model.log.keeps_events
    if 2 * is_new.sum() >= wanted.sum():  # At least half are new to the first stage.
        wanted = events.first_of_each_pair(is_new)
    else:
        split = _split(model.log, events, log_indexes, int(random.integers(2**32)), reads_signals)
        if split is None:
            raise Error(
                f"{model.stored} has seen these events, and no user has two at different times, so "
                "none can be kept from it for the ranker to learn from. Select more events."
            )
        wanted = events.first_of_each_pair(split.wanted)
        text = f"{model.stored} has seen these events, so a copy of it is fitted without"
        emit(
            Notice(f"{text} {count_of(int(wanted.sum()), 'event')}, which the ranker learns from.")
        )
        model = _refit_without_wanted(recipe, model, events, split, log_indexes)
        follows_now = split.period is not None
    items = _with_first_stage_items(events.item_ids, model)
    signals = _signals_of(model, with_clock=follows_now) if reads_signals else None
    count = settings.negatives.negatives or 1
    return items, _examples(model, events, items, wanted, count, signals, random)


def _signals_of(model: ListModel, with_clock: bool) -> "RankerSignals":
    # This module imports Numba, which other trainings do without.
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals, signal_columns

    columns = signal_columns(model.signals, with_clock)
    return RankerSignals(model.signals, model.own_sources.items, columns)


def _indexes_in_log(log: EventLog, events: Interactions) -> np.ndarray:
    """For each row, the index of the same goal event in the log, or -1 if the log lacks it.

    Events match by user and item, and by time too if lists may hold repeats. The first match
    counts.
    """
    goals = np.flatnonzero(log.arrays.roles == GOAL)
    row_pairs = pair_keys(log.users.numbers(events.rows), log.items.numbers(events.rows))
    fields = [np.append(log.histories.pairs[goals], row_pairs)]
    if log.columns.repeat and log.times is not None and events.times is not None:
        times = on_one_clock(log.times[goals], log.columns.day, events.times, events.day)
        if times is not None:
            fields.append(np.unique(np.append(*times), return_inverse=True)[1])
    _, firsts, keys = np.unique(np.stack(fields), axis=1, return_index=True, return_inverse=True)
    # The log's events stand first, so a key that is first met among the rows is not in the log.
    return np.append(goals, np.full(len(row_pairs), -1))[firsts[keys[len(goals) :]]]


def _split(
    log: EventLog, events: Interactions, log_indexes: np.ndarray, seed: int, prefers_a_period: bool
) -> Split | None:
    """Chooses which of the rows to keep from the first stage's copy, or returns None if it cannot.

    Rows without a time column take the time of their event in the log, and come last if it lacks
    them. `prefers_a_period` cuts all users at one time if possible, since only then can signals say
    what sells at that time, or what is due.
    """
    times = events.times
    # A day's length in the times' unit, or None if the times only give an order
    day = events.day if log.columns.day else None
    if times is None and log.times is not None:
        day = log.columns.day
        after_all = np.nextafter(log.times.max(), np.inf)
        times = np.where(log_indexes < 0, after_all, log.times[log_indexes])
    roles = np.full(len(log_indexes), GOAL, np.int8)
    arrays = EventArrays(events.users, events.items, times, roles, events.is_positive)
    rule = SplitRule(day, log.columns.repeat, seed=seed)
    if prefers_a_period and day:
        split = split_events(arrays, rule)
        if split and split.period:
            # The period's start is converted to the unit of the first stage's times.
            return split._replace(period_start=split.period_start / day * (log.columns.day or 1))
    return split_events(arrays, rule._replace(share=_HELD_SHARE))


def _refit_without_wanted(
    recipe: Recipe, model: ListModel, events: Interactions, split: Split, log_indexes: np.ndarray
) -> ListModel:
    """Fits a copy of the first stage that has not seen the events which `split` holds out."""
    assert model.log is not None
    is_kept = events.is_positive & split.training
    if isinstance(model, RowModel):
        rows = model.completed(model.completed(events.rows.filter(is_kept), "user"), "item")
        return _fit_towers(recipe, model, rows)
    assert isinstance(model, HistoryModel)
    log = model.log
    if log.keeps_events and log.times is not None and split.period is not None:
        log = log.filter(log.times <= split.period_start)
    elif log.keeps_events:
        is_held = np.zeros(len(log.histories.items), bool)
        is_held[log_indexes[split.wanted & (log_indexes >= 0)]] = True
        keeps_earlier_copies = log.columns.repeat and log.times is None
        log = log.filter(
            ~is_held if keeps_earlier_copies else before_held_events(log.arrays, is_held)
        )
    else:
        log = _with_events_of(log, events, is_kept)
    metadata = model.stored.metadata
    ids = [*log.columns.user, *log.columns.item]
    model_type = find_model(metadata.type)
    family = family_of(model_type)
    assert isinstance(family, EventFamily)
    settings = read_settings(model_type, metadata.options)
    context = FitContext(
        settings.train.seed,
        tuple(each for each in metadata.features if each.column not in ids),
        earlier=model.model,
        batch_size=settings.train.batch_size,
        is_a_copy=True,
    )
    return HistoryModel(model.stored, family.fit(log, settings.own_options, context), log)


def _with_events_of(log: EventLog, events: Interactions, is_kept: np.ndarray) -> EventLog:
    """Fills a log that was saved without events with the ranker's, on the items that the log knows."""
    items = log.items.numbers(events.rows)
    rows = np.flatnonzero(is_kept & (items >= 0))
    users, numbers = IdTable.of(events.rows.take(rows), log.columns.user, id_rule=log.users.id_rule)
    times = None
    if log.columns.time is not None:
        times = np.arange(len(is_kept), dtype=float) if events.times is None else events.times
    order = np.argsort(numbers, kind="stable")
    rows = rows[order]
    return replace(log, users=users).with_events(
        numbers[order], items[rows], np.ones(len(rows)), None if times is None else times[rows]
    )


def _fit_towers(recipe: Recipe, model: RowModel, rows: pa.Table) -> ListModel:
    """Trains a new two-tower model on `rows`, with the features and options of `model`."""
    metadata = model.stored.metadata
    label = Label("", "retrieval")
    model_type = find_model(metadata.type)
    typed = {
        name: metadata.options[name] for name in _COPIED_TRAIN_OPTIONS if name in metadata.options
    }
    settings = read_settings(model_type, inherited_options(metadata, model_type, typed))
    family = family_of(model_type)
    assert isinstance(family, RowFamily)
    family.set_up(settings, label)
    copy = Recipe(recipe.job, metadata.features, label, recipe.models, recipe.name)
    copy.id_rule = model.id_rule
    with (
        tempfile.TemporaryDirectory(dir=recipe.job.folder) as folder,
        filtering(_drop_feature_summary),
    ):
        path = Path(folder, "events.parquet")
        pq.write_table(rows, path)
        dataset = Dataset(path)
        training = Training(metadata.features, label, settings, Path(folder))
        fitting = TowerFitting(copy, family, training, [copy.read(dataset, settings)], journal=None)
        scorer = fitting.fit(settings).fitted.scorer
        copy.keep_events(dataset, settings)
    return RowModel(model.stored, scorer, log=copy.log)


def _drop_feature_summary(update: Update) -> Update | None:
    """Hides the table of the copy's features, which the user would take for the ranker's."""
    return None if isinstance(update, Features) else update


def _with_first_stage_items(items: IdTable, model: ListModel) -> IdTable:
    """Adds the first stage's other items, if it stores all the columns that the ranker reads."""
    assert model.log is not None
    stored_items = model.log.items.table
    names = [ColumnNames(stored_items.column_names).find(name) for name in items.table.column_names]
    if not all(names):
        return items
    other_items = stored_items.select(names).rename_columns(items.table.column_names)
    try:
        other_items = other_items.filter(items.numbers(other_items) < 0).cast(items.table.schema)
    except pa.ArrowException:
        return items
    all_items = pa.concat_tables([items.table, other_items])
    return IdTable.of(all_items, items.names, other_items.column_names)[0]


def _examples(
    model: ListModel,
    events: Interactions,
    items: IdTable,
    wanted: np.ndarray,
    count: int,
    signals: "RankerSignals | None",
    random: np.random.Generator,
) -> Iterator[Pairs]:
    """Yields, for each batch of users, the hits and up to `count` rivals for each hit."""
    rows = np.flatnonzero(wanted)
    numbers = items.numbers(events.rows)
    users, firsts, owners = np.unique(events.users[rows], return_index=True, return_inverse=True)
    rows_by_user = Histories.of(owners, rows, len(users))
    user_columns = side_columns(model.stored.metadata.features, "user")
    present = filter(None, map(ColumnNames(events.rows.column_names).find, user_columns))
    user_rows = events.rows.select(list(dict.fromkeys(present))).take(rows[firsts])
    lists = StatementLists(model, Clauses(), user_rows.schema)
    # A place is an item's position among the first stage's items. Padding is -1, and gets NO_ITEM.
    numbers_of_places = np.append(items.numbers(lists.items.rows), NO_ITEM)
    # Where lists hold repeats, an own item that the user did not take again is a rival too.
    is_no_rival = wanted if lists.history.repeat else events.is_positive
    liked = np.unique(pair_keys(events.users, numbers)[is_no_rival])
    meter = Meter("Finding candidates", len(users))
    hit_count = 0
    queries = lists.queries(user_rows)
    for batch, listed in lists.pipeline.lists(queries, max(CANDIDATES, 2 * count)):
        # These have a row for each user, and a column for each rank in the user's list.
        places, scores = listed.padded()
        candidates = numbers_of_places[places]
        batch_rows = rows_by_user.take(batch)
        hits, hit_columns = np.nonzero(
            candidates[batch_rows.rows] == numbers[batch_rows.items][:, None]
        )
        hit_lists = batch_rows.rows[hits]
        hit_rows = batch_rows.items[hits]
        is_liked = is_among(pair_keys(users[batch][:, None], candidates), liked)
        is_open = (candidates != NO_ITEM) & ~is_liked
        rivals_of, rival_columns = _draw_rivals(hit_lists, is_open, count, random)
        # Each example's row and column in those arrays. The hits come first, and then the rivals.
        cells = np.append(hit_lists, hit_lists[rivals_of]), np.append(hit_columns, rival_columns)
        added = dict(zip(RETRIEVAL_COLUMNS, (scores[cells], cells[1] + 1), strict=True))
        if signals is not None:
            entries = listed.starts[cells[0]] + cells[1]
            columns = signals.at(queries.histories.take(batch), listed)
            added |= {name: values[entries] for name, values in columns.items()}
        is_drawn = np.arange(len(cells[0])) >= len(hits)
        yield Pairs(np.append(hit_rows, hit_rows[rivals_of]), candidates[cells], is_drawn, added)
        hit_count += len(hits)
        meter.advance(len(batch))
    if not hit_count:
        raise Error(
            f"None of these events is among the candidates of {model.stored}. Check that their "
            "ids are the ones that it was trained on."
        )
    text = f"The candidates of {model.stored} hold {hit_count:,} of {count_of(len(rows), 'event')}."
    emit(Notice(text))


def _draw_rivals(
    hit_lists: np.ndarray, is_open: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws up to `count` rivals for each hit. Returns each rival's hit, and its column in the list.

    `hit_lists` has each hit's list, in ascending order. `is_open`, of shape (lists, candidates),
    marks the candidates that may be drawn.
    """
    # A list's hits take turns from one shuffle of its candidates, so that none is drawn twice.
    # Random keys are under 1, so the key 2 puts the candidates that are not open last.
    shuffled = np.argsort(np.where(is_open, random.random(is_open.shape), 2), axis=1)
    hits_before = np.arange(len(hit_lists)) - np.searchsorted(hit_lists, hit_lists)
    turns = hits_before[:, None] * count + np.arange(count)
    hits, draws = np.nonzero(turns < is_open.sum(axis=1)[hit_lists, None])
    return hits, shuffled[hit_lists[hits], turns[hits, draws]]
